"""Deals a grid's programs out to blocks, in an order that the caches like."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import LaneBuilder, integer
from tiledsl.codegen.gpu.indices import Indices
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32, i64
from tiledsl.ir.expr import Atom
from tiledsl.ir.traversal import walk


@frozen()
class Order:
    """The other axes, flattened, are cut into groups. Each runs all of `axis` before the next."""

    axis: int = -1
    group: int = 1
    backwards: bool = False
    uneven: bool = False
    """Programs take longer toward one end of `axis`, which is where they start."""
    paired: bool = False
    """A block takes a long program and the matching short one, so that all pairs take as long."""


class Dealer:
    """Programs are numbered through all nested grids, and dealt to the blocks in turn."""

    def __init__(self, b: LaneBuilder, order: Order, few: bool, one_each: bool) -> None:
        """`few` programs are counted in 32 bits. With `one_each`, every one has its own block."""
        self._b, self._order, self._one_each = b, order, one_each
        self._dtype = i32 if few else i64
        self._next = b.variable(b.cast(b.special(lanes.Special.BLOCK, i32), self._dtype))
        self._blocks = b.cast(b.special(lanes.Special.BLOCK_COUNT, i32), self._dtype)

    @contextmanager
    def programs(self, grid: ops.Grid, indices: Indices) -> Iterator[dict[Atom, Operand]]:
        """Repeats the block for each point that this block must visit, and gives its symbols."""
        b = self._b
        ranges = [over for over in grid.ranges if isinstance(over, ops.Steps)]
        counts = [
            b.compute(prim.MAXIMUM, indices.value(over.stop, self._dtype), 0) for over in ranges
        ]
        is_outer = any(isinstance(op, ops.Grid) for op in walk(grid.body))
        order, columns = Order() if is_outer else self._order, list(counts)
        if order.paired:
            counts[order.axis] = b.divide(b.plus(counts[order.axis], 1), 2)[0]
        total = reduce(b.times, counts) if counts else integer(1, self._dtype)

        with self._numbers(total, is_outer) as number, ExitStack() as pair:
            point = self._point(number, counts, order)
            if order.backwards or order.paired:
                near = point[order.axis]
                far = b.compute(prim.SUB, b.plus(columns[order.axis], -1), near)
                point[order.axis] = far
                if order.paired:
                    turns = b.select(b.compute(prim.EQ, near, far), 1, integer(2, i32))
                    turn = pair.enter_context(b.counting(integer(0, i32), turns))
                    point[order.axis] = b.select(b.compute(prim.EQ, turn, 0), far, near)
            pairs = zip(ranges, point, strict=True)
            yield {over.symbol: b.cast(place, indices.width(over.stop)) for over, place in pairs}

    @contextmanager
    def _numbers(self, total: Operand, is_outer: bool) -> Iterator[Operand]:
        """Every block goes through all points of an outer grid, to find its share of the inner."""
        b = self._b
        if is_outer:
            with b.counting(integer(0, self._dtype), total) as number:
                yield number
        elif self._one_each:
            yield self._next
        else:
            with b.repeat(lambda: b.compute(prim.LT, self._next, total)):
                yield self._next
                b.assign([self._next], [b.plus(self._next, self._blocks)])
            b.assign([self._next], [b.compute(prim.SUB, self._next, total)])

    def _point(self, number: Operand, counts: Sequence[Operand], order: Order) -> list[Operand]:
        b, others = self._b, list(counts)
        if not others:
            return []
        columns = others.pop(order.axis)
        if not others:
            row, column = number, number
        elif order.group == 1:
            row, column = b.divide(number, columns)
        else:
            group, within = b.divide(number, b.times(columns, order.group))
            first = b.times(group, order.group)
            height = b.compute(
                prim.MINIMUM, b.compute(prim.SUB, reduce(b.times, others), first), order.group
            )
            column, row = b.divide(within, height)
            row = b.plus(first, row)
        point: list[Operand] = []
        for size in reversed(others[1:]):
            row, place = b.divide(row, size)
            point.insert(0, place)
        point = [row, *point] if others else []
        point.insert(order.axis % len(counts), column)
        return point
