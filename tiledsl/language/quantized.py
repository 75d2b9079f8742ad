"""Loads from an array of codes with a scale for each group.

Whatever several neighbours share, a byte of codes or a scale, is loaded once and then spread:

    %0: u8[n.length, (k.length + 1) // 2] = load w.codes[n.start + $0, k.start // 2 + $1]
    %1: u8[n.length, k.length] = view %0[$0, $1 // 2]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import all_of, at_most, less
from tiledsl.ir.dtypes import DType, Kind, f32, i32, u8
from tiledsl.ir.expr import ONE, Coord, Expr, cdiv, coords
from tiledsl.ir.primitives import BITCAST
from tiledsl.ir.types import Array, Value
from tiledsl.language.annotations import Quantization
from tiledsl.language.casts import astype
from tiledsl.language.context import trace
from tiledsl.language.elementwise import where
from tiledsl.language.memory import ArrayRef, Place
from tiledsl.language.tile import Tile

_LONGEST_RUN = 32
"""How many neighbours share one load at most. A longer run would rule out more block sizes."""


@frozen(eq=False, repr=False, kw_only=True)
class QuantizedRef(ArrayRef):
    """`array` is only its outline. In the reference mode it holds the values, as `f32`."""

    quantization: Quantization
    parts: tuple[Array, ...] = ()
    """The codes, the scales and perhaps the zero points."""

    @property
    def dtype(self) -> DType:
        return self.quantization.codes

    def read(self, place: Place, fill: Tile) -> Tile:
        plain = ArrayRef(self.array, self.contents)
        if self.contents is not None:
            return replace(plain.read(place, fill), quantized=True)
        # Nothing uses this load. It has the bounds checked in the names that the author knows.
        plain.read(place, astype(0, plain.dtype))
        access = replace(place.access(), mask=None, may_leave=True)
        codes, *factors = self.parts
        group = self.quantization.along(self.ndim)
        scales, *zeros = (_shared(access, part, group, f32) for part in factors)
        values = astype(self._codes(access, codes), f32)
        values = (values - zeros[0] if zeros else values) * scales
        # The last byte and the last group may reach past the array.
        for flags in _inside(access) + ([] if place.mask is None else [place.mask]):
            values = where(flags, values, astype(fill, f32))
        return replace(values, quantized=True)

    def _codes(self, access: ops.Access, codes: Array) -> Tile:
        sharing = (*(1,) * (self.ndim - 1), 8 // self.dtype.bits)
        if self.dtype.bits == 8:
            return _shared(access, codes, sharing, self.dtype)
        # Vector units have few shifts of single bytes.
        octets = astype(_shared(access, codes, sharing, u8), i32)
        shifts = astype(_tile(access.index[-1], access, 2), i32) * 4
        if self.dtype.kind is Kind.SIGNED:
            return octets << 28 - shifts >> 28
        nibbles = octets >> shifts & 15
        if self.dtype.kind is Kind.UNSIGNED:
            return nibbles
        return Tile.of(trace().map(BITCAST, astype(nibbles, u8).value, dtype=self.dtype))


def _shared(access: ops.Access, part: Array, group: Sequence[int], dtype: DType) -> Tile:
    """For each element of `access`, the element of `part` that its group has."""
    shape, spread = list(access.shape), list[Expr](coords(len(access.shape)))
    index: list[ops.Subscript] = []
    for subscript, size in zip(access.index, group, strict=True):
        run = math.gcd(size, _LONGEST_RUN)
        if isinstance(subscript, Value):
            index.append((Tile.of(subscript) // size).value if size > 1 else subscript)
        elif run > 1 and (axis := _aligned_axis(subscript, run)) is not None:
            shape[axis], spread[axis] = cdiv(shape[axis], run), Coord(axis) // run
            index.append(((subscript - Coord(axis)) // run + Coord(axis)) // (size // run))
        else:
            index.append(subscript // size)
    loaded, fill = Value(part.dtype, tuple(shape)), astype(0, part.dtype).value
    shared = replace(access, array=part, shape=tuple(shape), index=tuple(index))
    trace().add(ops.Load(loaded, shared, fill))
    tile = astype(Tile.of(loaded), dtype)
    if tile.extents == access.shape:
        return tile
    return Tile.of(trace().view(tile.value, access.shape, spread))


def _aligned_axis(subscript: Expr, multiple: int) -> int | None:
    """The axis of the tile that a subscript follows with step 1, from such a multiple."""
    for axis in subscript.axes:
        start = subscript - Coord(axis)
        if not start.axes and trace().align(start, multiple):
            return axis
    return None


def _tile(subscript: ops.Subscript, access: ops.Access, modulus: int | None = None) -> Tile:
    """A subscript, or its remainder, as a tile that fits the access."""
    if isinstance(subscript, Value):
        return Tile.of(subscript) % modulus if modulus else Tile.of(subscript)
    shape = tuple(n if axis in subscript.axes else ONE for axis, n in enumerate(access.shape))
    if modulus:
        axis = _aligned_axis(subscript, modulus)
        subscript = (subscript if axis is None else Coord(axis)) % modulus
    return Tile.of(trace().index(subscript, shape))


def _inside(access: ops.Access) -> list[Tile]:
    """Which elements are inside the array, for each axis that they do not plainly stay in."""
    flags, bounds = [], trace().bounds.over(access.shape)
    for subscript, size in zip(access.index, access.array.shape, strict=True):
        if isinstance(subscript, Value) or not bounds.proves(
            all_of(at_most(0, subscript), less(subscript, size))
        ):
            positions = _tile(subscript, access)
            flags.append((positions >= 0) & (positions < Tile.scalar(size)))
    return flags
