"""Exponentials: split off a power of two, and take a polynomial of what remains."""

from __future__ import annotations

import numpy as np

from tiledsl.ir.primitives import MAXIMUM, MINIMUM
from tiledsl.numerics.coefficients import EXP2_TAIL, EXP_TAIL
from tiledsl.numerics.derived import derived
from tiledsl.numerics.floats import FORMATS, LN2, LOG2E, Format, horner, low_bits, power_of_two
from tiledsl.numerics.tracing import Traced, apply, at_least, at_most, fma, rint, where


@derived(lambda x, n: np.ldexp(x, np.nan_to_num(n).astype(np.int32)), public=False)
def SCALE(x: Traced, n: Traced) -> Traced:
    """`x * 2**n`, for `x` near 1 and a whole `n` of less than twice the greatest exponent."""
    form = FORMATS[x.dtype]
    # Two factors reach the subnormals and infinity with a single rounding.
    both = low_bits(n, 2 * form.bias)
    half = both >> 1
    first, second = ((e << form.fraction_bits).view(x.dtype) for e in (half, both - half))
    return x * first * second


@derived(np.exp2)
def EXP2(x: Traced) -> Traced:
    form = FORMATS[x.dtype]
    x = at_most(at_least(x, form.least_exponent - 2), form.bias + 2)
    n = rint(x)
    r = x - n
    return SCALE(fma(horner(EXP2_TAIL, r), r, 1.0), n)


@derived(np.exp)
def EXP(x: Traced) -> Traced:
    highest = exp_range(FORMATS[x.dtype])[1]
    on_chip = x.tracer.is_native(EXP2, x.dtype)
    return bounded_exp(apply(MINIMUM, x, highest) if on_chip else at_most(x, highest))


@derived(np.expm1)
def EXPM1(x: Traced) -> Traced:
    form = FORMATS[x.dtype]
    n, rest = split_expm1(at_most(at_least(x, -form.fraction_bits), exp_range(form)[1]))
    # 2**n itself may overflow where the result does not.
    half = power_of_two(n, -1)
    return where(abs(x) < 2.0 ** -(form.fraction_bits + 2), x, 2 * fma(rest, half, half - 0.5))


def exp_range(form: Format) -> tuple[float, float]:
    """Arguments at which `exp` has just become zero and infinite."""
    return (form.least_exponent - 2) / LOG2E, (form.bias + 1.25) / LOG2E


def bounded_exp(x: Traced) -> Traced:
    """`exp(x)`, where `x` is not above `exp_range`."""
    lowest = exp_range(FORMATS[x.dtype])[0]
    if not x.tracer.is_native(EXP2, x.dtype):
        return exp_of_sum(at_least(x, lowest))
    x = apply(MAXIMUM, x, lowest)
    power = x * LOG2E
    # Rounding `power` would cost up to 64 ulps, so what it lost comes back as a factor.
    return EXP2(power) * (1 + _less_ln2_times(x, power))


def exp_of_sum(x: Traced, correction: Traced | None = None) -> Traced:
    """`exp(x + correction)`, for `x` within `exp_range` and a tiny correction."""
    n = rint(x * LOG2E)
    r = _less_ln2_times(x, n)
    r = r if correction is None else r + correction
    return SCALE(fma(fma(horner(EXP_TAIL, r), r, 1.0), r, 1.0), n)


def split_expm1(x: Traced) -> tuple[Traced, Traced]:
    """A whole `n` and a small `rest`, such that `exp(x) == 2**n * (1 + rest)`."""
    n = rint(x * LOG2E)
    r = _less_ln2_times(x, n)
    return n, fma(horner(EXP_TAIL, r), r * r, r)


def _less_ln2_times(x: Traced, n: Traced) -> Traced:
    high, low = FORMATS[x.dtype].split(-LN2)
    return fma(n, low, fma(n, high, x))
