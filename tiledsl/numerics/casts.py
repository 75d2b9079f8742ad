"""Casts to and from the narrow dtypes, as integer operations on their codes."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from tiledsl.frozen import frozen
from tiledsl.ir.conversion import NF4_BOUNDARIES, NF4_VALUES
from tiledsl.ir.dtypes import (
    DType,
    Kind,
    bf16,
    f8e5m2,
    f8e8m0,
    f16,
    f32,
    f64,
    i8,
    i32,
    integer_range,
    nf4,
    u8,
    u16,
    u32,
    unsigned_like,
)
from tiledsl.numerics.floats import FORMATS, bits
from tiledsl.numerics.tracing import Traced, at_least, at_most, where

SINGLE = FORMATS[f32]


def is_narrow(dtype: DType) -> bool:
    """Whether backends only move this dtype, and do not compute in it."""
    return dtype.is_narrow_float or dtype.bits < 8


def widened(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done. It holds every value exactly."""
    if not is_narrow(dtype):
        return dtype
    return {Kind.FLOAT: f32, Kind.SIGNED: i8, Kind.UNSIGNED: u8}[dtype.kind]


def expand_cast(x: Traced, dtype: DType) -> Traced:
    """A cast of which at least one side is narrow."""
    if is_narrow(x.dtype):
        wide = widened(x.dtype)
        return _widen(x) if dtype is wide else x.astype(wide).astype(dtype)
    if dtype.is_integer:
        if x.dtype.is_float:
            low, high = integer_range(dtype)
            x = at_most(at_least(x, low), high)
        return (x.astype(widened(dtype)) & 15).view(dtype)
    if x.dtype is f32:
        return _encode(x, dtype).astype(unsigned_like(dtype)).view(dtype)
    return (_round_to_odd(x) if x.dtype is f64 else x.astype(f32)).astype(dtype)


def _widen(x: Traced) -> Traced:
    if x.dtype.is_integer:
        return x.view(widened(x.dtype)) << 4 >> 4
    if x.dtype is f8e5m2:
        return (x.view(u8).astype(u16) << 8).view(f16).astype(f32)
    code = x.view(unsigned_like(x.dtype)).astype(i32)
    if x.dtype is bf16:
        return (code << 16).view(f32)
    if x.dtype is nf4:
        return _look_up(code, NF4_VALUES.tolist())
    if x.dtype is f8e8m0:
        word = at_least(code << SINGLE.fraction_bits, SINGLE.bits_of(2.0**-SINGLE.bias))
        return where(code == 255, math.nan, word.view(f32))
    return _Minifloat(x.dtype).decode(code)


def _encode(x: Traced, dtype: DType) -> Traced:
    if dtype is bf16:
        return where(x != x, 0x7FC0, _drop_bits(x.view(u32), 16))
    if dtype is nf4:
        passed = [(x > boundary).astype(i32) for boundary in NF4_BOUNDARIES.tolist()]
        return where(x != x, NF4_VALUES.tolist().index(0), sum(passed[1:], passed[0]))
    if dtype is f8e8m0:
        word = bits(at_most(x, 2.0**SINGLE.bias))
        code = (word + (1 << SINGLE.fraction_bits - 1)) >> SINGLE.fraction_bits
        return where(x != x, 255, where(x < 1.5 * 2.0**-SINGLE.bias, 0, code))
    return _Minifloat(dtype).encode(x)


def _look_up(code: Traced, table: list[float]) -> Traced:
    choices = [code.tracer.constant(entry, f32) for entry in table]
    for bit in range(len(table).bit_length() - 1):
        clear = (code & 1 << bit) == 0
        choices = [where(clear, a, b) for a, b in zip(choices[::2], choices[1::2], strict=True)]
    return choices[0]


def _drop_bits(word: Traced, count: int) -> Traced:
    """`word / 2**count`, rounded to nearest and ties to even."""
    return (word + ((1 << count - 1) - 1) + (word >> count & 1)) >> count


def _round_to_odd(x: Traced) -> Traced:
    """An `f32` that any narrower float rounds as it would round the `f64`."""
    nearest = x.astype(f32)
    back, word = nearest.astype(f64), bits(nearest)
    toward_zero = where(abs(back) > abs(x), word - 1, word)
    return where(back == x, word, toward_zero | 1).view(f32)


@frozen()
class _Minifloat:
    """A float with a sign and subnormals, all of whose values are normal in `f32`."""

    dtype: DType

    def decode(self, code: Traced) -> Traced:
        info = ml_dtypes.finfo(self.dtype.numpy)
        size = code & self._sign - 1
        normal = ((size << SINGLE.fraction_bits - info.nmant) + self._rebias).view(f32)
        subnormal = size.astype(f32) * float(info.smallest_subnormal)
        value = where(size < 1 << info.nmant, subnormal, normal)
        if (largest := self._code(info.max)) < self._sign - 1:
            value = where(size > largest, math.nan, value)
        if self.dtype is f16:
            value = where(size == self._code(math.inf), math.inf, value)
        value = (bits(value) | (code & self._sign) << 32 - self.dtype.bits).view(f32)
        return value if self._code(-0.0) else where(code == self._sign, -math.nan, value)

    def encode(self, x: Traced) -> Traced:
        info = ml_dtypes.finfo(self.dtype.numpy)
        dropped = SINGLE.fraction_bits - info.nmant
        size = at_most(abs(x), 2.0**info.maxexp if self.dtype is f16 else float(info.max))
        # Next to this number an f32 has the subnormals' spacing, so the sum rounds to their code.
        anchor = float(info.smallest_subnormal) * 2**SINGLE.fraction_bits
        subnormal = bits(size + anchor) - SINGLE.bits_of(anchor)
        normal = _drop_bits(bits(size) - self._rebias, dropped)
        code = where(size < float(info.smallest_normal), subnormal, normal)
        sign = bits(x) >> 32 - self.dtype.bits & self._sign
        if self._code(-0.0):
            return where(x != x, self._code(math.nan), code) ^ sign
        return where(x != x, self._code(math.nan), where(code == 0, 0, code | sign))

    @property
    def _sign(self) -> int:
        return 1 << self.dtype.bits - 1

    @property
    def _rebias(self) -> int:
        """What turns the exponent field into that of an `f32`."""
        least = int(ml_dtypes.finfo(self.dtype.numpy).minexp)
        return SINGLE.bias - 1 + least << SINGLE.fraction_bits

    def _code(self, number: float) -> int:
        return int(np.float32(number).astype(self.dtype.numpy).view(f"u{self.dtype.itemsize}"))
