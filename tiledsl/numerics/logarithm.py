"""Logarithms: split off the exponent, and take a polynomial of what remains."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from tiledsl.ir.dtypes import i32
from tiledsl.numerics.coefficients import ATANH_TAIL, LOG_TAIL
from tiledsl.numerics.derived import derived
from tiledsl.numerics.floats import FORMATS, LN2, bits, exact_product, horner, ordered_sum
from tiledsl.numerics.tracing import Traced, fma, where


@derived(np.log)
def LOG(x: Traced) -> Traced:
    n, f = _split(x)
    return _with_limits(x, fma(n, float(LN2), fma(horner(LOG_TAIL, f), f * f, f)))


@derived(np.log2)
def LOG2(x: Traced) -> Traced:
    n, f = _split(x)
    high, low = FORMATS[x.dtype].split(1 / LN2)
    tail = f * fma(horner(LOG_TAIL, f) * f, high, low)
    return _with_limits(x, n + fma(f, high, tail))


@derived(np.log1p)
def LOG1P(x: Traced) -> Traced:
    rounded = 1 + x
    n, f = _split_normal(rounded)
    lost = (x - (rounded - 1)) / rounded
    result = fma(n, float(LN2), f + fma(horner(LOG_TAIL, f), f * f, lost))
    return where(x == 0, x, _with_limits(rounded, result))


def long_log(x: Traced) -> tuple[Traced, Traced]:
    """`log(x)` as a sum of two floats, with a dozen more bits than one holds."""
    form = FORMATS[x.dtype]
    n, f = _split(x)
    # log(1 + f) = 2 atanh(s) = 2 (s + s**3 / 3 + ...), where s = f / (2 + f).
    divisor, divisor_low = ordered_sum(2.0, f)
    inverse = 1 / divisor
    s = fma(f, inverse, 0.0)
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third, third_low = form.split(Fraction(1, 3))
    term, low = exact_product(cube, third)
    low = fma(fma(square_low, s, cube_low), third, low)
    low = fma(cube, fma(horner(ATANH_TAIL, square), square, third_low), low)
    low = low + fma(s_low, fma(square, square, square), s_low)
    series, series_low = ordered_sum(s, term)

    ln2, ln2_low = form.split(LN2)
    whole, whole_low = exact_product(n, ln2)
    total, total_low = ordered_sum(whole, 2 * series)
    total, low = ordered_sum(
        total, fma(series_low + low, 2.0, total_low + fma(n, ln2_low, whole_low))
    )
    return _with_limits(x, total), low


def _split(x: Traced) -> tuple[Traced, Traced]:
    """A whole `n` and a small `f`, such that `x == 2**n * (1 + f)`."""
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    n, f = _split_normal(where(subnormal, x * 2.0**form.fraction_bits, x))
    return where(subnormal, n - form.fraction_bits, n), f


def _split_normal(x: Traced) -> tuple[Traced, Traced]:
    form, word = FORMATS[x.dtype], bits(x)
    n = (word - form.bits_of(math.sqrt(0.5))) >> form.fraction_bits
    # AVX2 converts no 64-bit integers.
    return n.astype(i32).astype(x.dtype), (word - (n << form.fraction_bits)).view(x.dtype) - 1


def _with_limits(x: Traced, logarithm: Traced) -> Traced:
    not_positive = where(x == 0, -math.inf, math.nan, x.dtype)
    return where(x > 0, where(x < math.inf, logarithm, x), not_positive)
