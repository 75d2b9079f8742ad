"""The S-shaped functions. Each reaches its limits exactly, however large the argument."""

from __future__ import annotations

import math

import numpy as np

from tiledsl.ir.dtypes import DType, f32, f64
from tiledsl.numerics.coefficients import ERF_FAR, ERF_NEAR, TANH_TAIL
from tiledsl.numerics.derived import derived, in_f64
from tiledsl.numerics.exponential import EXP2, bounded_exp, split_expm1
from tiledsl.numerics.floats import FORMATS, LOG2E, horner, power_of_two, times_sign
from tiledsl.numerics.tracing import Traced, at_most, fma, where

ERF_IS_ONE: dict[DType, float] = {f32: 4.0, f64: 6.0}


@derived(np.divide, public=False)
def ROUGH_DIV(a: Traced, b: Traced) -> Traced:
    """A quotient that may be two ulps off, by a divisor between 1 and 2."""
    return a / b


@derived(in_f64(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))))
def SIGMOID(x: Traced) -> Traced:
    small = bounded_exp(-abs(x))
    return ROUGH_DIV(where(x < 0, small, 1.0), 1 + small)


@derived(np.tanh)
def TANH(x: Traced) -> Traced:
    size = abs(x)
    if x.dtype in TANH_TAIL and x.tracer.is_native(EXP2, x.dtype):
        square, small = x * x, EXP2(size * (-2 * LOG2E))
        near = fma(horner(TANH_TAIL, square) * square, size, size)
        return times_sign(where(size < 0.6, near, fma(ROUGH_DIV(small, 1 + small), -2.0, 1.0)), x)
    n, rest = split_expm1(2 * at_most(size, FORMATS[x.dtype].fraction_bits / 2))
    scale = power_of_two(n)
    grown = fma(rest, scale, scale - 1)
    return times_sign(grown / (grown + 2), x)


@derived(in_f64(np.vectorize(math.erf, otypes=[np.float64])))
def ERF(x: Traced) -> Traced:
    size = abs(x)
    near = fma(horner(ERF_NEAR, x * x), size, size)
    far = 1 - EXP2(horner(ERF_FAR, at_most(size, ERF_IS_ONE[x.dtype]) - 1))
    return times_sign(where(size < 1, near, far), x)
