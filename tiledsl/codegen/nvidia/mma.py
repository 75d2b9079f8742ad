"""Products by `mma.sync`, which each warp runs alone, on operands in its registers."""

from __future__ import annotations

import itertools

from tiledsl.codegen.gpu.builder import integer
from tiledsl.codegen.gpu.context import Context, Packed, Tile
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.layouts import product_layouts
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import Issue
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia import metadata
from tiledsl.ir.dtypes import i32, u32
from tiledsl.ir.layout import Point

_SIDE = 8
"""`ldmatrix` loads four matrices of this many rows, each of 16 bytes."""
_DEPTH_BYTES = 32

Operands = tuple[Operand, ...]


def issue(ctx: Context, op: Issue) -> None:
    unit, (layout, _) = op.unit, product_layouts(op, ctx.threads.count)
    acc, held = ctx.tile(op.acc, layout), ctx[op.a]
    sums = dict(acc.registers)
    row, column = ctx.threads.position(layout, 2, of_lanes=False)
    tops, lefts = (
        [p for p in layout.offsets(axis, acc.shape[axis]) if p % 16 == 0] for axis in range(2)
    )
    places, step = metadata.reader(ctx, op, row), _depth(op)
    shrunk = 2 if unit.sparse else 1

    def band(top: int, k: int) -> tuple[Operand, ...]:
        if isinstance(held, Packed):
            return tuple(held.registers[top + y, k + x] for x in (0, step // 2) for y in (0, _SIDE))
        return _load(ctx, op, 0, row, (top, k))

    for k in range(0, op.depth, step * shrunk):
        bands = [band(top, k // shrunk) for top in tops]
        for left in lefts:
            rights = [_load(ctx, op, 1, column, (left, k + i * step)) for i in range(shrunk)]
            for top, a in zip(tops, bands, strict=True):
                for half in range(2):
                    points = [
                        (top + y, left + half * _SIDE + x) for y in (0, _SIDE) for x in (0, 1)
                    ]
                    right = tuple(x for each in rights for x in each[2 * half : 2 * half + 2])
                    before = tuple(sums[point] for point in points)
                    made = _multiply(ctx, op, a, right, before, places(top, k))
                    sums.update(zip(points, made, strict=True))
    ctx[op.result] = Tile(layout, acc.shape, sums)


def _depth(op: Issue) -> int:
    return _DEPTH_BYTES // op.a.dtype.itemsize


def _multiply(
    ctx: Context, op: Issue, a: Operands, b: Operands, c: Operands, places: nv.Metadata | None
) -> Operands:
    """The sums for 16 rows, 8 columns and one step of k. Turing takes them in smaller pieces."""
    assert op.unit.acc_fragment
    octets, halves = len(op.unit.acc_fragment.points()) // 2, 1 + (op.unit.k < _depth(op))
    sums = list(c)
    for half, first in itertools.product(range(halves), range(0, 2, octets)):
        left = a if halves == 1 else a[2 * half + first :][:octets]
        right = b if halves == 1 else b[half : half + 1]
        rows = slice(2 * first, 2 * (first + octets))
        made = tuple(Register(op.unit.acc) for _ in sums[rows])
        ctx.b.add(nv.Mma(made, left, right, tuple(sums[rows]), op.a.dtype, op.b.dtype, places))
        sums[rows] = made
    return tuple(sums)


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
    position[summed] = b.times(later, _depth(op) // 2)
    position[1 - summed] = b.plus(start, b.times(outer, _SIDE))
    position[1 - shared.contiguous] = b.plus(position[1 - shared.contiguous], line)
    made = tuple(Register(u32) for _ in range(4))
    address = shared.address(b, position, offset if summed else offset[::-1])
    b.add(nv.LoadMatrix(made, address, transposed=shared.contiguous != summed))
    return made
