"""YAML as a tree of text that remembers its lines. Only this module imports PyYAML."""

from __future__ import annotations

from collections.abc import Iterator

import yaml

from tiledsl.errors import TargetError
from tiledsl.frozen import frozen

MAX_DEPTH = 16
MAX_NODES = 20_000
"""An alias counts as all that it stands for."""

_Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


@frozen()
class Node:
    """A scalar stays text, since its key decides what it means: `no` and `010` are not special."""

    content: str | list[Node] | dict[str, Node]
    file: str
    line: int
    """For the value of a key, that of the key."""
    size: int = 1

    def error(self, cause: str) -> TargetError:
        return TargetError(f"{self.file}:{self.line}: {cause}")


def read(data: bytes, file: str) -> Node:
    try:
        # YAML takes only spaces where editors put tabs, and web pages no-break spaces.
        text = data.decode("utf-8-sig").expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
        return _Composer(yaml.parse(text, _Loader), file).document()
    except UnicodeDecodeError as error:
        line, cause = error.object.count(b"\n", 0, error.start) + 1, "save the file as UTF-8"
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(max(error.character, 0)))) + 1
        cause = str(error.reason)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = " ".join(filter(None, (error.problem, error.context)))
    raise TargetError(f"{file}:{line}: not valid YAML: {cause}")


class _Composer:
    """Builds the tree from the parser's events, so that it can stop as soon as a limit is met."""

    def __init__(self, events: Iterator[yaml.Event], file: str) -> None:
        self.events = events
        self.file = file
        self.anchors: dict[str, Node] = {}
        self.count = 0

    def document(self) -> Node:
        roots = [
            self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)
        ] or [Node("", self.file, 1)]
        tables = [root for root in roots if root.content != ""]
        if len(tables) > 1:
            raise tables[1].error("a second document starts here; a file holds one table")
        if not tables:
            raise roots[0].error("the table is empty; it needs at least a name")
        return tables[0]

    def node(self, event: yaml.NodeEvent, depth: int) -> Node:
        assert event.start_mark is not None
        place = Node("", self.file, event.start_mark.line + 1)
        if depth > MAX_DEPTH:
            raise place.error(f"the table is nested more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise place.error(f"no complete &{event.anchor} comes before this alias")
            self.spend(self.anchors[event.anchor].size, place)
            return self.anchors[event.anchor]
        before = self.count
        self.spend(1, place)
        node = Node(self.content(event, depth), self.file, place.line, self.count - before)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def spend(self, nodes: int, place: Node) -> None:
        self.count += nodes
        if self.count > MAX_NODES:
            raise place.error(f"the table has more than {MAX_NODES} values, counting aliases")

    def content(self, event: yaml.NodeEvent, depth: int) -> str | list[Node] | dict[str, Node]:
        if isinstance(event, yaml.ScalarEvent):
            return str(event.value).strip()
        children = []
        while isinstance(child := next(self.events), yaml.NodeEvent):
            children.append(self.node(child, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return children
        entries: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.content, str):
                raise key.error("a key must be a word")
            if first := entries.get(key.content):
                raise key.error(
                    f"the key {key.content} is repeated; it is first on line {first.line}"
                )
            entries[key.content] = Node(value.content, self.file, key.line, value.size)
        return entries
