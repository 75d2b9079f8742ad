"""Signs, classes, division and shifts, with NumPy's value for every operand."""

from __future__ import annotations

import math

import numpy as np

from tiledsl.ir.dtypes import Kind, bool_, unsigned_like
from tiledsl.ir.primitives import FLOOR, INTEGERS, MINIMUM, NUMBERS, QUOTIENT, REMAINDER, Form
from tiledsl.numerics.derived import derived
from tiledsl.numerics.floats import FORMATS, times_sign
from tiledsl.numerics.tracing import Traced, apply, fma, rint, where


# Adding 0 clears the sign of a zero, which NumPy does itself and ml_dtypes does not.
@derived(lambda x: np.sign(x) + 0, NUMBERS)
def SIGN(x: Traced) -> Traced:
    if x.dtype.kind is Kind.UNSIGNED:
        return apply(MINIMUM, x, 1)
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


@derived(np.isnan, NUMBERS, Form.PREDICATE)
def ISNAN(x: Traced) -> Traced:
    return x != x


@derived(np.isinf, NUMBERS, Form.PREDICATE)
def ISINF(x: Traced) -> Traced:
    return abs(x) == math.inf if x.dtype.is_float else x.tracer.constant(False, bool_)


@derived(np.left_shift, INTEGERS, public=False)
def SHIFT_LEFT(x: Traced, count: Traced) -> Traced:
    if count.known in range(x.dtype.bits):
        return x << count
    return where(_within_width(count), x << (count & x.dtype.bits - 1), 0)


@derived(np.right_shift, INTEGERS, public=False)
def SHIFT_RIGHT(x: Traced, count: Traced) -> Traced:
    if count.known in range(x.dtype.bits):
        return x >> count
    if x.dtype.kind is Kind.SIGNED:
        return x >> where(_within_width(count), count, x.dtype.bits - 1)
    return where(_within_width(count), x >> (count & x.dtype.bits - 1), 0)


@derived(np.floor_divide, NUMBERS, public=False)
def FLOORDIV(a: Traced, b: Traced) -> Traced:
    if a.dtype.is_float:
        return _float_floordiv(a, b)
    if (shift := _known_log2(b)) is not None:
        return a >> shift
    divisor = _harmless_divisor(b)
    quotient = apply(QUOTIENT, a, divisor)
    if a.dtype.kind is Kind.SIGNED:
        quotient = where(_opposes(a - quotient * divisor, b), quotient - 1, quotient)
    # For the divisors that were replaced, 0 and -1, the product is NumPy's quotient.
    return where(divisor == b, quotient, a * b)


@derived(np.mod, NUMBERS, public=False)
def MOD(a: Traced, b: Traced) -> Traced:
    if a.dtype.is_float:
        rest = _fmod(a, b)
        return where(rest == 0, times_sign(a.like(0), b), where(_opposes(rest, b), rest + b, rest))
    if (shift := _known_log2(b)) is not None:
        return a & (1 << shift) - 1
    rest = apply(REMAINDER, a, _harmless_divisor(b))
    return where(_opposes(rest, b), rest + b, rest) if a.dtype.kind is Kind.SIGNED else rest


def _within_width(count: Traced) -> Traced:
    return count.view(unsigned_like(count.dtype)) < count.dtype.bits


def _known_log2(x: Traced) -> int | None:
    if isinstance(x.known, int) and x.known > 0 and x.known.bit_count() == 1:
        return x.known.bit_length() - 1
    return None


def _harmless_divisor(b: Traced) -> Traced:
    """`b`, with 1 for the divisors on which the machine's division may trap."""
    return where((b == 0) | (b == -1) if b.dtype.kind is Kind.SIGNED else b == 0, 1, b)


def _opposes(rest: Traced, b: Traced) -> Traced:
    """Whether truncation left a remainder whose sign is not the divisor's."""
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def _fmod(a: Traced, b: Traced) -> Traced:
    """C's exact remainder, by a long division whose digits are nearly as wide as a float."""
    form = FORMATS[a.dtype]
    digit = form.fraction_bits - 1
    divisors = [abs(b)]
    for _ in range((form.bias - form.least_exponent) // digit):
        larger = divisors[-1] * 2.0**digit
        divisors.append(where(larger < math.inf, larger, divisors[-1]))
    rest = size = abs(a)
    for divisor in reversed(divisors):
        rest = fma(-rint(rest / divisor), divisor, rest)
    rest = where(rest < 0, rest + divisors[0], rest)
    return where(size < divisors[0], a, times_sign(rest, a))


def _float_floordiv(a: Traced, b: Traced) -> Traced:
    rest, ratio = _fmod(a, b), a / b
    nearly_whole = (a - rest) / b
    nearly_whole = where(_opposes(rest, b), nearly_whole - 1, nearly_whole)
    whole = apply(FLOOR, nearly_whole)
    whole = where(nearly_whole - whole > 0.5, whole + 1, whole)
    return where(b == 0, ratio, where(nearly_whole == 0, times_sign(a.like(0), ratio), whole))
