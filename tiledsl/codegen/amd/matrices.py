"""Products by MFMA and WMMA, which each wave runs alone, on operands in its registers.

Two freedoms save most movement of data. The instruction is given `b.T @ a.T`, so that each lane
holds runs along a row of the result: those store as vectors, and are the next product's left
factor as they stand. And a sum takes its terms in any order, so lanes may share out k in any way
that is the same for both factors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from tiledsl.capability import Family, MatrixUnit
from tiledsl.codegen.amd.instructions import MatrixProduct
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.context import Context, Packed, Tile
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.layouts import product_layouts
from tiledsl.codegen.gpu.shared import VECTOR_BYTES, Swizzled
from tiledsl.codegen.gpu.staged import Issue, sizes
from tiledsl.ir.dtypes import DType, u32
from tiledsl.ir.layout import Digit, Fragment, Layout, count
from tiledsl.ir.ops import Precision

Words = Callable[[int, int], Operand]
"""The register that starts at this offset of a factor's lines, and of k."""


def _transposed(fragment: Fragment) -> Fragment:
    elements = (replace(d, axis=1 - d.axis) for d in fragment.elements if d.axis is not None)
    return Fragment(fragment.threads.moved([1, 0]), tuple(elements))


def turned(unit: MatrixUnit) -> MatrixUnit | None:
    """The unit with the layouts in which it is used, if it is dense and treats its sides alike."""
    a, b, acc = unit.a_fragment, unit.b_fragment, unit.acc_fragment
    if unit.family not in (Family.MFMA, Family.WMMA) or unit.sparse or unit.a.bits < 8:
        return None
    if not (a and b and acc) or unit.ns != (unit.m,) or a != _transposed(b):
        return None
    acc = _transposed(acc)
    match acc.threads.along(1):
        case [Digit(size, _, run)] if (
            count(a.threads.along(1)) == size and unit.k % (size * run) == 0
        ):
            a = Fragment(
                acc.threads, (Digit(run, 1, 1), Digit(unit.k // (size * run), 1, size * run))
            )
    return replace(unit, a_fragment=a, b_fragment=_transposed(a), acc_fragment=acc)


def issue(ctx: Context, op: Issue) -> None:
    unit, (layout, _) = op.unit, product_layouts(op, ctx.threads.count)
    assert unit.family and unit.acc_fragment and unit.a_fragment
    acc, held = ctx.tile(op.acc, layout), ctx[op.a]
    depth, each = sizes(op.a.shape)[op.summed_axis(0)], count(unit.a_fragment.elements)
    wave = unit.a_fragment.threads
    row, column = ctx.threads.position(layout, 2, of_lanes=False)
    left: Words
    if isinstance(held, Packed):
        packed = held.registers
        left = lambda line, k: packed[line, k]  # noqa: E731
    else:
        wave = _in_vectors(wave, max(each, VECTOR_BYTES // op.a.dtype.itemsize), depth)
        left = _reader(ctx, op, 0, wave, row)
    right = _reader(ctx, op, 1, wave, column)

    sums, terms = dict(acc.registers), wave.offsets(1, depth)
    tops, fronts = (
        [p for p in layout.offsets(axis, acc.shape[axis]) if p % unit.m == 0] for axis in range(2)
    )
    for step in range(0, len(terms), each):
        starts = terms[step : step + each : _per_word(op.a.dtype)]
        for front in fronts:
            for top in tops:
                points = [(top + y, front + x) for y, x in unit.acc_fragment.points()]
                made = tuple(Register(unit.acc) for _ in points)
                ctx.b.add(
                    MatrixProduct(
                        made,
                        tuple(right(front, k) for k in starts),
                        tuple(left(top, k) for k in starts),
                        tuple(sums[point] for point in points),
                        unit.family, unit.m, unit.k, op.b.dtype, op.a.dtype,
                        unit.precision is Precision.TF32,
                    )
                )  # fmt: skip
                sums.update(zip(points, made, strict=True))
    ctx[op.result] = Tile(layout, acc.shape, sums)


def _per_word(dtype: DType) -> int:
    return max(4 // dtype.itemsize, 1)


def _in_vectors(wave: Layout, run: int, depth: int) -> Layout:
    """Each lane takes `run` neighbours along k, if `depth` has room for that."""
    if depth % (run * count(wave.along(1))):
        return wave
    return Layout(tuple(replace(d, stride=run) if d.axis == 1 else d for d in wave.digits))


def _reader(ctx: Context, op: Issue, side: int, wave: Layout, first_line: Operand) -> Words:
    """Loads each vector of a factor from shared memory, when it is first needed."""
    b, shared, summed = ctx.b, ctx[(op.a, op.b)[side]], op.summed_axis(side)
    assert isinstance(shared, Swizzled) and shared.contiguous == summed
    order = 1 if summed else -1
    line, term = ctx.threads.position(wave, 2)
    position = [b.plus(first_line, line), term][::order]
    width, together = min(wave.run(1, shared.shape[summed]), shared.vector), _per_word(shared.dtype)

    @cache
    def vector(line: int, k: int) -> Sequence[Operand]:
        dtype = u32 if together > 1 else shared.dtype
        made = tuple(Register(dtype) for _ in range(width // together))
        b.add(lanes.Load(made, shared.address(b, position, (line, k)[::order])))
        return made

    return lambda line, k: vector(line, k - k % width)[k % width // together]
