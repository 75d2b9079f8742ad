"""Products by MFMA and WMMA, which each wave runs alone, on operands in its registers.

Two freedoms save most movement of data. The instruction is given `b.T @ a.T`, so that each lane
holds runs along a row of the result: those store as vectors, and are the next product's left
factor as they stand. And a sum takes its terms in any order, so lanes may share out k in any way
that is the same for both factors. A sparse instruction has only the second, since its sparse factor
must stay on the left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from tiledsl.capability import Family, MatrixUnit
from tiledsl.codegen.amd.instructions import MatrixProduct
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.context import Context, Packed, Tile
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.layouts import product_layouts
from tiledsl.codegen.gpu.shared import VECTOR_BYTES, Swizzled
from tiledsl.codegen.gpu.staged import Issue
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, u32
from tiledsl.ir.layout import Digit, Fragment, Layout, count
from tiledsl.ir.ops import Precision
from tiledsl.ir.sparsity import FIRST_TWO, WORD_ELEMENTS
from tiledsl.ir.types import Value

Words = Callable[[int, int], Operand]
"""The register that starts at this offset of a factor's lines, and of k."""
Step = Callable[[int, int], MatrixProduct]
"""The instruction for one step of k, at this offset of the rows and columns, short of its sums."""


def _transposed(fragment: Fragment) -> Fragment:
    elements = (replace(d, axis=1 - d.axis) for d in fragment.elements if d.axis is not None)
    return Fragment(fragment.threads.moved([1, 0]), tuple(elements))


def turned(unit: MatrixUnit) -> MatrixUnit | None:
    """The unit with the layouts in which it is used, if it is sparse or treats its sides alike."""
    a, b, acc = unit.a_fragment, unit.b_fragment, unit.acc_fragment
    if unit.family not in (Family.MFMA, Family.WMMA) or unit.a.bits < 8:
        return None
    if not (a and b and acc) or unit.ns != (unit.m,):
        return None
    if unit.sparse:
        return unit if unit.a.bits == 16 else None
    if a != _transposed(b):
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
    assert unit.acc_fragment
    acc, corner = ctx.tile(op.acc, layout), ctx.threads.position(layout, 2, of_lanes=False)
    sums = dict(acc.registers)
    tops, fronts = (
        [p for p in layout.offsets(axis, acc.shape[axis]) if p % unit.m == 0] for axis in range(2)
    )
    for step in (_sparse_steps if unit.sparse else _dense_steps)(ctx, op, *corner):
        for front in fronts:
            for top in tops:
                points = [(top + y, front + x) for y, x in unit.acc_fragment.points()]
                made = tuple(Register(unit.acc) for _ in points)
                before = tuple(sums[point] for point in points)
                ctx.b.add(replace(step(top, front), results=made, c=before))
                sums.update(zip(points, made, strict=True))
    ctx[op.result] = Tile(layout, acc.shape, sums)


def _dense_steps(ctx: Context, op: Issue, row: Operand, column: Operand) -> Iterator[Step]:
    unit, held, family = op.unit, ctx[op.a], op.unit.family
    assert family and unit.a_fragment
    wave, each = unit.a_fragment.threads, count(unit.a_fragment.elements)
    left: Words
    if isinstance(held, Packed):
        packed = held.registers
        left = lambda line, k: packed[line, k]  # noqa: E731
    else:
        wave = _in_vectors(wave, max(each, VECTOR_BYTES // op.a.dtype.itemsize), op.depth)
        left = _reader(ctx, op.a, op.summed_axis(0), wave, row)
    right, terms = _reader(ctx, op.b, op.summed_axis(1), wave, column), wave.offsets(1, op.depth)

    def step(starts: list[int], top: int, front: int) -> MatrixProduct:
        a, b = tuple(right(front, k) for k in starts), tuple(left(top, k) for k in starts)
        tf32 = unit.precision is Precision.TF32
        return MatrixProduct((), a, b, (), family, unit.m, unit.k, op.b.dtype, op.a.dtype, tf32)

    for first in range(0, len(terms), each):
        yield partial(step, terms[first : first + each : _per_word(op.a.dtype)])


def _sparse_steps(ctx: Context, op: Issue, row: Operand, column: Operand) -> Iterator[Step]:
    """Each lane takes the elements of whole words of places."""
    b, unit, family = ctx.b, op.unit, op.unit.family
    assert family and unit.a_fragment and op.places
    wave, each = unit.a_fragment.threads, 2 * count(unit.a_fragment.elements)
    dense = _in_runs(wave, WORD_ELEMENTS)
    left = _reader(ctx, op.a, op.summed_axis(0), _in_runs(wave, WORD_ELEMENTS // 2), row)
    right = _reader(ctx, op.b, op.summed_axis(1), dense, column)
    shared, (line, own) = ctx[op.places], ctx.threads.position(_in_runs(wave, 1), 2)
    assert isinstance(shared, Swizzled)

    @cache
    def places(top: int, word: int) -> Operand:
        made = Register(shared.dtype)
        b.add(lanes.Load((made,), shared.address(b, [b.plus(row, line), own], (top, word))))
        return b.compute(prim.XOR, b.cast(made, u32), FIRST_TWO * 0x1111)

    def step(first: int, top: int, front: int) -> MatrixProduct:
        kept = tuple(left(top, k) for k in range(first // 2, (first + each) // 2, 2))
        terms = tuple(right(front, k) for k in range(first, first + each, 2))
        word, bit = divmod(first, WORD_ELEMENTS)
        return MatrixProduct(
            (), kept, terms, (), family, unit.m, unit.k, op.a.dtype, op.b.dtype,
            places=b.compute(prim.SHR, places(top, word), bit),
        )  # fmt: skip

    return (partial(step, first) for first in dense.offsets(1, op.depth)[::each])


def _per_word(dtype: DType) -> int:
    return max(4 // dtype.itemsize, 1)


def _in_vectors(wave: Layout, run: int, depth: int) -> Layout:
    """Each lane takes `run` neighbours along k, if `depth` has room for that."""
    return wave if depth % (run * count(wave.along(1))) else _in_runs(wave, run)


def _in_runs(wave: Layout, run: int) -> Layout:
    return Layout(tuple(replace(d, stride=run) if d.axis == 1 else d for d in wave.digits))


def _reader(ctx: Context, factor: Value, summed: int, wave: Layout, first_line: Operand) -> Words:
    """Loads each vector of a factor from shared memory, when it is first needed."""
    b, shared = ctx.b, ctx[factor]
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
