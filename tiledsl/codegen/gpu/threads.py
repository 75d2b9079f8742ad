"""The threads of one role, and where each of them stands in a layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import TRUE, LaneBuilder, integer
from tiledsl.codegen.gpu.indices import COMPARISONS, Indices
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.frozen import frozen
from tiledsl.ir import primitives as prim
from tiledsl.ir.conditions import Compare, Condition, Junction, Relation
from tiledsl.ir.dtypes import DType, i32
from tiledsl.ir.expr import Atom, Coord, Expr, coords
from tiledsl.ir.layout import Digit, Layout, Point


@frozen()
class Threads:
    b: LaneBuilder
    count: int
    warp_size: int
    lane: Operand
    warp: Operand
    """Its number within the role. The chip's compiler knows that a warp's lanes agree on it."""
    barrier_number: int

    @property
    def index(self) -> Operand:
        return self.b.plus(self.b.times(self.warp, self.warp_size), self.lane)

    def barrier(self) -> None:
        self.b.add(lanes.Barrier(integer(self.barrier_number, i32), self.count))

    def split(self, layout: Layout) -> tuple[list[Digit], list[Digit]]:
        """The digits of the lane, and those of the warp."""
        of_lane, of_warp, left = [], [], self.warp_size
        for digit in layout.digits:
            inner = math.gcd(digit.size, left)
            left //= inner
            of_lane.append(Digit(inner, digit.axis, digit.stride))
            of_warp.append(Digit(digit.size // inner, digit.axis, digit.stride * inner))
        return [d for d in of_lane if d.size > 1], [d for d in of_warp if d.size > 1]

    def digits(self, layout: Layout, of_lanes: bool = True) -> Iterator[tuple[Digit, Operand]]:
        """Each digit of the layout, with its value in this thread."""
        of_lane, of_warp = self.split(layout)
        for number, digits in ((self.lane, of_lane if of_lanes else []), (self.warp, of_warp)):
            for place, digit in enumerate(digits):
                rest, value = self.b.divide(number, digit.size)
                yield digit, number if place == len(digits) - 1 else value
                number = rest

    def position(self, layout: Layout, rank: int, of_lanes: bool = True) -> list[Operand]:
        """Where this thread's first element is, or without `of_lanes` that of its warp."""
        position: list[Operand] = [integer(0, i32)] * rank
        for digit, value in self.digits(layout, of_lanes):
            if digit.axis is not None:
                position[digit.axis] = self.b.plus(
                    position[digit.axis], self.b.times(value, digit.stride)
                )
        return position

    def is_first_copy(self, layout: Layout) -> Operand:
        copies = (value for digit, value in self.digits(layout) if digit.axis is None)
        return self.b.every(*(self.b.compute(prim.EQ, value, 0) for value in copies))


class Elements:
    """The elements that this thread holds of a tile, each named by its register's offset."""

    def __init__(self, threads: Threads, layout: Layout, shape: Sequence[int]) -> None:
        self.b, self.layout, self.shape = threads.b, layout, tuple(shape)
        self.points = layout.registers(shape)
        self.position = threads.position(layout, len(shape))
        self._reach = [layout.reach(axis) for axis in range(len(shape))]

    def inside(self, point: Point, axes: Sequence[int] | None = None) -> Operand:
        """Whether the element is within the shape. A layout may reach past it."""
        flags = []
        for axis in range(len(point)) if axes is None else axes:
            if (room := self.shape[axis] - point[axis]) <= self._reach[axis]:
                room += -room % self.layout.run(axis, self.shape[axis])
                flags.append(self.b.compute(prim.LT, self.position[axis], room))
        return self.b.every(*flags)

    def runs(self, axis: int | None, width: int) -> Iterator[list[Point]]:
        """The elements in groups of `width` neighbours along `axis`."""
        for point in self.points:
            if axis is None:
                yield [point]
            elif point[axis] % width == 0:
                yield [(*point[:axis], point[axis] + i, *point[axis + 1 :]) for i in range(width)]

    def widest_run(self, axis: int | None, limit: int) -> int:
        if axis is None:
            return 1
        return math.gcd(self.layout.run(axis, self.shape[axis]), self.shape[axis], limit)


@frozen()
class _Gap:
    """`right - left` of a comparison. At a thread's own position it is `least + n * step`."""

    expr: Expr
    dtype: DType
    least: int = 0
    step: int = 0
    """0 if neither is known."""


