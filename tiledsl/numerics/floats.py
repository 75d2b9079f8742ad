"""The anatomy of `f32` and `f64`, and the exact arithmetic that expansions share.

Backends may fuse a product with the sum that uses it, but must not reorder sums.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType, f32, f64, i32, i64
from tiledsl.numerics.coefficients import Polynomial
from tiledsl.numerics.tracing import Operand, Traced, fma

LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
PI = Fraction("3.14159265358979323846264338327950288419716939937")
LOG2E = float(1 / LN2)


@frozen()
class Format:
    dtype: DType
    integer: DType
    """The signed integer that holds its bits."""
    fraction_bits: int
    bias: int

    @property
    def sign_bit(self) -> int:
        return -1 << self.dtype.bits - 1

    @property
    def least_exponent(self) -> int:
        """That of the smallest subnormal."""
        return 1 - self.bias - self.fraction_bits

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self.dtype.numpy).view(self.integer.numpy))

    def split(self, number: Fraction) -> tuple[float, float]:
        """The nearest float, and the nearest to what is left."""
        high = float(self.dtype.numpy.type(float(number)))
        return high, float(number - Fraction(high))


FORMATS: dict[DType, Format] = {f32: Format(f32, i32, 23, 127), f64: Format(f64, i64, 52, 1023)}


def bits(x: Traced) -> Traced:
    return x.view(FORMATS[x.dtype].integer)


def times_sign(magnitude: Traced, x: Traced) -> Traced:
    """`magnitude`, negated where the sign bit of `x` is set."""
    return (bits(magnitude) ^ (bits(x) & FORMATS[x.dtype].sign_bit)).view(x.dtype)


def low_bits(n: Traced, offset: int = 0) -> Traced:
    """An integer whose low bits are those of `n + offset`, for a small whole float `n`."""
    return bits(n + (1.5 * 2 ** FORMATS[n.dtype].fraction_bits + offset))


def power_of_two(n: Traced, offset: int = 0) -> Traced:
    """`2 ** (n + offset)`, which must be a normal number, for a whole float `n`."""
    form = FORMATS[n.dtype]
    return (low_bits(n, form.bias + offset) << form.fraction_bits).view(n.dtype)


def horner(polynomial: Polynomial, x: Traced) -> Traced:
    *lower, highest = polynomial[x.dtype]
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def exact_product(a: Traced, b: Operand) -> tuple[Traced, Traced]:
    """The rounded product and its error."""
    # Written as `a * b`, it could be fused into a later sum, which would count the error twice.
    product = fma(a, b, 0.0)
    return product, fma(a, b, -product)


def exact_sum(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    """The rounded sum and its error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def ordered_sum(larger: Operand, smaller: Traced) -> tuple[Traced, Traced]:
    """As `exact_sum`, where the first operand is zero or the larger in magnitude."""
    total = smaller + larger
    return total, smaller - (total - larger)
