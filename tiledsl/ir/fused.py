"""The meaning of a fused multiply-add, which NumPy lacks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]

_FAR = 200
"""Past this difference in exponents, the smaller term only decides the direction of rounding."""


def fused_multiply_add(a: Floats, b: Floats, c: Floats) -> Floats:
    """`a * b + c` as an `f64`. Narrower operands have an exact product there."""
    if a.dtype != np.float64:
        return np.asarray(a.astype(np.float64) * b.astype(np.float64) + c.astype(np.float64))
    (a_part, a_power), (b_part, b_power), (c_part, c_power) = map(np.frexp, (a, b, c))
    power = a_power + b_power
    product, product_error = _exact_product(a_part, b_part)
    total, total_error = _exact_sum(product, np.ldexp(c_part, np.maximum(c_power - power, -_FAR)))
    fused = np.ldexp(total + _sum_rounded_to_odd(product_error, total_error), power)
    c_dominates = ~np.isfinite(c) | (c != 0) & (c_power - power > _FAR)
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    return np.where(ordinary, np.where(c_dominates, c, fused), a * b + c)


def _exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Dekker's product, for factors below 1."""
    a_high, b_high = (np.rint(x * 2**26) / 2**26 for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _exact_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _sum_rounded_to_odd(a: Floats, b: Floats) -> Floats:
    """Unlike a sum rounded to nearest, this cannot make a false tie in a later rounding."""
    total, error = _exact_sum(a, b)
    settled = (error == 0) | (np.asarray(total).view(np.int64) & 1 == 1)
    return np.where(settled, total, np.nextafter(total, np.copysign(np.inf, error)))
