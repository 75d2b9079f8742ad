"""LLVM values that are a vector, or a scalar which stands for all its lanes."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function


def iota(type_: ll.Type, lanes: int) -> ll.Value:
    return ll.vector([ll.constant(type_, lane) for lane in range(lanes)])


def is_vector(value: ll.Value) -> bool:
    return isinstance(value.type, ll.Vector)


def alike(f: Function, *values: ll.Value) -> list[ll.Value]:
    """The values, all as vectors if any of them is one."""
    lanes = next((v.type.count for v in values if isinstance(v.type, ll.Vector)), None)
    return [f.splat(value, lanes) if lanes else value for value in values]


def in_all_lanes(f: Function, mask: ll.Value) -> ll.Value:
    if not is_vector(mask):
        return mask
    return f.intrinsic("vector.reduce.and", ll.I1, mask, overloads=[mask.type])


def in_both(f: Function, first: ll.Value | None, second: ll.Value | None) -> ll.Value | None:
    """The lanes that are in two masks. None stands for all lanes."""
    if first and second:
        return f.binary("and", *alike(f, first, second))
    return first or second


def multiply_add(f: Function, a: ll.Value, b: ll.Value, c: ll.Value) -> ll.Value:
    a, b, c = alike(f, a, b, c)
    if isinstance(a.type.scalar, ll.Float):
        return f.lanewise("fmuladd", a, b, c)
    return f.add(f.mul(a, b), c)


class Variables:
    """Values that change in a loop. LLVM turns their stack slots into registers."""

    def __init__(self, f: Function, initial: Sequence[ll.Value]) -> None:
        self._f = f
        self._slots = [(f.alloca(value.type), value.type) for value in initial]
        self.set(initial)

    def get(self) -> list[ll.Value]:
        return [self._f.load(type_, slot) for slot, type_ in self._slots]

    def set(self, values: Sequence[ll.Value]) -> None:
        for (slot, type_), value in zip(self._slots, values, strict=True):
            lanes = type_.count if isinstance(type_, ll.Vector) else None
            self._f.store(self._f.splat(value, lanes) if lanes else value, slot)
