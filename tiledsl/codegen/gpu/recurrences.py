"""Finds how the values that a loop carries can be worked out in parts, and then merged.

A sum, maximum or minimum can. So can a sum of exponentials that is kept relative to a running
maximum, since each part's can be rescaled to the greatest of all:

    new = maximum(peak, x)
    total = total * exp(peak - new) + f(exp(y - new))          where f is linear
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tiledsl import numerics
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.expr import ONE
from tiledsl.ir.primitives import Primitive
from tiledsl.ir.simplify import is_zero, permutation
from tiledsl.ir.traversal import free_values, results
from tiledsl.ir.types import Value

_COMBINERS = prim.ADD, prim.MAXIMUM, prim.MINIMUM
_POWERS = numerics.EXP, numerics.EXP2


@frozen()
class Weighing:
    """A value is proportional to `power(-peak)`."""

    peak: int
    """Its place among the carried values."""
    power: Primitive
    axes: tuple[int | None, ...]
    """For each axis of the peak, the value's axis that runs along it, if its extent is not 1."""


@frozen()
class Recurrence:
    by: Primitive
    weighing: Weighing | None = None


def recurrences(body: ops.Region) -> list[Recurrence] | None:
    """One for each carried value, if all have one."""
    analysis = _Analysis(body)
    found = [analysis.recurrence(place) for place in range(len(body.params))]
    return None if None in found else list(filter(None, found))


class _Analysis:
    def __init__(self, body: ops.Region) -> None:
        self._params, self._yields = body.params, body.yields
        self._made = {value: op for op in body.ops for value in results(op)}
        self._carried = set(body.params)
        """What depends on the iterations before."""
        for op in body.ops:
            self._carried.update(results(op) if self._carried.intersection(free_values(op)) else ())
        places = range(len(body.params))
        self._peaks = {body.yields[p]: p for p in places if self._is_plain(p, prim.MAXIMUM)}

    def recurrence(self, place: int) -> Recurrence | None:
        if by := next((by for by in _COMBINERS if self._is_plain(place, by)), None):
            return Recurrence(by)
        terms = list(self._terms(self._yields[place], prim.ADD))
        decays = [self._decay(term, place) for term in terms]
        if len(kept := list(filter(None, decays))) != 1:
            return None
        added = (term for term, decay in zip(terms, decays, strict=True) if not decay)
        is_linear = all(self._is_zero(term) or self._weighing(term) == kept[0] for term in added)
        return Recurrence(prim.ADD, kept[0]) if is_linear else None

    def _is_plain(self, place: int, by: Primitive) -> bool:
        terms = list(self._terms(self._yields[place], by))
        parts = (v for t in terms for v in ((t.a, t.b) if isinstance(t, ops.Dot) else (t,)))
        return self._params[place] in terms and sum(v in self._carried for v in parts) == 1

    def _terms(self, value: Value, by: Primitive) -> Iterator[Value | ops.Dot]:
        """What `by` combines into a value. A `Dot` stands for its product alone."""
        match self._made.get(value) if value in self._carried else None:
            case ops.Map(_, primitive, operands) if primitive is by:
                for operand in operands:
                    yield from self._terms(operand, by)
            case ops.Dot(acc=acc) as dot if by is prim.ADD:
                yield dot
                yield from self._terms(acc, by)
            case _:
                yield value

    def _is_zero(self, term: Value | ops.Dot) -> bool:
        return isinstance(term, Value) and is_zero(self._made.get(term))

    def _viewed(self, value: Value) -> tuple[Value, tuple[int | None, ...]]:
        """What a value is a mere rearrangement of, and where that one's axes have gone."""
        view = self._made.get(value)
        if isinstance(view, ops.View) and (moves := permutation(view)) is not None:
            source, axes = self._viewed(view.source)
            return source, _moved(axes, moves)
        return value, tuple(None if n == ONE else axis for axis, n in enumerate(value.shape))

    def _exponential(self, value: Value) -> tuple[tuple[Value, ...], Weighing] | None:
        """For `power(x - new)`, of a peak that has taken in this iteration: `x` and `new`."""
        source, moves = self._viewed(value)
        power = self._made.get(source)
        if not isinstance(power, ops.Map) or power.primitive not in _POWERS:
            return None
        gap = self._made.get(power.operands[0])
        if not isinstance(gap, ops.Map) or gap.primitive is not prim.SUB:
            return None
        new, axes = self._viewed(gap.operands[1])
        if (peak := self._peaks.get(new)) is None:
            return None
        return gap.operands, Weighing(peak, power.primitive, _moved(axes, moves))

    def _decay(self, term: Value | ops.Dot, place: int) -> Weighing | None:
        """Whether a term is the value from before, brought from the old peak to the new."""
        op = self._made.get(term) if isinstance(term, Value) else None
        if not isinstance(op, ops.Map) or op.primitive is not prim.MUL:
            return None
        for kept, factor in (op.operands, op.operands[::-1]):
            if kept is self._params[place] and (found := self._exponential(factor)):
                gap, peak = found[0], found[1].peak
                return found[1] if gap == (self._params[peak], self._yields[peak]) else None
        return None

    def _weighing(self, term: Value | ops.Dot) -> Weighing | None:
        """Whether a term is linear in exponentials of one peak, and has nothing else carried."""
        if isinstance(term, ops.Dot):
            summed = {term.a: term.a.rank - 1, term.b: term.b.rank - 2}
            return self._of_one((term.a, term.b), summed)
        if found := self._exponential(term):
            return None if found[0][0] in self._carried else found[1]
        match self._made.get(term):
            case ops.Map(result, prim.CAST | prim.MUL, operands) if result.dtype.is_float:
                return self._of_one(operands, {})
            case ops.Map(_, prim.SELECT, (test, *options)) if test not in self._carried:
                kept = tuple(option for option in options if not self._is_zero(option))
                return self._of_one(kept, {}) if len(kept) == 1 else None
            case ops.Reduce(_, (tile,), axis) as op if op.primitive is prim.ADD:
                return self._of_one((tile,), {tile: axis})
            case ops.View(_, source) as view if (moves := permutation(view)) is not None:
                inner = self._weighing(source)
                return inner and replace(inner, axes=_moved(inner.axes, moves))
        return None

    def _of_one(self, factors: tuple[Value, ...], summed: dict[Value, int]) -> Weighing | None:
        """Of a product with one carried factor, whose peak is the same along a summed axis."""
        carried = [factor for factor in factors if factor in self._carried]
        found = self._weighing(carried[0]) if len(carried) == 1 else None
        return None if found and summed.get(carried[0], -1) in found.axes else found


def _moved(axes: tuple[int | None, ...], moves: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return tuple(None if axis is None else moves[axis] for axis in axes)
