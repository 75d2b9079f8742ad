"""Products on Hopper's warpgroup matrix unit."""

from __future__ import annotations

from tiledsl.codegen.gpu.builder import FALSE, TRUE, integer
from tiledsl.codegen.gpu.context import Context, Packed, Tile
from tiledsl.codegen.gpu.lanes import Address, Immediate, Operand, Register, Space
from tiledsl.codegen.gpu.layouts import product_layouts
from tiledsl.codegen.gpu.shared import SWIZZLE_ROWS, VECTOR_BYTES, Swizzled
from tiledsl.codegen.gpu.staged import Await, Issue
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia import metadata
from tiledsl.ir.dtypes import i32
from tiledsl.ir.layout import Point

_ATOM_COLUMNS = 8
_SPARE_REGISTERS = 32


def issue(ctx: Context, op: Issue, registers: int) -> None:
    """ptxas wants each instruction to fit the `registers` that a thread is launched with."""
    b, unit, (layout, _) = ctx.b, op.unit, product_layouts(op, ctx.threads.count)
    assert unit.acc_fragment and unit.a_fragment
    acc = ctx.tile(op.acc, layout)
    is_zero = all(isinstance(x, Immediate) and not x.number for x in acc.registers.values())
    sums = {
        point: x if op.in_place and isinstance(x, Register) else Register(x.dtype, variable=True)
        for point, x in acc.registers.items()
    }
    if not is_zero:
        b.assign(list(sums.values()), list(acc.registers.values()))

    # Each warpgroup's own corner: a warp's, less its place in the group.
    warp_row, column = ctx.threads.position(layout, 2, of_lanes=False)
    row = b.times(b.divide(warp_row, unit.m)[0], unit.m)
    tops = [top for top in layout.offsets(0, acc.shape[0]) if top % unit.m == 0]
    width = len(layout.offsets(1, acc.shape[1])) * _ATOM_COLUMNS // 2
    fitting = (n for n in unit.ns if n <= max(2 * (registers - _SPARE_REGISTERS), 64))
    step = max(n for n in fitting if n == width or (n < width and n.bit_count() == 1 and n >= 64))
    a_points = unit.a_fragment.points()[:: 32 // op.a.dtype.bits]

    products, places = [], metadata.reader(ctx, op, warp_row)
    for k in range(0, op.depth, unit.k):
        kept = k // 2 if unit.sparse else k
        for top in tops:
            held = ctx[op.a]
            a: nv.SharedMatrix | tuple[Operand, ...]
            if isinstance(held, Packed):
                a = tuple(held.registers[top + y, kept + x] for y, x in a_points)
            else:
                a = _descriptor(ctx, op, 0, row, (top, kept))
            for left in range(0, width, step):
                atoms = range(left, min(left + step, width), _ATOM_COLUMNS)
                made = tuple(
                    sums[top + y, n + x] for n in atoms for y, x in unit.acc_fragment.points()
                )
                accumulate = FALSE if is_zero and k == 0 else TRUE
                products.append(
                    nv.Wgmma(
                        made,
                        a,
                        _descriptor(ctx, op, 1, column, (left, k)),
                        op.a.dtype,
                        op.b.dtype,
                        accumulate,
                        places(top, k),
                    )
                )
    b.add(nv.WgmmaFence(() if is_zero else tuple(sums.values())))
    for product in products:
        b.add(product)
    b.add(nv.WgmmaCommit())
    ctx[op.result] = Tile(layout, acc.shape, sums)


def _descriptor(
    ctx: Context, op: Issue, side: int, start: Operand, offset: Point
) -> nv.SharedMatrix:
    """A factor from `start + offset[0]` along m or n, and from `offset[1]` along k."""
    shared = ctx[(op.a, op.b)[side]]
    assert isinstance(shared, Swizzled)
    summed = op.summed_axis(side)
    order = slice(None, None, 1 if summed else -1)
    position = [start, integer(0, i32)][order]
    base = ctx.b.plus(shared.base, shared.unswizzled(ctx.b, position))
    transposed = shared.contiguous != summed
    return nv.SharedMatrix(
        Address(Space.SHARED, base, shared.offset(offset[order])),
        leading_offset=shared.panel_bytes if transposed else VECTOR_BYTES,
        stride_offset=SWIZZLE_ROWS * shared.width,
        swizzle=shared.width,
        transposed=transposed,
    )


def wait(ctx: Context, op: Await) -> None:
    tiles = [ctx.tile(value) for value in op.values]
    flying = (x for tile in tiles for x in tile.registers.values() if isinstance(x, Register))
    ctx.b.add(nv.WgmmaWait(tuple(flying), op.pending, op.stays))
    for result, tile in zip(op.results, tiles, strict=True):
        ctx[result] = tile
