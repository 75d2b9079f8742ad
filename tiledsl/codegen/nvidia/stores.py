"""Stores of accumulators by way of shared memory and the bulk copy engine."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.accesses import beyond_edges, contiguous_axis
from tiledsl.codegen.gpu.builder import TRUE
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.codegen.gpu.masks import everywhere
from tiledsl.codegen.gpu.memory import store
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import PaddedAccess, sizes
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia.tma import Box, CopyEngine, coordinates
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.conditions import all_of, at_most
from tiledsl.ir.expr import Coord, Sym, as_expr
from tiledsl.ir.layout import Digit, Layout, Point
from tiledsl.ir.traversal import substitute

WARP_ROWS = 16
"""The rows of an accumulator that one warp holds together."""
STORE_BYTES = WARP_ROWS * 128
"""What a warp hands to the engine at a time."""
_ACCUMULATOR_LANES = [Digit(4, 1, 2), Digit(8, 0, 1)]
_FIRST_ROW = Sym("store#row")


def bulk_store(ctx: Context, engine: CopyEngine, op: ops.Store, buffers: int) -> bool:
    """Stores an accumulator, if it can. Each warp has its own buffers, and waits for no other."""
    written, layout, bounds = op.access, ctx.layouts[op], ctx.indices.bounds
    assert isinstance(written, PaddedAccess)
    access = written
    if len(access.shape) != 2 or op.value.shape != access.shape:
        return False
    # From here on, rows are those of the unit's result, of which each warp holds 16.
    if is_turned := ctx.threads.split(layout)[0] != _ACCUMULATOR_LANES:
        access = substitute(access, {Coord(0): Coord(1), Coord(1): Coord(0)})
        access, layout = replace(access, shape=access.shape[::-1]), layout.moved([1, 0])
    along = 0 if contiguous_axis(access, ctx.facts) == 0 else 1
    box, itemsize = engine.box_or_refusal(access, along, bounds), access.array.dtype.itemsize
    of_lane, of_warp = ctx.threads.split(layout)

    def refuse(reason: str) -> bool:
        ctx.journal.current.refusal = reason
        return False

    if of_lane != _ACCUMULATOR_LANES:
        return False
    if isinstance(box, str):
        return refuse(box)
    if itemsize not in (2, 4):
        return refuse("its elements do not have 2 or 4 bytes")
    if not buffers:
        return refuse("no shared memory is set aside for it")
    rows, columns = sizes(access.shape)
    whole = all(d.axis is None or d.stride % (WARP_ROWS, 64)[d.axis] == 0 for d in of_warp)
    whole = whole and all(
        size % (d.size * d.stride) == 0
        for d in of_warp
        for a, size in enumerate((rows, columns))
        if a == d.axis
    )
    # The engine writes whole units of 16 bytes, even at the end of a row.
    ends_evenly = bounds.divisor(access.array.shape[box.axes[0]]) * itemsize % ALIGNMENT == 0
    # It clips at the far edges of the array, but faults on a corner before the near ones.
    starts = [at_most(0, corner) for corner in box.corner if bounds.lower(corner) < 0]
    # A tile may end within the array, so each warp sees whether its own rows all exist.
    tops = [top for top in layout.offsets(0, rows) if top % WARP_ROWS == 0]
    height = tops[-1] + WARP_ROWS
    own_rows = bounds.within(_FIRST_ROW, 0, max(rows - height, 0), WARP_ROWS)
    tests = [
        everywhere(
            c.substitute({Coord(0): Coord(0) + _FIRST_ROW}),
            (as_expr(height), access.shape[1]),
            own_rows,
        )
        for c in beyond_edges(access, (*access.when, *access.exists), bounds)
    ]
    if not ends_evenly:
        return refuse(
            f"the rows of {access.array.name} are not multiples of {ALIGNMENT} bytes long"
        )
    if not (whole and all(tests)) or rows % WARP_ROWS or columns % 16:
        return refuse("the tile does not fall into whole pieces for each warp")

    b = ctx.b
    tile = given = ctx.tile(op.value, ctx.layouts[op])
    if is_turned:
        tile = Tile(layout, (rows, columns), {p[::-1]: x for p, x in given.registers.items()})
    first_row, _ = ctx.threads.position(layout, 2, of_lanes=False)
    indices = ctx.indices.binding({_FIRST_ROW: first_row}, own_rows)
    interior = indices.test(all_of(*filter(None, tests), *starts))
    with b.when(interior), ctx.scope():
        _through_buffers(ctx, engine, access, box, tile, along, buffers)
    if interior != TRUE:
        with b.when(b.compute(prim.NOT, interior)), ctx.scope():
            store(ctx, written, given)
    return True


def _through_buffers(
    ctx: Context,
    engine: CopyEngine,
    access: PaddedAccess,
    box: Box,
    tile: Tile,
    along: int,
    buffers: int,
) -> None:
    """`along` is the axis of the tile that is contiguous in memory."""
    b, threads, layout, dtype = ctx.b, ctx.threads, tile.layout, access.array.dtype
    start = ctx.memory.place(
        engine.__class__, threads.count // threads.warp_size * buffers * STORE_BYTES
    )
    base = b.plus(b.times(threads.warp, buffers * STORE_BYTES), start)
    held_columns = min(
        [tile.shape[1], *(d.stride for d in threads.split(layout)[1] if d.axis == 1)]
    )
    columns = Swizzled(base, dtype, (WARP_ROWS, held_columns), 1).columns
    first = Swizzled(base, dtype, (WARP_ROWS, columns), along)
    tensor_map, corner = engine.tensor_map(access, box, first, first.rows), coordinates(ctx, box)
    row, column = threads.position(layout, 2, of_lanes=False)
    is_leader = b.every(b.compute(prim.EQ, threads.lane, 0), threads.is_first_copy(layout))

    pieces = [p for p in tile.registers if p[0] % WARP_ROWS == 0 and p[1] % columns == 0]
    for number, (top, left) in enumerate(pieces):
        shared = replace(first, base=b.plus(base, number % buffers * STORE_BYTES))
        if number == 0 or number >= buffers:
            b.add(nv.TmaStoreWait(buffers - 1 if number else 0))
            b.add(lanes.WarpBarrier())
        piece: dict[Point, Operand] = {
            (y, x): tile.registers[top + y, left + x]
            for y, x in Layout(tuple(_ACCUMULATOR_LANES)).registers(shared.shape)
        }
        _write_fragments(ctx, shared, piece)
        b.add(nv.FenceAsyncProxy())
        b.add(lanes.WarpBarrier())
        with b.when(is_leader):
            within = b.plus(row, top), b.plus(column, left)
            at = b.plus(corner[0], within[along]), b.plus(corner[1], within[1 - along])
            b.add(
                nv.TmaStore(
                    lanes.Address(lanes.Space.SHARED, shared.base), tensor_map, (*at, *corner[2:])
                )
            )
            b.add(nv.TmaStoreCommit())


def _write_fragments(ctx: Context, shared: Swizzled, registers: dict[Point, Operand]) -> None:
    """Writes 16 rows of an accumulator, which one warp holds."""
    b, lane, is_turned = ctx.b, ctx.threads.lane, shared.contiguous == 0
    if shared.dtype.bits != 16:
        (row, pair), run = b.divide(lane, 4), 1 if is_turned else 2
        for y, x in (point for point in registers if point[1] % run == 0):
            address = shared.address(b, (row, b.times(pair, 2)), (y, x))
            b.add(lanes.Store(address, tuple(registers[y, x + i] for i in range(run))))
        return
    # Each lane gives the address of one line of one of the four 8 by 8 matrices.
    matrix, line = b.divide(lane, 8)
    position = [b.times(half, 8) for half in b.divide(matrix, 2)[::-1]]
    position[is_turned] = b.plus(position[is_turned], line)
    for left in range(0, shared.shape[1], 16):
        corners = ((y, left + x) for x in (0, 8) for y in (0, 8))
        pairs = tuple(b.pack([registers[y, x], registers[y, x + 1]]) for y, x in corners)
        b.add(nv.StoreMatrix(shared.address(b, position, (0, left)), pairs, is_turned))
