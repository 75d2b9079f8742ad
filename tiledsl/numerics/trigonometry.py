"""Sine and cosine, of arguments of any size.

An angle is measured in turns, `x / (2 pi)`, of which only the fraction counts. A large `x` is a
multiple of a large power of two, so the leading bits of `1 / (2 pi)` give it only whole turns.
Each window of exponents therefore has its own factor, from which those bits are left out.
"""

from __future__ import annotations

from fractions import Fraction
from functools import cache

import numpy as np

from tiledsl.ir.dtypes import DType, f32, f64
from tiledsl.numerics.coefficients import COS_TAIL, SIN_TAIL, TURNS_PER_RADIAN
from tiledsl.numerics.derived import derived
from tiledsl.numerics.floats import (
    FORMATS,
    PI,
    exact_product,
    exact_sum,
    horner,
    low_bits,
    times_sign,
)
from tiledsl.numerics.tracing import Traced, fma, rint, where

WINDOWS: dict[DType, tuple[int, int]] = {f32: (21, 2), f64: (38, 4)}
"""The exponents in a window, and the `f64` words in its factor. They leave enough bits for the
floats nearest to a multiple of a quarter turn, which lie 2**-32 and 2**-64 turns from it."""

LIFT = 2**256
"""Keeps the last words of the factors for huge `f64` from underflowing."""


@derived(np.sin)
def SIN(x: Traced) -> Traced:
    return times_sign(_sine(abs(x), quarters_ahead=0), x)


@derived(np.cos)
def COS(x: Traced) -> Traced:
    return _sine(abs(x), quarters_ahead=1)


def _sine(size: Traced, quarters_ahead: int) -> Traced:
    form = FORMATS[size.dtype]
    quarters, r = _reduce_f32(size) if size.dtype is f32 else _reduce_f64(size)
    quadrant = low_bits(quarters, quarters_ahead).astype(form.integer)
    square = r * r
    sine = fma(horner(SIN_TAIL, square) * square, r, r)
    cosine = fma(horner(COS_TAIL, square), square, 1.0)
    negated = (quadrant << size.dtype.bits - 2).view(size.dtype)
    return times_sign(where((quadrant & 1) == 0, sine, cosine), negated)


def _reduce_f32(size: Traced) -> tuple[Traced, Traced]:
    """Whole quarter turns, as an `f64`, and the radians that remain."""
    x = size.astype(f64)
    high, low = _factor(x, f32, unit=4, lift=1)
    quarters = rint(x * high)
    return quarters, (fma(x, low, fma(x, high, -quarters)) * float(PI / 2)).astype(f32)


def _reduce_f64(size: Traced) -> tuple[Traced, Traced]:
    *words, last = _factor(size, f64, unit=1, lift=LIFT)
    x = where(size < _window_starts(f64)[0], size, size * (1 / LIFT))
    *terms, low = (part for word in words for part in exact_product(x, word))
    # Only the first three can hold whole turns.
    first, *others = [term - rint(term) for term in terms[:3]] + terms[3:]
    quarters = rint(4 * sum(others, first))
    high, low = fma(quarters, -0.25, first), fma(x, last, low)
    for term in others:
        high, error = exact_sum(high, term)
        low = low + error
    turn, turn_low = FORMATS[f64].split(2 * PI)
    r = fma(high, turn, fma(high, turn_low, low * turn))
    return quarters, where(size < 0.75, size, r)


def _factor(x: Traced, dtype: DType, unit: int, lift: int) -> list[Traced]:
    """The words of `unit / (2 pi)` for the window of `x`, times `lift` in all but the first."""
    words = [x.like(unit * word) for word in _words(dtype, 0, 1)]
    for window, start in enumerate(_window_starts(dtype), 1):
        reached = x >= start
        pairs = zip(_words(dtype, window, lift), words, strict=True)
        words = [where(reached, unit * word, earlier) for word, earlier in pairs]
    return words


def _window_starts(dtype: DType) -> list[float]:
    form, (width, _) = FORMATS[dtype], WINDOWS[dtype]
    return [2.0**e for e in range(form.fraction_bits + width, form.bias + 1, width)]


@cache
def _words(dtype: DType, window: int, lift: int) -> tuple[float, ...]:
    width, count = WINDOWS[dtype]
    ulp = 2 ** (window * width)
    rest = Fraction(int(TURNS_PER_RADIAN, 16) * ulp, 16 ** len(TURNS_PER_RADIAN)) % 1
    # A first word that ends early keeps the sum of the first terms exact.
    first = Fraction(round(rest * 2**52), 2**52)
    words = [first * lift / ulp]
    while len(words) < count:
        words.append(Fraction(float(rest * lift / ulp - sum(words))))
    return tuple(map(float, words))
