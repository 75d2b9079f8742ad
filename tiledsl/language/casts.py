"""Conversions between dtypes: of values by `astype`, and of bits by `view`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tiledsl import language
from tiledsl.ir.conditions import equal
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DTYPES, DType, bool_, f32, integer_range, u8, u32, u64, unsigned_like
from tiledsl.ir.expr import Coord, coords
from tiledsl.ir.primitives import BITCAST, Elements
from tiledsl.ir.types import Value
from tiledsl.language.context import Refusal, require, trace, tracing
from tiledsl.language.operands import as_dtype, as_tile, viewed
from tiledsl.language.tile import Tile


def elements_as(tile: Tile, dtype: DType) -> Elements:
    number = tile.number
    if number is None:
        return convert(tile.elements, dtype)
    if isinstance(number, int) and not -(1 << 63) <= number <= integer_range(u64)[1]:
        number = number % (1 << 64) if dtype.is_integer else float(number)
    return convert(np.array(number), dtype)


def value_as(tile: Tile, dtype: DType) -> Value:
    if tile.number is None:
        return trace().cast(tile.value, dtype)
    if dtype.bits < 8:
        return trace().cast(value_as(tile, f32 if dtype.is_float else DTYPES["i64"]), dtype)
    return trace().constant(elements_as(tile, dtype).item(), dtype)


def astype(t: object, dtype: object) -> Tile:
    """Converts each element. Floats saturate into integers and into floats of 8 bits or fewer."""
    tile, dtype = as_tile(t, quantized=True), as_dtype(dtype)
    if not tracing():
        return Tile(dtype, tile.extents, elements_as(tile, dtype), positional=tile.positional)
    return replace(Tile.of(value_as(tile, dtype)), sparse=tile.sparse)


def view(t: object, dtype: object) -> Tile:
    """The same bits as another dtype. If the widths differ the last axis does, low bits first."""
    tile, dtype = as_tile(t), as_dtype(dtype)
    if dtype is tile.dtype:
        return tile
    if dtype is bool_:
        return view(tile, u8) != 0
    if tile.dtype is bool_:
        return view(astype(tile, u8), dtype)
    if dtype.bits == tile.dtype.bits:
        return _bitcast(tile, dtype)
    if not tile.extents:
        message = f"a scalar of {tile.dtype} has no axis to take {dtype}, which has another width"
        raise Refusal("shape", message, "add one with t[None]")
    if dtype.bits > tile.dtype.bits:
        count, last = dtype.bits // tile.dtype.bits, tile.extents[-1]
        message = f"{dtype} packs {count} elements of {tile.type}, so {count} must divide {last}"
        require(equal(last % count, 0), "shape", message)
    if not tracing():
        return Tile.holding(_viewed_elements(tile, dtype), dtype)
    return _packed(tile, dtype) if dtype.bits > tile.dtype.bits else _unpacked(tile, dtype)


def _bitcast(tile: Tile, dtype: DType) -> Tile:
    if not tracing():
        return Tile.holding(tile.elements.view(dtype.numpy), dtype)
    if dtype is tile.dtype:
        return tile
    return Tile.of(trace().map(BITCAST, tile.value, dtype=dtype))


def _viewed_elements(tile: Tile, dtype: DType) -> Elements:
    octets: Elements = np.ascontiguousarray(tile.elements).view(np.uint8)
    if tile.dtype.bits == 4:
        octets = octets[..., ::2] & 15 | octets[..., 1::2] << 4
    if dtype.bits == 4:
        pairs = np.stack([octets & 15, octets >> 4], axis=-1)
        octets = pairs.reshape(*octets.shape[:-1], 2 * octets.shape[-1])
    return np.ascontiguousarray(octets).view(dtype.numpy)


def _unpacked(tile: Tile, dtype: DType) -> Tile:
    count, last = tile.dtype.bits // dtype.bits, Coord(tile.ndim - 1)
    shape = (*tile.extents[:-1], tile.extents[-1] * count)
    words = _bitcast(tile, unsigned_like(tile.dtype))
    words = viewed(words, shape, (*coords(tile.ndim - 1), last // count))
    # Vector units have few shifts of single bytes.
    words = astype(words, u32) if words.dtype.bits < 32 else words
    shifts = Tile.of(trace().index(Coord(0) % count * dtype.bits, shape[-1:]))
    parts = (words >> astype(shifts, words.dtype)) & (1 << dtype.bits) - 1
    return _bitcast(astype(parts, unsigned_like(dtype)), dtype)


def _packed(tile: Tile, dtype: DType) -> Tile:
    bits, last = tile.dtype.bits, Coord(tile.ndim - 1)
    count = dtype.bits // bits
    shape = (*tile.extents[:-1], language.shapes.divided(tile.extents[-1], count))
    parts = _bitcast(tile, unsigned_like(tile.dtype))
    parts = astype(parts & 15 if bits == 4 else parts, unsigned_like(dtype))
    words = viewed(parts, shape, (*coords(tile.ndim - 1), last * count))
    for i in range(1, count):
        words |= viewed(parts, shape, (*coords(tile.ndim - 1), last * count + i)) << i * bits
    return _bitcast(words, dtype)
