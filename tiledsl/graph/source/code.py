"""The lines of a kernel's body."""

from __future__ import annotations

import ast
import collections
import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager

_TEMPORARY = re.compile(r"\bt\d+\b")
_WIDTH = 100


class Code:
    def __init__(self) -> None:
        self._lines: list[tuple[int, str]] = []
        self._depth = 1

    def add(self, statement: str) -> None:
        self._lines.append((self._depth, statement))

    def temporary(self, expression: str) -> str:
        name = f"t{len(self._lines)}"
        self.add(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def text(self) -> str:
        return _tidied(tuple(self._lines))


@functools.lru_cache(maxsize=256)
def _tidied(lines: tuple[tuple[int, str], ...]) -> str:
    """Writes a temporary that is used once in its place, if no other statement lies between."""
    uses = collections.Counter(name for _, line in lines for name in _TEMPORARY.findall(line))
    kept: list[tuple[int, str]] = []
    first = 0
    for depth, line in lines:
        for place in reversed(range(first, len(kept))):
            name, _, value = kept[place][1].partition(" = ")
            if uses[name] == 2 and kept[place][0] == depth and name in _TEMPORARY.findall(line):
                longer = ast.unparse(ast.parse(re.sub(rf"\b{name}\b", f"({value})", line)))
                if 4 * depth + len(longer) <= _WIDTH:
                    line = longer
                    del kept[place]
        kept.append((depth, line if line.endswith(":") else ast.unparse(ast.parse(line))))
        if not _TEMPORARY.match(line):
            first = len(kept)
    text = "\n".join("    " * depth + line for depth, line in kept)
    numbers = {name: f"t{n}" for n, name in enumerate(dict.fromkeys(_TEMPORARY.findall(text)))}
    return _TEMPORARY.sub(lambda found: numbers[found[0]], text)
