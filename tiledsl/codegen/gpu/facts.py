"""The few facts about a call that GPU code is specialized on."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from tiledsl.codegen.backend import ALIGNMENT, Placement, Problem, outermost_grids
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.conditions import Condition, any_of, at_most, equal, less
from tiledsl.ir.expr import ONE, Apply, Expr, Operator, Sym, maximum, minimum
from tiledsl.ir.primitives import CAST, DIV, MUL, SQRT
from tiledsl.ir.traversal import results, walk
from tiledsl.ir.types import Array, Value, row_major
from tiledsl.schedule.sizes import SHORT, SizeClass, capacity_for, extents_of, shaping_symbols

SMALL = 1 << 30
"""Below this, sizes and offsets leave room for a tile's overhang in 32 bits."""
_MATRIX_STEP, _MATRIX_LIMIT = 16, 256
WORD_BYTES = 4
"""A register, and the least that an asynchronous copy moves."""
_LARGE_BYTES = 1 << 20
"""Only an array this large is worth more variants of the code, for its length and alignment."""
_SCALINGS = CAST, MUL, DIV, SQRT


@frozen()
class Storage:
    unit_axis: int | None
    """The axis whose elements are adjacent."""
    alignment: int
    """Every row along `unit_axis` starts at a multiple of so many bytes, up to `ALIGNMENT`."""
    forward: bool
    """It has elements, and no stride is zero or negative."""
    compact: bool
    """Every offset into it is below `SMALL`."""

    @property
    def aligned(self) -> bool:
        return self.alignment == ALIGNMENT


