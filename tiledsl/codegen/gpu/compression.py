"""Gives each sparse unit the kept half of its left factor, and the places of those values.

%a = load w[m, k]                   %a = load w.kept[m, k // 2]
%s = mul %a, %scale        =>       %p = load w.places[m, k // 16]
%c = dot %s, %b, %acc               %s = mul %a, %scale
                                    %c = dot %s, %b, %acc, %p

A factor that cannot be read from its array's repacked copy is taken apart in the program.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from tiledsl.codegen.gpu.staged import SPARSE_DEPTH, UnitDot
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import f32, i32, i64
from tiledsl.ir.expr import ONE, Coord, Expr, Sym, cdiv
from tiledsl.ir.pruning import prune
from tiledsl.ir.simplify import is_zero, permutation, written_memory
from tiledsl.ir.sparsity import FIRST_TWO, GROUP, KEPT, WORD, WORD_ELEMENTS, part_names
from tiledsl.ir.traversal import definitions, results, rewrite
from tiledsl.ir.types import Array, Shape, Value

_KEEP_ZEROS = prim.MUL, prim.DIV, prim.NEG, prim.ABS, prim.CAST


def cut_words(kernel: ops.Kernel, pins: Mapping[str, int]) -> frozenset[Sym]:
    """The block sizes that are pinned so as to cut through a word of places."""
    return frozenset(b.size for b in kernel.blocks if pins.get(b.name, 0) % WORD_ELEMENTS)


class Repacked:
    """Traces a sparse factor back to a load that an array's repacked copy can serve."""

    def __init__(self, kernel: ops.Kernel, odd_blocks: Collection[Sym]) -> None:
        """`odd_blocks` are from `cut_words`. Any other block size can be made to suit."""
        self._made, self._written = definitions(kernel.body), written_memory(kernel.body)
        self._arrays = {array.name: array for array in kernel.arrays}
        bounds = Bounds()
        for block in kernel.blocks:
            step = 1 if block.size in odd_blocks else WORD_ELEMENTS
            bounds = bounds.within(block.size, 1, ops.DIM_LIMIT, math.lcm(block.multiple_of, step))
        self._bounds = dict(bounds.walk(kernel.body))
        self.following: dict[Value, list[ops.Op]] = {}
        """What is to come right after a value's definition."""
        self.aligned: set[Sym] = set()
        """The symbols that the starts of the loads depend on."""
        self._parts: dict[tuple[Value, int], tuple[Value, Value]] = {}

    def serves(self, value: Value, axis: int = 1) -> bool:
        """`axis` is the one along which it is sparse."""
        if (source := self._source(value, axis)) is not None:
            return self.serves(*source)
        load = self._made.get(value)
        if not isinstance(load, ops.Load) or not is_zero(self._made.get(load.fill)):
            return False
        access = load.access
        *outer, along = access.index
        return (
            part_names(access.array.name)[0] in self._arrays
            and access.array.memory not in self._written
            and not (access.mask or access.when)
            and all(axis not in s.axes if isinstance(s, Expr) else _flat(s, axis) for s in outer)
            and isinstance(along, Expr)
            and not (start := along - Coord(axis)).axes
            and self._bounds[load].divisor(start) % WORD_ELEMENTS == 0
        )

    def _source(self, value: Value, axis: int) -> tuple[Value, int] | None:
        """The matrix that has zeros where this one has, if only the rows' scales differ."""
        match self._made.get(value):
            case ops.View(source=source) as view if permutation(view) == (1, 0) and value.rank == 2:
                return source, 1 - axis
            case ops.Map(_, primitive, operands) if primitive in _KEEP_ZEROS:
                along = [operand for operand in operands if not _flat(operand, axis)]
                divides = primitive is prim.DIV and operands[1] in along
                if len(along) == 1 and along[0].shape == value.shape and not divides:
                    return along[0], axis
        return None

    def parts(self, value: Value, axis: int = 1) -> tuple[Value, Value]:
        """The kept values, and the places, whose words always run along axis 1."""
        if (value, axis) in self._parts:
            return self._parts[value, axis]
        op, kept = self._made[value], replace(value, shape=_halved(value.shape, axis))
        after = self.following.setdefault(value, [])
        if (source := self._source(value, axis)) is None:
            assert isinstance(op, ops.Load)
            places = self._load(op, axis, kept, after)
        else:
            inner, places = self.parts(*source)
            after.append(_applied(op, source[0], inner, kept))
        self._parts[value, axis] = kept, places
        return kept, places

    def _load(self, load: ops.Load, axis: int, kept: Value, after: list[ops.Op]) -> Value:
        access, b = load.access, Builder(load.at)
        *outer, along = access.index
        assert isinstance(along, Expr)
        start, last = along - Coord(axis), access.array.rank - 1
        self._align(start, self._bounds[load])

        def read(array: Array, result: Value, each: int, guarded: tuple[int, ...]) -> None:
            index = *outer, start // each + Coord(axis)
            part = replace(access, array=array, shape=result.shape, index=index, guarded=guarded)
            b.add(ops.Load(result, part, b.constant(0, array.dtype)))

        values, words = (self._arrays[name] for name in part_names(access.array.name))
        shape = tuple(_words(n) if a == axis else n for a, n in enumerate(access.shape))
        read(values, kept, GROUP // KEPT, access.guarded)
        read(
            words, places := Value(WORD, shape), WORD_ELEMENTS, (*sorted({*access.guarded, last}),)
        )
        if axis == 0:
            places = b.view(places, shape[::-1], (Coord(1), Coord(0)))
        after += b.ops
        return places

    def _align(self, start: Expr, bounds: Bounds) -> None:
        for symbol in start.symbols - self.aligned:
            self.aligned.add(symbol)
            if symbol in bounds.ranges:
                self._align(bounds.ranges[symbol][0], bounds)


def _flat(value: Value, axis: int) -> bool:
    return not value.shape or value.shape[axis] == ONE


def _halved(shape: Shape, axis: int) -> Shape:
    return tuple(
        extent // (GROUP // KEPT) if a == axis else extent for a, extent in enumerate(shape)
    )


def _words(depth: Expr) -> Expr:
    return cdiv(depth, SPARSE_DEPTH) * (SPARSE_DEPTH // WORD_ELEMENTS)


def _applied(op: ops.Op, old: Value, new: Value, result: Value) -> ops.Op:
    if isinstance(op, ops.View):
        return replace(op, result=result, source=new)
    assert isinstance(op, ops.Map)
    return replace(op, result=result, operands=tuple(new if x is old else x for x in op.operands))


def compress(kernel: ops.Kernel, odd_blocks: Collection[Sym]) -> ops.Kernel:
    repacked = Repacked(kernel, odd_blocks)
    found = False

    def product(op: ops.Op) -> list[ops.Op] | None:
        nonlocal found
        if not isinstance(op, UnitDot) or not op.unit.sparse:
            return None
        b, found = Builder(op.at), True
        kept, places = repacked.parts(op.a) if repacked.serves(op.a) else _taken_apart(b, op.a)
        return [*b.ops, replace(op, a=kept, places=places)]

    def definition(op: ops.Op) -> list[ops.Op]:
        return [op, *(later for v in results(op) for later in repacked.following.get(v, ()))]

    body = rewrite(kernel.body, product)
    if not found:
        return kernel
    blocks = tuple(
        replace(block, multiple_of=math.lcm(block.multiple_of, WORD_ELEMENTS))
        if block.size in repacked.aligned and block.size not in odd_blocks
        else block
        for block in kernel.blocks
    )
    return replace(kernel, blocks=blocks, body=prune(rewrite(body, definition)))


def _taken_apart(b: Builder, factor: Value) -> tuple[Value, Value]:
    rows, depth = factor.shape
    row, column = Coord(0), Coord(1)

    def number(value: int) -> Value:
        return b.constant(value, i32)

    wide = b.cast(factor, f32 if factor.dtype.is_float else i32)
    nonzero = b.cast(b.map(prim.NE, wide, b.constant(0, wide.dtype)), i32)
    used = [
        b.view(nonzero, (rows, depth // GROUP), (row, GROUP * column + i)) for i in range(GROUP)
    ]
    # A table with a nibble for each pattern of non-zeros. That of the last is 0.
    pattern = _joined(b, used, 1)
    table = b.constant(sum(_places(bits) << 4 * bits for bits in range(15)), i64)
    shift = b.cast(b.map(prim.MUL, pattern, number(4)), i64)
    nibbles = b.map(prim.AND, b.cast(b.map(prim.SHR, table, shift), i32), number(15))

    shape, each = _halved(factor.shape, 1), WORD_ELEMENTS // GROUP
    own = b.map(prim.XOR, b.view(nibbles, shape, (row, column // KEPT)), number(FIRST_TWO))
    shift = b.cast(b.index(column % KEPT * 2, (ONE, shape[1])), i32)
    place = b.cast(b.map(prim.AND, b.map(prim.SHR, own, shift), number(3)), i64)
    index = b.map(prim.ADD, b.index(column // KEPT * GROUP, (ONE, shape[1])), place)
    parts = [b.view(nibbles, (rows, _words(depth)), (row, each * column + i)) for i in range(each)]
    return b.view(factor, shape, (row, index)), b.cast(_joined(b, parts, 4), WORD)


def _joined(b: Builder, fields: list[Value], bits: int) -> Value:
    shifted = (b.map(prim.SHL, x, b.constant(bits * i, i32)) for i, x in enumerate(fields))
    return functools.reduce(functools.partial(b.map, prim.OR), shifted)


def _places(used: int) -> int:
    """As they are stored, for a group that has non-zeros where `used` has bits."""
    first, second = sorted(sorted(range(GROUP), key=lambda place: not used >> place & 1)[:KEPT])
    return (first | second << 2) ^ FIRST_TWO
