"""Draws dims and scalars that satisfy a kernel's `where`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from hypothesis import assume
from hypothesis import strategies as st

from tiledsl.errors import ArgumentError
from tiledsl.frontend.signature import Precondition

T = TypeVar("T")

EDGES = (8, 16, 32, 64, 128, 256)
"""The usual block sizes."""

WORK = 1 << 19
"""The product of a call's dims stays below this, where the kernel allows it."""

SEARCHED = range(4097)
"""Where to look if none of the usual sizes satisfies `where`."""


def usual_sizes(pinned: Iterable[int] = ()) -> list[int]:
    """In the order in which they shrink."""
    around = {size + step for size in (*EDGES, *pinned) for step in (-1, 0, 1)}
    return sorted({*range(6), 24, 48, 80, 100, 200, *around, *(2 * size + 1 for size in pinned)})


class Choices:
    """Values by name, each drawn so that the conditions that it settles hold."""

    def __init__(
        self, draw: st.DrawFn, names: Iterable[str], where: Iterable[Precondition]
    ) -> None:
        self.values: dict[str, object] = {}
        self.where = list(where)
        self.draw = draw
        self._names = frozenset(names)
        self._dims: list[int] = []

    def fix(self, name: str, value: object) -> None:
        """`value` may be a strategy."""
        self.values[name] = self.draw(value) if isinstance(value, st.SearchStrategy) else value

    def choose(self, name: str, candidates: Sequence[object]) -> None:
        if name not in self.values:
            self._pick(name, [value for value in candidates if self._allows(name, value)])

    def choose_integer(self, name: str, usual: Sequence[int], is_dim: bool) -> None:
        if name not in self.values:
            allowed = [n for n in usual if self._allows(name, n)]
            allowed = allowed or [n for n in SEARCHED if self._allows(name, n)]
            room = WORK // math.prod(self._dims) if is_dim else math.inf
            self._pick(name, [n for n in allowed if n <= room] or allowed[:1])
        if is_dim:
            self._dims.append(max(self.of_type(name, int), 1))

    def of_type(self, name: str, kind: type[T]) -> T:
        if not isinstance(value := self.values[name], kind):
            raise ArgumentError(f"`{name}` must be given as {kind.__name__}, not as {value!r}")
        return value

    def _pick(self, name: str, allowed: Sequence[object]) -> None:
        assume(allowed)
        self.values[name] = self.draw(st.sampled_from(allowed))

    def _allows(self, name: str, value: object) -> bool:
        values = {**self.values, name: value}
        settled = (
            c for c in self.where if name in c.names and c.names & self._names <= set(values)
        )
        return all(condition.holds(values) for condition in settled)
