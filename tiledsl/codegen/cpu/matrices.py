"""The operands of one product in a `dot`, as plain matrices."""

from __future__ import annotations

import itertools
from dataclasses import replace

from tiledsl.codegen.cpu.copies import copy
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Point, Strip
from tiledsl.codegen.cpu.repeats import per_word, run_length
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.dtypes import DType, bf16, f32
from tiledsl.ir.expr import ONE, Expr
from tiledsl.ir.primitives import CAST, MUL
from tiledsl.ir.simplify import permutation
from tiledsl.ir.types import Value


def last_two(tiles: Tiles, memory: Memory, batch: Point) -> Memory:
    """The matrix at one point of the leading axes."""
    first = replace(memory, strides=memory.strides[:-2]).offset(batch)
    return replace(memory, base=tiles.accesses.address(memory, first), strides=memory.strides[-2:])


def zero_tail(tiles: Tiles, strip: Strip, elements: ll.Value) -> ll.Value:
    """Makes the lanes past the extent zero, so that they add nothing to a product."""
    f = tiles.f
    return f.select(strip.mask, f.splat(elements, strip.lanes), 0) if strip.mask else elements


@frozen()
class Matrix:
    """The last two axes of a tile, with its elements cast to `dtype`."""

    tiles: Tiles
    value: Value
    batch: Point
    dtype: DType
    transposed: bool = False
    rounds: bool = False
    """Whether each `f32` is rounded to the digits of a `bf16`. See `hasty`."""

    @property
    def shape(self) -> Point:
        return self._ordered(self.value.shape[-2:])

    @property
    def axis(self) -> int | None:
        """The axis along which it is best read."""
        best = self.tiles.best_axis(self.value)
        if best is None or best < len(self.batch):
            return None
        return best - len(self.batch) ^ self.transposed

    def stored(self) -> Memory | None:
        """Where its elements already lie, in whatever dtype."""
        if memory := self.tiles.stored(self.value):
            memory = last_two(self.tiles, memory, self.batch)
            return replace(memory, strides=self._ordered(memory.strides))
        return None

    def as_rows(self) -> Memory | None:
        """Where its rows already lie in `dtype`, each in one piece."""
        memory = self.stored()
        usable = memory and memory.dtype is self.dtype and memory.strides[1] == ONE
        return memory if usable else None

    def read(self, point: Point, strip: Strip) -> ll.Value:
        tiles = self.tiles
        element = tiles.element(self.value, (*self.batch, *self._ordered(point)), strip)
        element = tiles.arithmetic.cast(element, self.value.dtype, self.dtype)
        if self.rounds:
            # The last digit of `65535 * x` is worth as much as that of `x` as a `bf16`.
            f, shift = tiles.f, ll.constant(element.type, 2**16)
            shifted = f.lanewise("fma", element, shift, f.fneg(element))
            element = f.lanewise("fma", element, shift, f.fneg(shifted))
        return zero_tail(tiles, strip, element)

    def per_word(self) -> int:
        """How many neighbours in a column are unpacked from the bits that a lane holds."""
        return per_word(self.tiles.inlined, self.value, len(self.batch) + self.transposed)

    def factored(self, run: int) -> tuple[Matrix, Matrix] | None:
        """Two whose elementwise product this is. The second is even over each `run` of a column."""
        inner, inlined = self._unturned(), self.tiles.inlined
        match inlined.get(inner.value):
            case ops.Map(result, primitive, inputs) if (
                primitive is MUL and result.dtype is self.dtype and not self.rounds
            ):
                for varying, even in itertools.permutations(inputs):
                    if run_length(inlined, even, len(self.batch) + inner.transposed) % run == 0:
                        return replace(inner, value=varying), replace(inner, value=even)
        return None

    def hasty(self) -> Matrix | None:
        """If it rounds `f32` to `bf16` and widens that again: one that does so in two steps.

        That keeps more of a subnormal, and makes what is 2**112 or more infinite or NaN.
        """
        inner = self._unturned()
        match self.tiles.inlined.get(inner.value):
            case ops.Map(result, primitive, (source,)) if (
                primitive is CAST and self.tiles.chip.has_fma
            ):
                if (source.dtype, result.dtype, self.dtype) == (f32, bf16, f32):
                    return replace(inner, value=source, rounds=True)
        return None

    def _unturned(self) -> Matrix:
        """The same matrix, as the tile that a transposing view takes it from."""
        view, last = self.tiles.inlined.get(self.value), self.value.rank - 1
        if isinstance(view, ops.View) and permutation(view) == (*range(last - 1), last, last - 1):
            return replace(self, value=view.source, transposed=not self.transposed)._unturned()
        return self

    def copy_rows(self, buffer: Memory, first: Expr, count: Expr) -> None:
        tiles = self.tiles

        def read(point: Point, strip: Strip) -> ll.Value:
            return self.read((first + point[0], point[1]), strip)

        def write(point: Point, strip: Strip, elements: ll.Value) -> None:
            tiles.write(buffer, point, strip, zero_tail(tiles, strip, elements))

        axes = self.axis, buffer.axis
        copy(tiles, (count, self.shape[1]), read, write, axes, tiles.registers([self.value]))

    def _ordered(self, pair: Point) -> Point:
        return pair[::-1] if self.transposed else pair
