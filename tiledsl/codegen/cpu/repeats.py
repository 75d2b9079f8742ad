"""Views that take each element of their source several times, as codes take their byte."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, ZERO, Apply, Coord, Expr, Operator, cdiv
from tiledsl.ir.types import Value

WORD_BITS = 32
"""Those of a lane."""


def repetitions(view: ops.View) -> dict[int, int] | None:
    """If a view does nothing else: how often it takes each element, by the axis of its result."""
    found: dict[int, int] = {}
    for subscript, extent in zip(view.index, view.source.shape, strict=True):
        if (subscript, extent) == (ZERO, ONE):
            continue
        match subscript:
            case Coord(axis) if extent == view.result.shape[axis]:
                times = 1
            case Apply(Operator.FLOORDIV, Coord(axis), divisor) if _covers(
                extent, divisor, view.result.shape[axis]
            ):
                times = divisor.offset
            case _:
                return None
        if axis in found:
            return None
        found[axis] = times
    return found


def run_length(inlined: Mapping[Value, ops.Op], value: Value, axis: int) -> int:
    """How many aligned neighbours along `axis` are known to be equal. It is 0 if all are."""
    return math.gcd(*(times for _, times in _ingredients(inlined, value, axis)))


def per_word(inlined: Mapping[Value, ops.Op], value: Value, axis: int) -> int:
    """How many neighbours along `axis` are unpacked from the bits that a lane holds.

    It is 1 if they are also computed from a tile that is not packed.
    """
    counts = {1}
    for source, times in _ingredients(inlined, value, axis):
        if times == 1 and not isinstance(inlined.get(source), ops.Index | ops.Holds):
            return 1
        if source.dtype.is_integer and 1 < times < source.dtype.bits:
            counts.add(times * WORD_BITS // source.dtype.bits)
    return max(counts)


def _ingredients(
    inlined: Mapping[Value, ops.Op], value: Value, axis: int
) -> Iterator[tuple[Value, int]]:
    """The tiles that make `value` vary along `axis`, and how often it takes each element."""
    seen, pending = set(), [(value, axis)]
    while pending:
        value, axis = item = pending.pop()
        if item in seen or not value.shape or value.shape[axis] == ONE:
            continue
        seen.add(item)
        match inlined.get(value):
            case ops.Map(_, _, inputs):
                pending += ((source, axis) for source in inputs)
            case ops.View(_, source, index) as view if (times := repetitions(view)) is not None:
                if times.get(axis) == 1:
                    pending.append((source, index.index(Coord(axis))))
                elif axis in times:
                    yield source, times[axis]
            case op if not isinstance(op, ops.Constant):
                yield value, 1


def _covers(extent: Expr, times: Expr, length: Expr) -> bool:
    return (times.constant or 0) > 0 and (extent == cdiv(length, times) or extent * times == length)
