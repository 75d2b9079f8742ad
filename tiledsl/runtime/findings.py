"""Reads what a kernel left in its hidden arrays: failed asserts, stray indices and prints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ExecutionError, Position
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import as_expr
from tiledsl.ir.types import Array, Role

LOG_WORDS = 1 << 20
FAULTS, LOG = "tiledsl.faults", "tiledsl.log"
"""The names of the hidden arrays, which no parameter can have.

The first has two words for each site: whether it failed, and with which index. The second starts
with the number of words that were logged. Each record is a print's number and then, for each of its
tiles, the extents and the elements: floats as the bits of an `f64`, all else as an `i64`.
"""


@frozen()
class Bound:
    """An axis along which an access may leave its array."""

    array: str
    axis: int
    at: Position | None


@dataclass
class Sites:
    """The places that report. Compiled code knows only their numbers, so it can be cached."""

    faults: list[ops.Assert | Bound] = field(default_factory=list)
    prints: list[ops.Print] = field(default_factory=list)

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The hidden arrays, which a call allocates as zeros."""
        sizes = {FAULTS: 2 * len(self.faults), LOG: LOG_WORDS * bool(self.prints)}
        return tuple(hidden(name, size) for name, size in sizes.items() if size)

    def report(self, contents: Mapping[str, NDArray[np.int64]]) -> None:
        """Prints the log, and then raises the first fault."""
        if self.prints:
            for line in self._lines(contents[LOG]):
                print(line)
        for number, site in enumerate(self.faults):
            failed, index = contents[FAULTS][2 * number : 2 * number + 2]
            if failed and isinstance(site, Bound):
                message = f"index {index} is out of range on axis {site.axis} of `{site.array}`"
                raise ExecutionError.at(message, site.at)
            if failed and isinstance(site, ops.Assert):
                raise failure(site.message, site.at)

    def _lines(self, log: NDArray[np.int64]) -> Iterator[str]:
        unread = log[1 : 1 + log[0]]

        def take(count: int) -> NDArray[np.int64]:
            nonlocal unread
            if count > len(unread):
                raise EOFError
            taken, unread = unread[:count], unread[count:]
            return taken

        def tile(value: Any) -> NDArray[Any]:
            shape = take(value.rank)
            words = take(math.prod(shape.tolist())).reshape(shape)
            return convert(words.view(np.float64) if value.dtype.is_float else words, value.dtype)

        while len(unread):
            parts = self.prints[take(1)[0]].parts
            try:
                yield printed([part if isinstance(part, str) else tile(part) for part in parts])
            except EOFError:
                break
        if log[0] >= LOG_WORDS:
            yield f"(more was printed, but one call keeps only {LOG_WORDS} numbers)"


def hidden(name: str, words: int) -> Array:
    return Array(name, i64, (as_expr(words),), Role.INOUT)


def printed(parts: Iterable[str | NDArray[Any]]) -> str:
    return "".join(map(str, parts))


def failure(message: str, at: Position | None) -> ExecutionError:
    return ExecutionError.at(f"an assertion failed{message and ': '}{message}", at)
