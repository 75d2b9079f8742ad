"""Products by `mma.sync`, which each warp runs alone, on operands in its registers."""

from __future__ import annotations

from tiledsl.codegen.gpu.builder import integer
from tiledsl.codegen.gpu.context import Context, Packed, Tile
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.layouts import product_layouts
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import Issue, sizes
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.ir.dtypes import i32, u32
from tiledsl.ir.layout import Point

_SIDE = 8
"""`ldmatrix` loads four matrices of this many rows, each of 16 bytes."""


def issue(ctx: Context, op: Issue) -> None:
    b, unit, (layout, _) = ctx.b, op.unit, product_layouts(op, ctx.threads.count)
    assert unit.acc_fragment and unit.a_fragment
    acc, held = ctx.tile(op.acc, layout), ctx[op.a]
    sums = dict(acc.registers)
    row, column = ctx.threads.position(layout, 2, of_lanes=False)
    tops, lefts = (
        [p for p in layout.offsets(axis, acc.shape[axis]) if p % 16 == 0] for axis in range(2)
    )
    a_points = unit.a_fragment.points()[:: 32 // op.a.dtype.bits]

    for k in range(0, sizes(op.a.shape)[0 if op.transposed[0] else 1], unit.k):
        if isinstance(held, Packed):
            bands = [tuple(held.registers[top + y, k + x] for y, x in a_points) for top in tops]
        else:
            bands = [_load(ctx, op, 0, row, (top, k)) for top in tops]
        for left in lefts:
            right = _load(ctx, op, 1, column, (left, k))
            for top, a in zip(tops, bands, strict=True):
                for half in range(2):
                    points = [
                        (top + y, left + half * _SIDE + x) for y, x in unit.acc_fragment.points()
                    ]
                    made = tuple(Register(unit.acc) for _ in points)
                    before = tuple(sums[point] for point in points)
                    b.add(
                        nv.Mma(
                            made, a, right[2 * half : 2 * half + 2], before, op.a.dtype, op.b.dtype
                        )
                    )
                    sums.update(zip(points, made, strict=True))
    ctx[op.result] = Tile(layout, acc.shape, sums)


def _load(ctx: Context, op: Issue, side: int, start: Operand, offset: Point) -> tuple[Operand, ...]:
    """One step of k for 16 of a factor's rows or columns, in two halves of each.

    They come in the order of an instruction's operands, which must be neighbouring registers.
    """
    b, shared = ctx.b, ctx[(op.a, op.b)[side]]
    assert isinstance(shared, Swizzled)
    summed = op.summed_axis(side)
    matrix, line = b.divide(ctx.threads.lane, _SIDE)
    later, outer = b.divide(matrix, 2)[:: -1 if side else 1]
    position: list[Operand] = [integer(0, i32)] * 2
    position[summed] = b.times(later, op.unit.k // 2)
    position[1 - summed] = b.plus(start, b.times(outer, _SIDE))
    position[1 - shared.contiguous] = b.plus(position[1 - shared.contiguous], line)
    made = tuple(Register(u32) for _ in range(4))
    address = shared.address(b, position, offset if summed else offset[::-1])
    b.add(nv.LoadMatrix(made, address, transposed=shared.contiguous != summed))
    return made
