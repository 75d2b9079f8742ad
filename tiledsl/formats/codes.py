"""Between numbers and codes. A code is held as its bits, in a byte, until it is packed."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tiledsl.formats.arrays import Array, beside, cast, library, padded, viewed
from tiledsl.ir.conversion import NF4_BOUNDARIES, convert
from tiledsl.ir.dtypes import DType, f4e2m1, f32, i32, integer_range, nf4, u8
from tiledsl.ir.primitives import Elements


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest number that a code stands for."""
    if dtype.is_integer:
        return integer_range(dtype)
    greatest = 1.0 if dtype is nf4 else float(ml_dtypes.finfo(dtype.numpy).max)
    return -greatest, greatest


def decoded(codes: Array, dtype: DType) -> Array:
    return beside(codes, _values(dtype))[cast(codes, i32)]


def encoded(values: Array, dtype: DType) -> Array:
    """The nearest code to each `f32`."""
    xp = library(values)
    values = xp.clip(values, *limits(dtype))
    if dtype.is_integer:
        return cast(cast(xp.round(values), i32) & (1 << dtype.bits) - 1, u8)
    if dtype is nf4:
        return cast(xp.searchsorted(beside(values, NF4_BOUNDARIES), values), u8)
    if dtype is not f4e2m1:
        return viewed(cast(values, dtype), u8)
    # torch cannot convert to this. Every second boundary is lowered, so that ties go to even.
    sizes = _values(dtype)[:8]
    boundaries = (sizes[:-1] + sizes[1:]) / 2
    boundaries[1::2] = np.nextafter(boundaries[1::2], np.float32(0))
    size = xp.searchsorted(beside(values, boundaries), abs(values))
    return cast(size, u8) | cast(xp.signbit(values), u8) << 3


def _values(dtype: DType) -> Elements:
    return convert(np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy), f32)


def packed(nibbles: Array) -> Array:
    """Two to a byte along the last axis, low bits first."""
    *rows, length = nibbles.shape
    nibbles = padded(nibbles, (*rows, length + length % 2))
    return nibbles[..., ::2] | nibbles[..., 1::2] << 4


def unpacked(words: Array) -> Array:
    """The nibbles of integers of any width, along the last axis, low bits first."""
    octets = viewed(words, u8)
    *rows, length = octets.shape
    return library(octets).stack([octets & 15, octets >> 4], -1).reshape(*rows, 2 * length)