@frozen()
class Facts:
    arrays: dict[str, Storage]
    sizes: dict[Sym, SizeClass]
    extents: dict[Expr, int]
    """The capacity of each extent that several sizes make up."""
    positive: tuple[int, ...]
    """The places, among `host_scalars`, of those that lie well inside the positive `f32`s."""
    small: bool
    """Every dim is below `SMALL`."""
    few_programs: bool
    """So is the number of programs in each grid, whatever the block sizes."""

    @staticmethod
    def of(kernel: ops.Kernel, problem: Problem) -> Facts:
        if problem.general:
            return _weakest(kernel, problem)
        scratch = _scratch(kernel)
        placements = {array.name: _scratch_placement(array, problem) for array in scratch}
        placements |= {array.name: problem.arrays[array.name] for array in kernel.arrays}
        small = all(problem.sizes[dim] < SMALL for dim in kernel.dims)
        sizes = {dim: SizeClass(0, SMALL if small else ops.DIM_LIMIT) for dim in kernel.dims}

        known = [e for e in extents_of(kernel) if e.symbols and e.symbols <= problem.sizes.keys()]
        shaping = shaping_symbols(kernel)
        multiplied = {
            e
            for op in walk(kernel.body)
            if isinstance(op, UnitDot)
            for e in (*op.a.shape, *op.b.shape)
        }

        shapes = [value.shape for op in walk(kernel.body) for value in results(op)]
        in_one_tile = max((sum(bool(e.symbols & shaping) for e in s) for s in shapes), default=0)
        is_flat = all(sum(extent != ONE for extent in shape) <= 2 for shape in shapes)
        is_large = any(_is_large(array, placements[array.name]) for array in kernel.arrays)
        # The waste of coarse classes would multiply across a tile's axes.
        is_coarse = len(shaping) == in_one_tile == 1 and is_flat and not is_large

        def capacity(extent: Expr, size: int) -> int:
            size = max(size, 1)
            if extent in multiplied and size <= _MATRIX_LIMIT:
                return -(-size // _MATRIX_STEP) * _MATRIX_STEP
            return capacity_for(size, is_coarse)

        for symbol in sorted(shaping, key=str):
            size, serving = problem.sizes[symbol], partial(capacity, symbol)
            limit = serving(size)
            # What every row of a class has needs no mask.
            low = bisect_left(range(limit), limit, key=serving) if limit > SHORT else 0
            sizes[symbol] = (
                SizeClass(low, limit - 1) if 0 <= size < limit else SizeClass(size, size)
            )

        for dim in _divisors(kernel):
            if (size := problem.sizes[dim]).bit_count() == 1:
                sizes[dim] = SizeClass(size, size)

        # A constant extent of 1 broadcasts, and so is never padded to what a matrix unit takes.
        for extent in (e for e in known if e in multiplied and e.evaluate(problem.sizes) == 1):
            for symbol in (s for s in extent.symbols if sizes[s].low == sizes[s].high):
                sizes[symbol] = SizeClass(0, sizes[symbol].high + 1)

        arrays = {}
        for array in (*kernel.arrays, *scratch):
            arrays[array.name] = storage = _storage(array, placements[array.name])
            if storage.alignment > 1 and storage.unit_axis is not None:
                vector = storage.alignment // array.dtype.itemsize
                length = array.shape[storage.unit_axis]
                # For half of a dim to end with a whole vector, the dim must hold pairs of them.
                steps = (vector, 2 * vector) if isinstance(length, Apply) else (vector,)
                for symbol, step in itertools.product(length.symbols & sizes.keys(), steps):
                    if problem.sizes[symbol] % step == 0:
                        old = sizes[symbol]
                        sizes[symbol] = SizeClass(old.low, old.high, max(old.multiple, step))
        extents = {
            e: capacity(e, e.evaluate(problem.sizes)) for e in known if not isinstance(e, Sym)
        }
        few = all(_is_few(grid, problem) for grid in outermost_grids(kernel.body))
        return Facts(arrays, sizes, extents, _positive(kernel, problem), small, few)

    def vector(self, array: Array) -> int:
        """How many elements at the start of any row can move as one."""
        return max(self.arrays[array.name].alignment // array.dtype.itemsize, 1)

    @property
    def exact(self) -> dict[Sym, int]:
        return {symbol: size.low for symbol, size in self.sizes.items() if size.low == size.high}

    def bounds(self) -> Bounds:
        bounds = Bounds()
        for symbol, size in self.sizes.items():
            bounds = bounds.within(symbol, size.low, size.high, size.multiple)
        return bounds

    def conditions(self, kernel: ops.Kernel) -> Iterator[Condition]:
        """What sizes must meet for these to hold of row-major arrays. Exported code tests this,
        and then addresses and `positive`, so each fact needs its conditions here."""
        for symbol, known in self.sizes.items():
            yield from (at_most(known.low, symbol), at_most(symbol, known.high))
            yield equal(symbol % known.multiple, 0)
        yield from (at_most(extent, capacity) for extent, capacity in self.extents.items())
        yield from (less(dim, SMALL) for dim in kernel.dims if self.small)
        for grid in outermost_grids(kernel.body) if self.few_programs else ():
            yield _is_small(maximum(over.positions, 1) for over in grid.ranges)
        for array in (*kernel.arrays, *_scratch(kernel)):
            storage = self.arrays[array.name]
            for axis, stride in enumerate(row_major(array.shape, ONE)):
                size = array.shape[axis]
                if axis == storage.unit_axis and stride != ONE:
                    yield any_of(at_most(size, 1), equal(stride, 1))
                elif axis != storage.unit_axis and storage.alignment > 1:
                    rest = stride * array.dtype.itemsize % storage.alignment
                    yield any_of(at_most(size, 1), equal(rest, 0))
            yield from (less(0, size) for size in array.shape if storage.forward)
            if storage.compact:
                yield _is_small(array.shape)


def _is_small(factors: Iterable[Expr]) -> Condition:
    """Whether their product is below `SMALL`, in a form that cannot wrap."""
    total = ONE
    for factor in factors:
        total = minimum(total * minimum(factor, SMALL), SMALL)
    return less(total, SMALL)


def _scratch(kernel: ops.Kernel) -> list[Array]:
    return [op.array for op in walk(kernel.body) if isinstance(op, ops.Scratch)]


def _weakest(kernel: ops.Kernel, problem: Problem) -> Facts:
    arrays = {
        array.name: Storage(array.rank - 1 if array.rank else None, 1, False, False)
        for array in (*kernel.arrays, *_scratch(kernel))
    }
    sizes = {symbol: SizeClass(0, limit) for symbol, limit in problem.limits(kernel).items()}
    return Facts(arrays, sizes, {}, (), small=False, few_programs=False)


def host_scalars(kernel: ops.Kernel) -> list[Value]:
    return [*kernel.scalars, *(value for op in kernel.body.ops for value in results(op))]


def _positive(kernel: ops.Kernel, problem: Problem) -> tuple[int, ...]:
    """An argument is known only to be positive, so 1 stands in for it in `_SCALINGS` alone."""
    known = {
        value: np.array(1, value.dtype.numpy)
        for value in kernel.scalars
        if value.name in problem.positive
    }
    vague = set(known)
    for op in kernel.body.ops:
        match op:
            case ops.Constant(result, number):
                known[result] = np.array(number, result.dtype.numpy)
            case ops.Index(result, expr) if (
                expr.symbols <= problem.sizes.keys()
                and abs(size := expr.evaluate(problem.sizes)) < SMALL
            ):
                known[result] = np.array(size)
            case ops.Map(result, primitive, given) if all(value in known for value in given):
                unknowns = len([value for value in given if value in vague])
                if not unknowns or (
                    unknowns == 1 and primitive in _SCALINGS and result.dtype.bits >= 32
                ):
                    known[result] = primitive.evaluate(result.dtype, *map(known.__getitem__, given))
                    vague.update([result] if unknowns else [])
    scalars = enumerate(host_scalars(kernel))
    return tuple(
        i
        for i, v in scalars
        if v in known and v.dtype.is_float and 2.0**-20 < float(known[v]) < 2.0**20
    )


def _divisors(kernel: ops.Kernel) -> set[Sym]:
    """The dims by which whole tiles of positions are divided."""
    exprs = [op.expr for op in walk(kernel.body) if isinstance(op, ops.Index)]
    accesses = (op.access for op in walk(kernel.body) if isinstance(op, ops.Load | ops.Store))
    exprs += [
        subscript
        for access in accesses
        for subscript in access.index
        if isinstance(subscript, Expr)
    ]
    atoms = (atom for expr in exprs for atom in expr.atoms() if isinstance(atom, Apply))
    return {
        dim
        for atom in atoms
        if atom.operator in (Operator.FLOORDIV, Operator.MOD) and atom.left.axes
        for dim in kernel.dims
        if dim == atom.right
    }


def _scratch_placement(array: Array, problem: Problem) -> Placement | None:
    """Where a scratch array lies, unless its shape is known only during the call."""
    if not all(extent.symbols <= problem.sizes.keys() for extent in array.shape):
        return None
    return Placement.fresh(tuple(extent.evaluate(problem.sizes) for extent in array.shape))


def _is_few(grid: ops.Grid, problem: Problem) -> bool:
    lengths = [over.positions for over in grid.ranges]
    if any(isinstance(op, ops.Grid) for op in walk(grid.body)) or not all(
        n.symbols <= problem.sizes.keys() for n in lengths
    ):
        return False
    return math.prod(max(n.evaluate(problem.sizes), 1) for n in lengths) < SMALL


def _span(placement: Placement) -> int:
    return sum(
        max(n - 1, 0) * abs(s) for n, s in zip(placement.shape, placement.strides, strict=True)
    )


def _is_large(array: Array, placement: Placement | None) -> bool:
    return placement is not None and _span(placement) * array.dtype.itemsize >= _LARGE_BYTES


def _storage(array: Array, placement: Placement | None) -> Storage:
    if placement is None:
        alignment = ALIGNMENT if array.rank == 1 else 1
        return Storage(array.rank - 1, alignment, forward=False, compact=False)
    # Nothing ever steps along an axis of one element, so its stride says nothing.
    stepped = {axis: s for axis, s in enumerate(placement.strides) if placement.shape[axis] > 1}
    unit = [axis for axis in range(array.rank) if stepped.get(axis, 1) == 1]
    unit_axis = max(unit, key=lambda axis: (axis in stepped, axis), default=None)
    steps = [s * array.dtype.itemsize for axis, s in stepped.items() if axis != unit_axis]
    alignment = math.gcd(placement.alignment, *steps)
    least = max(WORD_BYTES, 2 * array.dtype.itemsize) if _is_large(array, placement) else ALIGNMENT
    alignment = alignment if unit_axis is not None and alignment >= least else 1
    forward = all(placement.shape) and all(stride > 0 for stride in stepped.values())
    return Storage(unit_axis, alignment, forward, _span(placement) < SMALL)
