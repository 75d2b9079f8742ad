"""Atomics on global memory. A scattered sum into a short array is tallied in shared memory first.

Updates of one line of the cache take turns, so a histogram would otherwise run at the rate of
a few lines, however many cores there are.
"""

from __future__ import annotations

import math

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.accesses import vector_width
from tiledsl.codegen.gpu.builder import TRUE
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.lanes import Immediate, Operand, Register
from tiledsl.codegen.gpu.layouts import coalesced
from tiledsl.codegen.gpu.memory import Run
from tiledsl.codegen.gpu.shared import Strided, predicate
from tiledsl.codegen.gpu.staged import PaddedAccess, VectorSum, sizes
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.conditions import at_most
from tiledsl.ir.dtypes import bf16, f16, f32, i32, unsigned_like
from tiledsl.ir.expr import Coord, as_expr
from tiledsl.ir.layout import Point
from tiledsl.ir.traversal import rewrite, use_counts
from tiledsl.ir.types import Value

_FEWEST_BINS, _MOST_BINS = 128, 2048
_UPDATES = 2
"""The least that a tile must bring for each bin."""


def in_vectors(region: ops.Region, bounds: Bounds, facts: Facts, bits: int) -> ops.Region:
    """Marks the sums that can take several elements at once, up to this many bits."""
    used, widths = use_counts(region), {}
    for op, here in bounds.walk(region):
        if isinstance(op, ops.Atomic) and op.kind is ops.AtomicKind.ADD and not used[op.result]:
            assert isinstance(op.access, PaddedAccess)
            most = bits // op.result.dtype.bits if op.result.dtype in (f32, f16, bf16) else 1
            widths[op.result] = min(vector_width(op.access, facts, here), most)

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Atomic) or (width := widths.get(op.result, 1)) <= 1:
            return None
        return [VectorSum(op.result, op.kind, op.access, op.value, width=width, at=op.at)]

    return rewrite(region, rule) if widths else region


def lower_atomic(ctx: Context, op: ops.Atomic, is_used: bool) -> None:
    layout, b = ctx.layouts[op.result], ctx.b
    tile = ctx.fitting(op.value, layout)
    if isinstance(op, VectorSum):
        _in_runs(ctx, op, tile)
        return
    if is_used or not (bins := _bins(ctx, op)):
        found = _one_by_one(ctx, op, tile)
        has_copies = ctx.threads.is_first_copy(layout) != TRUE
        ctx[op.result] = ctx.exchange(found, layout) if is_used and has_copies else found
        return
    is_short = ctx.indices.test(at_most(op.access.array.shape[0], bins))
    with b.when(is_short), ctx.scope():
        _tallied(ctx, op, tile, bins)
    with b.when(b.compute(prim.NOT, is_short)), ctx.scope():
        _one_by_one(ctx, op, tile)


def _in_runs(ctx: Context, op: VectorSum, tile: Tile) -> None:
    layout = ctx.layouts[op.result]
    first = ctx.threads.is_first_copy(layout)
    for run, address, flag in Run(ctx, op.access, layout).runs(op.width):
        values, when = tuple(map(tile.at, run)), predicate(ctx.b.every(first, flag))
        single = lanes.Atomic(Register(op.result.dtype), op.kind, address, values[0], None, when)
        ctx.b.add(lanes.AtomicRun(address, values, when) if len(values) > 1 else single)


def _one_by_one(ctx: Context, op: ops.Atomic, tile: Tile) -> Tile:
    layout, shape, dtype = ctx.layouts[op.result], sizes(op.access.shape), op.result.dtype
    first = ctx.threads.is_first_copy(layout)
    expected = op.expected and ctx.fitting(op.expected, layout)
    old: dict[Point, Operand] = dict.fromkeys(layout.registers(shape), Immediate(dtype, 0))
    for (point,), address, flag in Run(ctx, op.access, layout).runs(1):
        old[point] = result = Register(dtype)
        when, wanted = predicate(ctx.b.every(first, flag)), expected.at(point) if expected else None
        ctx.b.add(lanes.Atomic(result, op.kind, address, tile.at(point), wanted, when))
    return Tile(layout, shape, old)


def may_tally(op: ops.Atomic) -> bool:
    is_scattered = [isinstance(subscript, Value) for subscript in op.access.index] == [True]
    return op.kind is ops.AtomicKind.ADD and is_scattered and op.result.dtype.itemsize >= 4


def _bins(ctx: Context, op: ops.Atomic) -> int:
    """The longest array for which a tally pays, or 0."""
    bins = min(math.prod(sizes(op.access.shape)) // _UPDATES, _MOST_BINS)
    fits = bins * op.result.dtype.itemsize <= ctx.memory.spare
    return bins if may_tally(op) and bins >= _FEWEST_BINS and fits else 0


def _tallied(ctx: Context, op: ops.Atomic, tile: Tile, bins: int) -> None:
    b, layout, dtype = ctx.b, ctx.layouts[op.result], op.result.dtype
    (index,), array = op.access.index, op.access.array
    assert isinstance(index, Value)
    places = ctx.fitting(index, layout)
    spread = coalesced((bins,), 0, 1, ctx.threads.count, ctx.threads.warp_size)
    tally = Strided(ctx.memory.borrow(bins * dtype.itemsize), dtype, (bins,), 0)
    # Adding 0.0 would change an element that holds -0.0.
    nothing = Immediate(dtype, -0.0 if dtype.is_float else 0)
    ctx.publish([(tally, Tile(spread, (bins,), dict.fromkeys(spread.registers((bins,)), nothing)))])

    first = ctx.threads.is_first_copy(layout)
    for (point,), _, flag in Run(ctx, op.access, layout).runs(1):
        address = tally.address(b, [b.cast(places.at(point), i32)], (0,))
        when = predicate(b.every(first, flag))
        b.add(lanes.Atomic(Register(dtype), op.kind, address, tile.at(point), None, when))
    ctx.threads.barrier()

    def bits(value: Operand) -> Operand:
        return b.compute(prim.BITCAST, value, dtype=unsigned_like(dtype))

    totals, first = tally.load(ctx.elements(spread, (bins,))), ctx.threads.is_first_copy(spread)
    whole = PaddedAccess(array, (as_expr(bins),), (Coord(0),), ())
    for (point,), address, flag in Run(ctx, whole, spread).runs(1):
        # Only bins that this program has updated may be touched, and none is past the array's end.
        is_changed = b.compute(prim.NE, bits(totals[point]), bits(nothing))
        when = b.every(first, flag, is_changed)
        b.add(lanes.Atomic(Register(dtype), op.kind, address, totals[point], None, when))
