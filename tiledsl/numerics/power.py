"""Powers and roots."""

from __future__ import annotations

import math

import numpy as np

from tiledsl.ir.dtypes import Kind, integer_range
from tiledsl.ir.primitives import NUMBERS, SQRT, Elements
from tiledsl.numerics.derived import derived, in_f64
from tiledsl.numerics.exponential import exp_of_sum, exp_range
from tiledsl.numerics.floats import FORMATS, exact_product, times_sign
from tiledsl.numerics.logarithm import long_log
from tiledsl.numerics.tracing import Traced, apply, at_least, at_most, fma, rint, where

MULTIPLIED_OUT = (0, 1, 2, 3, 4)
"""The constant exponents for which a float's power is a few products, and about as accurate."""


@derived(in_f64(lambda x: 1 / np.sqrt(x)))
def RSQRT(x: Traced) -> Traced:
    return 1 / apply(SQRT, x)


def _power(x: Elements, y: Elements) -> Elements:
    """NumPy refuses an integer's negative power. Here it is rounded toward zero."""
    if x.dtype.kind == "i":
        return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))
    # With a scalar exponent NumPy takes 0.5 for `sqrt`, which differs at -0.0 and -inf.
    return np.asarray(np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y))


@derived(_power, NUMBERS)
def POW(x: Traced, y: Traced) -> Traced:
    if y.known is not None and (y.known in MULTIPLIED_OUT if x.dtype.is_float else y.known >= 0):
        return _constant_power(x, int(y.known))
    return _float_power(x, y) if x.dtype.is_float else _integer_power(x, y)


def _constant_power(x: Traced, exponent: int) -> Traced:
    if exponent < 2:
        return x if exponent else x.like(1)
    root = _constant_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _integer_power(x: Traced, y: Traced) -> Traced:
    result, square = where((y & 1) != 0, x, 1), x
    for bit in range(1, integer_range(x.dtype)[1].bit_length()):
        square = square * square
        result = where((y & 1 << bit) != 0, result * square, result)
    return where((y < 0) & (abs(x) != 1), 0, result) if x.dtype.kind is Kind.SIGNED else result


def _float_power(x: Traced, y: Traced) -> Traced:
    size = abs(x)
    log, log_low = long_log(size)
    power, power_low = exact_product(y, log)
    lowest, highest = exp_range(FORMATS[x.dtype])
    inside = at_most(at_least(power, lowest), highest)
    result = exp_of_sum(inside, where(inside == power, fma(y, log_low, power_low), 0.0))
    result = where((y == 0) | (x == 1) | ((size == 1) & (abs(y) == math.inf)), 1.0, result)

    whole, half = rint(y) == y, y * 0.5
    result = where(whole & (rint(half) != half), times_sign(result, x), result)
    return where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
