"""The forms that a table's values take. Each reads a node, and describes itself as JSON Schema."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Protocol

from tiledsl.capability.document import Node
from tiledsl.capability.families import installed_families
from tiledsl.capability.vocabulary import Sort, suggestion
from tiledsl.frozen import frozen

Schema = dict[str, Any]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
"""YAML's escapes can spell these, and they have no place in a message or a file name."""


class Form(Protocol):
    def read(self, node: Node, key: str) -> Any: ...

    def schema(self) -> Schema: ...


def _scalar(node: Node, key: str, expected: str) -> str:
    if not isinstance(node.content, str) or not node.content:
        found = "a list" if isinstance(node.content, list) else "a mapping"
        found = found if node.content else "nothing"
        raise node.error(f"{key} takes {expected}, but has {found}")
    return node.content


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


@frozen()
class Text:
    expected: str = "text"
    pattern: str = r"[\s\S]+"

    def read(self, node: Node, key: str) -> str:
        if node.content == "" and re.fullmatch(self.pattern, ""):
            return ""
        text = _scalar(node, key, self.expected)
        if not re.fullmatch(self.pattern, text) or _CONTROL.search(text):
            raise node.error(f"{key} takes {self.expected}, not {_quoted(text)}")
        return text

    def schema(self) -> Schema:
        return {"type": "string", "pattern": f"^{self.pattern}$"}


@frozen()
class Choice:
    sort: Sort

    def read(self, node: Node, key: str) -> str:
        text = _scalar(node, key, f"a {self.sort.name}")
        if word := self.sort.word(text):
            return word
        known = suggestion(text, self.sort.words)
        raise node.error(f"{_quoted(text)} is not a {self.sort.name}; {known}")

    def schema(self) -> Schema:
        return {"enum": self.sort.words}


@frozen()
class FamilyChoice(Choice):
    """One of tiledsl's own families, or an installed one."""

    def read(self, node: Node, key: str) -> str:
        text = _scalar(node, key, f"a {self.sort.name}")
        is_added = not self.sort.word(text) and text in installed_families()
        return text if is_added else super().read(node, key)


@frozen()
class Quantity:
    """A number, perhaps with one of `units`."""

    example: str
    units: Mapping[str, int]
    least: int = 1
    most: int = 1 << 50
    whole: bool = True

    _NUMBER = r"[0-9][0-9_]{0,30}(?:\.[0-9]{0,20})?(?:[eE][+-]?[0-9]{1,2})?"

    def read(self, node: Node, key: str) -> int | float:
        expected = f"a number such as {self.example}"
        text = _scalar(node, key, expected)
        parts = re.fullmatch(rf"({self._NUMBER})\s*([A-Za-z/]*)", text)
        if not parts:
            raise node.error(f"{key} takes {expected}, not {_quoted(text)}")
        scales = {"": 1, **{unit.lower(): scale for unit, scale in self.units.items()}}
        if parts[2].lower() not in scales:
            known = f"the units {', '.join(self.units)}" if self.units else "no unit"
            raise node.error(f"{key} takes {known}, not {_quoted(parts[2])}")
        value = Fraction(parts[1].replace("_", "")) * scales[parts[2].lower()]
        if self.whole and value.denominator != 1:
            raise node.error(f"{key} must be a whole number, and {text} is not")
        if not self.least <= value <= self.most:
            raise node.error(f"{key} must be from {self.least} to {self.most}, and {text} is not")
        return int(value) if self.whole else float(value)

    def spell(self, value: float) -> str:
        """In the largest of its units that keeps the number short and exact."""
        for unit, scale in sorted(self.units.items(), key=lambda item: -item[1]):
            if value >= scale and float(text := f"{value / scale:.4g}") == value / scale:
                return f"{text} {unit}"
        return f"{value:.16g}"

    def schema(self) -> Schema:
        kind = "integer" if self.whole else "number"
        number = {"type": kind, "minimum": self.least, "maximum": self.most}
        text = {"type": "string", "pattern": f"^{self._NUMBER} *({'|'.join(self.units)})?$"}
        return {"anyOf": [number, text]} if self.units else number


@frozen()
class Located:
    """A value together with its node, for faults that show only later."""

    form: Form

    def read(self, node: Node, key: str) -> tuple[Any, Node]:
        return self.form.read(node, key), node

    def schema(self) -> Schema:
        return self.form.schema()


@frozen()
class Many:
    """A list. A single item may stand without the brackets."""

    form: Form
    most: int = 64

    def read(self, node: Node, key: str) -> tuple[Any, ...]:
        items = node.content if isinstance(node.content, list) else [node] if node.content else []
        if len(items) > self.most:
            raise node.error(f"{key} has {len(items)} items, and the limit is {self.most}")
        return tuple(self.form.read(item, key) for item in items)

    def schema(self) -> Schema:
        return {"type": "array", "items": self.form.schema(), "maxItems": self.most}


@frozen()
class Row:
    """A list with one form for each place, or with only the first."""

    example: str
    forms: tuple[Form, ...]

    def read(self, node: Node, key: str) -> tuple[Any, ...]:
        if not isinstance(node.content, list) or len(node.content) not in (1, len(self.forms)):
            raise node.error(f"{key} takes items such as {self.example}")
        return tuple(
            form.read(item, key) for form, item in zip(self.forms, node.content, strict=False)
        )

    def schema(self) -> Schema:
        items = [form.schema() for form in self.forms]
        return {"type": "array", "prefixItems": items, "items": False, "minItems": 1}


@frozen()
class Record:
    """A mapping with known keys, each with its form and its meaning."""

    keys: Mapping[str, tuple[Form, str]]
    required: tuple[str, ...] = ()

    def read(self, node: Node, key: str) -> dict[str, Any]:
        if not isinstance(node.content, dict):
            names = textwrap.shorten(", ".join(self.keys), 60, placeholder=" ...")
            raise node.error(f"{key} must be a mapping, with the keys {names}")
        for name, value in node.content.items():
            if name not in self.keys:
                raise value.error(f"unknown key {_quoted(name)}; {suggestion(name, self.keys)}")
        for name in self.required:
            if name not in node.content:
                raise node.error(f"{key} lacks the key {name}")
        return {name: self.keys[name][0].read(value, name) for name, value in node.content.items()}

    def schema(self) -> Schema:
        return {
            "type": "object",
            "properties": {
                name: {"description": meaning, **form.schema()}
                for name, (form, meaning) in self.keys.items()
            },
            "required": list(self.required),
            "additionalProperties": False,
        }