class Positions:
    """Expressions over a tile's coordinates. Linear ones cost one constant for each element."""

    def __init__(self, indices: Indices, elements: Elements) -> None:
        self._b, self._elements = indices.b, elements
        bounds = indices.bounds
        for axis, size in enumerate(elements.shape):
            bounds = bounds.within(Coord(axis), 0, size - 1 + elements.layout.reach(axis))
        self._first = indices.binding(self._coords((0,) * len(elements.shape)), bounds)
        self._slopes: dict[Expr, list[Expr] | None] = {}
        self._values: dict[tuple[Expr, DType], Operand] = {}
        self._gaps: dict[Compare, _Gap | None] = {}

    def _coords(self, point: Point) -> dict[Atom, Operand]:
        pairs = zip(self._elements.position, point, strict=True)
        return {
            Coord(axis): self._b.plus(base, offset) for axis, (base, offset) in enumerate(pairs)
        }

    def slopes(self, expr: Expr) -> list[Expr] | None:
        """How much `expr` grows along each axis, if it is linear."""
        if expr not in self._slopes:
            parts = [expr.split(Coord(axis)) for axis in range(len(self._elements.shape))]
            linear = [part[0] for part in parts if part and not part[0].axes]
            self._slopes[expr] = linear if len(linear) == len(parts) else None
        return self._slopes[expr]

    def _at_first(self, expr: Expr, dtype: DType) -> Operand:
        if (expr, dtype) not in self._values:
            self._values[expr, dtype] = self._first.value(expr, dtype)
        return self._values[expr, dtype]

    def parts(self, expr: Expr, point: Point, dtype: DType) -> tuple[Operand, int]:
        """The value as an operand, which neighbours share, plus a number."""
        slopes = self.slopes(expr)
        if slopes is None:
            return self._first.binding(self._coords(point)).value(expr, dtype), 0
        base, number = self._at_first(expr, dtype), 0
        for slope, offset in zip(slopes, point, strict=True):
            if slope.constant is not None:
                number += slope.constant * offset
            else:
                base = self._b.plus(base, self._b.times(self._at_first(slope, dtype), offset))
        return base, number

    def value(self, expr: Expr, point: Point, dtype: DType) -> Operand:
        return self._b.plus(*self.parts(expr, point, dtype))

    def width(self, expr: Expr) -> DType:
        return self._first.width(expr)

    def test(self, condition: Condition, point: Point) -> Operand:
        if isinstance(condition, Junction) and condition.every:
            return self._b.every(*(self.test(part, point) for part in condition.parts))
        if isinstance(condition, Junction):
            return self._b.compute(prim.NOT, self.test(condition.negated(), point))
        if condition not in self._gaps:
            self._gaps[condition] = self._gap(condition)
        if (gap := self._gaps[condition]) is None:
            return self._first.binding(self._coords(point)).test(condition)
        base, number = self.parts(gap.expr, point, gap.dtype)
        if not gap.step or condition.relation not in (Relation.LT, Relation.LE):
            return self._b.compute(COMPARISONS[condition.relation], -number, base)
        limit = -number - (condition.relation is Relation.LE)
        if limit < gap.least:
            return TRUE
        # Neighbours that no value of the gap can tell apart get the same test.
        return self._b.compute(prim.LT, limit - (limit - gap.least) % gap.step, base)

    def _gap(self, condition: Compare) -> _Gap | None:
        gap, bounds = condition.right - condition.left, self._first.bounds
        if not bounds.exact(condition.left, condition.right, gap):
            return None
        slopes, layout = self.slopes(gap), self._elements.layout
        if slopes is None or any(slope.constant is None for slope in slopes):
            return _Gap(gap, self.width(gap))
        rest = gap.substitute(dict.fromkeys(coords(len(slopes)), 0))
        moves = [
            (s.offset * d.stride, d.size) for a, s in enumerate(slopes) for d in layout.along(a)
        ]
        step = math.gcd(bounds.divisor(rest - rest.offset), *(move for move, _ in moves)) or 1
        least = bounds.lower(rest) + sum(min(move * (size - 1), 0) for move, size in moves)
        return _Gap(gap, self.width(gap), least + (rest.offset - least) % step, step)
