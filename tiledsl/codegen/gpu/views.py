"""Views that move elements between threads."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import integer
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.layouts import viewed
from tiledsl.codegen.gpu.shared import conflict_free
from tiledsl.codegen.gpu.staged import sizes
from tiledsl.codegen.gpu.threads import Positions
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32, u32
from tiledsl.ir.expr import Expr, as_expr
from tiledsl.ir.layout import Point
from tiledsl.ir.types import Value


def lower_view(ctx: Context, op: ops.View) -> None:
    ctx[op.result] = _selected(ctx, op) or _through_shared(ctx, op)


def _selected(ctx: Context, op: ops.View) -> Tile | None:
    """For `x[i]`, where each thread holds all of that axis, and `i` is known only at run time."""
    layout, shape = ctx.layouts[op.result], sizes(op.result.shape)
    found = [(a, s) for a, s in enumerate(op.index) if isinstance(s, Expr) and s.symbols]
    if len(found) != 1 or found[0][1].axes or op.source not in ctx.layouts:
        return None
    ((axis, subscript),) = found
    slices = [
        replace(op, index=(*op.index[:axis], as_expr(place), *op.index[axis + 1 :]))
        for place in range(sizes(op.source.shape)[axis])
    ]
    if viewed(slices[0], layout) != ctx.layouts[op.source]:
        return None
    wanted, values = ctx.indices.value(subscript, i32), ctx.compute(slices[0], layout).registers
    for place, view in enumerate(slices[1:], 1):
        is_wanted, tile = ctx.b.compute(prim.EQ, wanted, place), ctx.compute(view, layout)
        values = {p: ctx.b.select(is_wanted, tile.registers[p], x) for p, x in values.items()}
    return Tile(layout, shape, values)


def _through_shared(ctx: Context, op: ops.View) -> Tile:
    """Any view at all. Indices are clamped, so none can fault."""
    b, layout, shape = ctx.b, ctx.layouts[op.result], sizes(op.result.shape)
    loaded = {s: ctx.fitting(s, layout) for s in op.index if isinstance(s, Value)}
    source = ctx.tile(op.source)
    shared = conflict_free(op.source.dtype, source.shape, [source.layout], ctx.threads.warp_size)
    shared = replace(shared, base=ctx.memory.borrow(shared.bytes))
    ctx.publish([(shared, source)])
    elements = ctx.elements(layout, shape)
    positions = Positions(ctx.indices, elements)
    values: dict[Point, Operand] = {}
    for point in elements.points:
        indices = (
            b.cast(loaded[s].at(point), i32)
            if isinstance(s, Value)
            else positions.value(s, point, i32)
            for s in op.index
        )
        clamped = [
            b.cast(b.compute(prim.MINIMUM, b.cast(index, u32), size - 1), i32)
            if size > 1
            else integer(0, i32)
            for index, size in zip(indices, source.shape, strict=True)
        ]
        values[point] = result = Register(op.result.dtype)
        b.add(lanes.Load((result,), shared.address(b, clamped, (0,) * len(clamped))))
    return Tile(layout, shape, values)
