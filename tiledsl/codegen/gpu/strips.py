"""Cuts what follows a grid's last loop into strips of columns, which need fewer registers.

    t = acc * load r[m, n]            t = acc[:, :32] * load r[m, n[:32]]
    y[m, n] = f(t)            =>      y[m, n[:32]] = f(t); z[m, n[:32]] = g(t)
    z[m, n] = g(t)                    (and so on, for the other strips)

Otherwise an epilogue that holds several whole tiles would force small ones on the products.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tiledsl.codegen.gpu.staged import sizes
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import ONE, Coord, as_expr, shifted_coords
from tiledsl.ir.pruning import prune
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import operands, replace_values, results, rewrite, substitute
from tiledsl.ir.types import Shape, Value

_BY_ELEMENT = ops.Constant | ops.Index | ops.Holds | ops.Map | ops.Load | ops.Store
_COLUMNS = 1


def epilogue(body: ops.Region) -> tuple[ops.Op, ...]:
    """What follows the last loop, if it stores matrices of one shape, each column by itself."""
    loops = [place for place, op in enumerate(body.ops) if isinstance(op, ops.Loop)]
    tail = body.ops[loops[-1] + 1 :] if loops else ()
    stores = [op.access for op in tail if isinstance(op, ops.Store)]
    touches = Counter(op.access.array.memory for op in tail if isinstance(op, ops.Load | ops.Store))
    is_plain = all(
        isinstance(op, _BY_ELEMENT) or (isinstance(op, ops.View) and permutation(op) is not None)
        for op in tail
    )
    is_even = all(len(each.shape) == 2 and each.shape == stores[0].shape for each in stores)
    is_unordered = all(touches[each.array.memory] == 1 for each in stores)
    return tail if stores and is_plain and is_even and is_unordered else ()


def in_strips(region: ops.Region, width: int) -> ops.Region:
    """Shapes must be constant, and `width` must divide the columns."""

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Grid) or not (tail := epilogue(op.body)):
            return None
        stores = [each for each in tail if isinstance(each, ops.Store)]
        kept = [each for each in op.body.ops if each not in stores]
        waiting: list[ops.Op] = []
        for start in range(0, sizes(stores[0].access.shape)[_COLUMNS], width):
            strip = _Strip(tail, start, width).storing(stores)
            # A strip's loads are under way while the one before is computed.
            made = {value for each in strip for value in results(each)}
            loads = [x for x in strip if isinstance(x, ops.Load) and made.isdisjoint(operands(x))]
            kept += [*loads, *waiting]
            waiting = [each for each in strip if each not in loads]
        return [replace(op, body=replace(op.body, ops=(*kept, *waiting)))]

    return prune(rewrite(region, rule))


class _Strip:
    def __init__(self, tail: tuple[ops.Op, ...], start: int, width: int) -> None:
        self._made = {value: op for op in tail for value in results(op)}
        self._start, self._width = start, as_expr(width)
        self._b = Builder(tail[0].at)
        self._parts: dict[tuple[Value, int], Value] = {}

    def storing(self, stores: list[ops.Store]) -> list[ops.Op]:
        for store in stores:
            self._b.add(self._cut(store, _COLUMNS))
        return self._b.ops

    def _narrowed(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], self._width, *shape[axis + 1 :])

    def _cut(self, op: ops.Op, axis: int) -> ops.Op:
        """An operation by element, for only this strip along `axis`. Its result is still whole."""
        op = replace_values(op, {value: self._part(value, axis) for value in operands(op)})
        op = substitute(op, {Coord(axis): Coord(axis) + self._start})
        if isinstance(op, ops.Load | ops.Store):
            shape = self._narrowed(op.access.shape, axis)
            return replace(op, access=replace(op.access, shape=shape))
        return op

    def _part(self, value: Value, axis: int) -> Value:
        if not value.shape or value.shape[axis] == ONE:
            return value
        if (value, axis) not in self._parts:
            part = self._parts[value, axis] = Value(value.dtype, self._narrowed(value.shape, axis))
            match op := self._made.get(value):
                case None:
                    index = shifted_coords(value.rank, axis, self._start)
                    self._b.add(ops.View(part, value, index))
                case ops.View(_, source):
                    axes = permutation(op) or ()
                    source = self._part(source, axes.index(axis)) if axis in axes else source
                    self._b.add(replace(op, result=part, source=source))
                case _:
                    self._b.add(replace_values(self._cut(op, axis), {value: part}))
        return self._parts[value, axis]
