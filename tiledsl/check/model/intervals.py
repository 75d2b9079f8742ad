"""Constant bounds, which show at once that most arithmetic cannot wrap."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tiledsl.ir.expr import Apply, Atom, Expr, Operator


class Interval(NamedTuple):
    low: int
    high: int

    def holds(self, other: Interval) -> bool:
        return self.low <= other.low and other.high <= self.high

    def hull(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))


def interval(expr: Expr, known: Mapping[Atom, Interval]) -> Interval:
    low = high = 0
    for atoms, factor in expr.terms:
        ends = [factor]
        for atom in atoms:
            bounds = _of_operator(atom, known) if isinstance(atom, Apply) else known[atom]
            ends = [end * bound for end in (min(ends), max(ends)) for bound in bounds]
        low, high = low + min(ends), high + max(ends)
    return Interval(low, high)


def _of_operator(atom: Apply, known: Mapping[Atom, Interval]) -> Interval:
    (a, b), (c, d) = interval(atom.left, known), interval(atom.right, known)
    match atom.operator:
        case Operator.MIN:
            return Interval(min(a, c), min(b, d))
        case Operator.MAX:
            return Interval(max(a, c), max(b, d))
        case Operator.MOD:
            return Interval(min(c + 1, 0), max(d - 1, 0))
        case Operator.FLOORDIV if c > 0 and d > 0:
            return Interval(min(a // c, a // d), max(b // c, b // d))
        case Operator.FLOORDIV if c >= 0:
            return Interval(min(a, 0), max(b, 0))
    return Interval(-max(abs(a), abs(b)), max(abs(a), abs(b)))
