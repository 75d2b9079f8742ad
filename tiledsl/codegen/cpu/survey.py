"""What a kernel amounts to for given sizes: how large its tiles get, and how much work it does."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

from tiledsl.codegen.cpu.costs import element_cost
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.traversal import arrays, map_regions, regions, results, transform
from tiledsl.ir.types import Shape

_UNKNOWN_COUNT = 1 << 14
"""Stands for the length of a loop that only the data decides. It is never a small job."""
_SCALAR = 8
"""An operation on a scalar takes as long as one on about this many elements."""


def shapes(op: ops.Op) -> list[Shape]:
    """Those of the tiles that `op` makes or stores."""
    made = [value.shape for value in results(op)]
    return [*made, op.access.shape] if isinstance(op, ops.Store) else made


@functools.lru_cache(maxsize=256)
def _lengths(grid: ops.Grid) -> frozenset[Expr]:
    """Those of the axes of its arrays."""
    return frozenset(size for array in arrays(grid) for size in array.shape)


class Survey:
    """Of one outermost grid."""

    def __init__(self, grid: ops.Grid, bounds: Bounds, sizes: Mapping[Sym, int]) -> None:
        self.capacities: dict[Expr, int] = {}
        self.lengths: dict[ops.Range, int] = {}
        """The likely number of elements that each range covers."""
        self.work = 0
        """In operations on single elements."""
        self._sizes = sizes
        self._guess = max(
            [_UNKNOWN_COUNT, *(bounds.capacity(size.substitute(sizes)) for size in _lengths(grid))]
        )
        self._region(ops.Region((grid,)), bounds, 1)

    def count(self, over: ops.Range) -> int:
        size = over.size.evaluate(self._sizes) if isinstance(over, ops.Spans) else 1
        return -(-self.lengths[over] // size)

    def _region(self, region: ops.Region, bounds: Bounds, times: int) -> None:
        seen: set[Expr] = set()
        for op in region.ops:
            for extent in (extent for shape in shapes(op) for extent in shape):
                if extent not in seen:
                    seen.add(extent)
                    size = bounds.capacity(extent.substitute(self._sizes))
                    self.capacities[extent] = max(self.capacities.get(extent, 1), size)
            self.work += times * self._cost(op)
            if isinstance(op, ops.Loop | ops.If | ops.Grid):
                shell = with_sizes(map_regions(op, lambda _: ops.Region()), self._sizes)
                for inner in regions(op):
                    self._region(inner, bounds.entering(shell), times * self._repeats(op, bounds))
            elif isinstance(op, ops.Bind | ops.Assume):
                bounds = bounds.after(with_sizes(op, self._sizes))

    def _cost(self, op: ops.Op) -> int:
        shape = next(iter(shapes(op)), ())
        if isinstance(op, ops.Reduce):
            shape = op.operands[0].shape
        elif isinstance(op, ops.Dot):
            shape = (*shape, op.a.shape[-1])
        elements = math.prod(self.capacities.get(extent, 1) for extent in shape)
        return element_cost(op) * max(elements, _SCALAR)

    def _repeats(self, op: ops.Loop | ops.If | ops.Grid, bounds: Bounds) -> int:
        if isinstance(op, ops.If):
            return 1
        ranges = op.ranges if isinstance(op, ops.Grid) else (op.range,)
        for over in filter(None, ranges):
            length = over.positions
            most = bounds.capacity(length.substitute(self._sizes))
            self.lengths[over] = (
                most if length.symbols <= self._sizes.keys() else min(most, self._guess)
            )
        return math.prod(self.count(over) if over else _UNKNOWN_COUNT for over in ranges)


def with_sizes(op: ops.Op, sizes: Mapping[Sym, int]) -> ops.Op:
    return transform(op, lambda item: item.substitute(sizes) if isinstance(item, Expr) else item)
