"""What is known of symbolic integers at one place in a kernel, without a solver.

Variables are eliminated innermost first, each by its symbolic bounds, so related terms cancel:
inside `for m in blocks(M)`, `m.start + m.length - M` is at most 0. Every answer is safe, but not
every truth is found.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import field, replace

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Compare, Condition, Junction, Relation
from tiledsl.ir.dtypes import i64, integer_range
from tiledsl.ir.expr import ZERO, Apply, Atom, Coord, Expr, Operator, Sym, as_expr, minimum
from tiledsl.ir.traversal import regions
from tiledsl.ir.types import Shape

_LEAST, _GREATEST = integer_range(i64)
_MAX_CASES = 200
"""Each `min` and `max` doubles the cases. Past this many, plain intervals finish the job."""


@frozen()
class Bounds:
    ranges: Mapping[Atom, tuple[Expr, Expr]] = field(default_factory=dict)
    """The least and greatest value of each variable, in terms of earlier ones."""
    multiples: Mapping[Atom, int] = field(default_factory=dict)
    facts: tuple[Expr, ...] = ()
    """Expressions that are at least 0."""
    _uppers: dict[Expr, int] = field(default_factory=dict, init=False, repr=False, compare=False)

    def within(
        self, variable: Atom, low: Expr | int, high: Expr | int, multiple: int = 1
    ) -> Bounds:
        ranges = {known: span for known, span in self.ranges.items() if known != variable}
        ranges[variable] = as_expr(low), as_expr(high)
        return Bounds(ranges, {**self.multiples, variable: multiple}, self.facts)

    def inside(self, over: ops.Range | None) -> Bounds:
        """The bounds in the body of a loop or grid over this range."""
        match over:
            case ops.Spans(number, start, length, low, high, size):
                first = low + number * size
                extent = minimum(size, high - start)
                inner = self.within(number, 0, (high - low - 1) // size)
                inner = inner.within(start, first, first, inner.divisor(first))
                return inner.within(length, extent, extent, inner.divisor(extent))
            case ops.Steps(symbol, start, stop, step):
                multiple = math.gcd(self.divisor(start), self.divisor(step))
                if self.lower(step) >= 0:
                    return self.within(symbol, start, stop - 1, multiple)
                if self.upper(step) <= 0:
                    return self.within(symbol, stop + 1, start, multiple)
        return self

    def after(self, op: ops.Op) -> Bounds:
        """The bounds for what follows `op` in its region."""
        match op:
            case ops.Bind(symbol, value) if value.dtype.bits < 64:
                return self.within(symbol, *integer_range(value.dtype))
            case ops.Assume(condition):
                return self.assuming(condition)
        return self

    def over(self, shape: Shape) -> Bounds:
        """The bounds for an element of a tile of this shape."""
        bounds = self
        for axis, extent in enumerate(shape):
            bounds = bounds.within(Coord(axis), 0, extent - 1)
        return bounds

    def assuming(self, condition: Condition) -> Bounds:
        match condition:
            case Junction(True, parts):
                bounds = self
                for part in parts:
                    bounds = bounds.assuming(part)
                return bounds
            case Compare(left, _, right) if condition.slack is not None and self.exact(left, right):
                return replace(self, facts=(*self.facts, condition.slack))
        return self

    def entering(self, op: ops.Op) -> Bounds:
        """The bounds at the start of each region of `op`."""
        bounds = self.inside(op.range) if isinstance(op, ops.Loop) else self
        for over in op.ranges if isinstance(op, ops.Grid) else ():
            bounds = bounds.inside(over)
        return bounds

    def walk(self, region: ops.Region) -> Iterator[tuple[ops.Op, Bounds]]:
        """Every operation, nested ones included, with the bounds where it stands."""
        bounds = self
        for op in region.ops:
            yield op, bounds
            for inner in regions(op):
                yield from bounds.entering(op).walk(inner)
            bounds = bounds.after(op)

    def upper(self, expr: Expr) -> int:
        """A number that the exact value of `expr` never exceeds."""
        if expr not in self._uppers:
            self._uppers[expr] = self._eliminate(expr, [_MAX_CASES])
        return self._uppers[expr]

    def lower(self, expr: Expr) -> int:
        return -self.upper(-expr)

    def capacity(self, extent: Expr) -> int:
        """How many elements an axis of this extent must have room for. It is at least 1."""
        return max(self.upper(extent), 1)

    def exact(self, *exprs: Expr, bits: int = 64) -> bool:
        """Whether these, and all that they divide or compare, fit signed integers of this width."""
        nested = (a for e in exprs for a in e.atoms() if isinstance(a, Apply))
        parts = {*exprs, *(side for atom in nested for side in (atom.left, atom.right))}
        limit = 1 << bits - 1
        return all(-limit <= self.lower(part) and self.upper(part) < limit for part in parts)

    def nonnegative(self, expr: Expr) -> bool:
        """Whether the exact value is at least 0, by the ranges and at most one fact."""
        relevant = (fact for fact in self.facts if fact.variables & expr.variables)
        return any(self.lower(expr - fact) >= 0 for fact in (ZERO, *relevant))

    def proves(self, condition: Condition) -> bool:
        if isinstance(condition, Junction):
            return (all if condition.every else any)(map(self.proves, condition.parts))
        gap = condition.right - condition.left
        if condition.slack is not None:
            holds = self.nonnegative(condition.slack)
        elif condition.relation is Relation.EQ:
            holds = self.nonnegative(gap) and self.nonnegative(-gap)
        else:
            holds = self.nonnegative(gap - 1) or self.nonnegative(-gap - 1)
        return holds and self.exact(condition.left, condition.right)

    def divisor(self, expr: Expr) -> int:
        """A number that divides `expr`. It is 0 only for the constant 0."""
        return math.gcd(
            *(math.prod(map(self._atom_divisor, atoms), start=n) for atoms, n in expr.terms)
        )

    def _atom_divisor(self, atom: Atom) -> int:
        if not isinstance(atom, Apply):
            return self.multiples.get(atom, 1)
        left, right = self.divisor(atom.left), self.divisor(atom.right)
        if atom.operator is not Operator.FLOORDIV:
            return math.gcd(left, right)
        return left // right if atom.right.constant and left % right == 0 else 1

    def _eliminate(self, expr: Expr, cases: list[int]) -> int:
        if expr.constant is not None:
            return expr.constant
        step = self.divisor(expr - expr.offset) or 1
        return expr.offset + (self._eliminate_one(expr, cases) - expr.offset) // step * step

    def _eliminate_one(self, expr: Expr, cases: list[int]) -> int:
        cases[0] -= 1
        atom = max((a for atoms, _ in expr.terms for a in atoms), key=self._depth)
        parts = expr.split(atom) if cases[0] > 0 else None
        if parts is None:
            return self._interval(expr)[1]
        slope, rest = parts
        least, greatest = self._interval(slope)
        if least < 0 < greatest:
            return self._interval(expr)[1]
        rising = least >= 0

        def given(value: Expr | int, scale: int = 1) -> int:
            return self._eliminate(slope * value + rest * scale, cases) // scale

        match atom:
            case Apply(Operator.MIN | Operator.MAX as operator, left, right):
                pick = min if (operator is Operator.MIN) == rising else max
                return pick(given(left), given(right))
            case Apply(Operator.FLOORDIV, left, right) if (scale := right.constant or 0) > 0:
                step = math.gcd(self.divisor(left - left.offset), scale)
                smallest = left.offset % step
                return given(left - (smallest if rising else scale - step + smallest), scale)
            case Apply(Operator.MOD, _, right) if self._interval(right)[0] > 0:
                return given(right - 1 if rising else 0)
            case Sym() | Coord() if atom in self.ranges:
                return given(self.ranges[atom][rising])
        return given(self._atom_interval(atom)[rising])

    def _depth(self, atom: Atom) -> tuple[int, int]:
        """The order of elimination: inner variables first, and a function before its arguments."""
        order = list(self.ranges)
        places = [order.index(v) if v in self.ranges else -1 for v in atom.variables]
        return max(places), sum(1 for _ in atom.atoms())

    def _interval(self, expr: Expr) -> tuple[int, int]:
        low = high = 0
        for atoms, factor in expr.terms:
            ends = [factor]
            for atom in atoms:
                ends = [end * bound for end in ends for bound in self._atom_interval(atom)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _atom_interval(self, atom: Atom) -> tuple[int, int]:
        if not isinstance(atom, Apply):
            if atom not in self.ranges:
                return _LEAST, _GREATEST
            low, high = self.ranges[atom]
            return self.lower(low), self.upper(high)
        (a, b), (c, d) = ((self.lower(side), self.upper(side)) for side in (atom.left, atom.right))
        match atom.operator:
            case Operator.MIN:
                return min(a, c), min(b, d)
            case Operator.MAX:
                return max(a, c), max(b, d)
            case Operator.MOD:
                return min(c + 1, 0), max(d - 1, 0)
            case Operator.FLOORDIV if c > 0 and d > 0:
                return min(a // c, a // d), max(b // c, b // d)
        reach = max(abs(a), abs(b))
        return 0 if a >= 0 and c >= 0 else -reach, reach
