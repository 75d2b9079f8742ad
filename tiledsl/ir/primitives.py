"""Elementwise primitives, and the core ones that every backend implements.

All others are defined in `tiledsl.numerics`, by an expansion into these.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.frozen import frozen
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, Kind
from tiledsl.ir.fused import fused_multiply_add

Elements = NDArray[Any]

BOOLS = frozenset({Kind.BOOL})
INTEGERS = frozenset({Kind.SIGNED, Kind.UNSIGNED})
FLOATS = frozenset({Kind.FLOAT})
NUMBERS = INTEGERS | FLOATS
BITS = INTEGERS | BOOLS
ALL = NUMBERS | BOOLS


class Form(Enum):
    """How the dtypes of a primitive's operands and result relate."""

    SAME = "operands and result share one dtype"
    PREDICATE = "operands share one dtype, and the result is bool"
    SELECT = "a bool, then operands of the result's dtype"
    CONVERT = "one operand, and any result"


@frozen(eq=False)
class Primitive:
    name: str
    arity: int
    kinds: frozenset[Kind]
    """The operands that it takes."""
    meaning: Callable[..., Any]
    """Its value on NumPy arrays. A conversion is also given the result's dtype."""
    form: Form = Form.SAME

    def evaluate(self, dtype: DType, *operands: Elements) -> Elements:
        """Applies the primitive, for a result of `dtype`."""
        extra = (dtype,) if self.form is Form.CONVERT else ()
        with np.errstate(all="ignore"):
            return np.asarray(self.meaning(*operands, *extra)).astype(dtype.numpy, copy=False)

    def __repr__(self) -> str:
        return self.name


def _truncated_quotient(a: Elements, b: Elements) -> Elements:
    return np.asarray((a - np.fmod(a, b)) // b)


def _bitcast(value: Elements, dtype: DType) -> Elements:
    return np.asarray(value).view(dtype.numpy)


ADD = Primitive("add", 2, NUMBERS, np.add)
SUB = Primitive("sub", 2, NUMBERS, np.subtract)
MUL = Primitive("mul", 2, NUMBERS, np.multiply)
DIV = Primitive("div", 2, FLOATS, np.divide)
FMA = Primitive("fma", 3, FLOATS, fused_multiply_add)
NEG = Primitive("neg", 1, NUMBERS, np.negative)
ABS = Primitive("abs", 1, NUMBERS, np.abs)
SQRT = Primitive("sqrt", 1, FLOATS, np.sqrt)
FLOOR = Primitive("floor", 1, FLOATS, np.floor)
CEIL = Primitive("ceil", 1, FLOATS, np.ceil)
ROUND = Primitive("round", 1, FLOATS, np.rint)
MAXIMUM = Primitive("maximum", 2, NUMBERS, np.maximum)
MINIMUM = Primitive("minimum", 2, NUMBERS, np.minimum)

# The machine's own division and shifts. They are undefined for a divisor of 0, for the least
# integer over -1, and for a count outside the width, so `tiledsl.numerics` wraps them for users.
QUOTIENT = Primitive("quotient", 2, INTEGERS, _truncated_quotient)
REMAINDER = Primitive("remainder", 2, INTEGERS, np.fmod)
SHL = Primitive("shl", 2, INTEGERS, np.left_shift)
SHR = Primitive("shr", 2, INTEGERS, np.right_shift)

AND = Primitive("and", 2, BITS, np.bitwise_and)
OR = Primitive("or", 2, BITS, np.bitwise_or)
XOR = Primitive("xor", 2, BITS, np.bitwise_xor)
NOT = Primitive("not", 1, BITS, np.invert)

EQ = Primitive("eq", 2, ALL, np.equal, Form.PREDICATE)
NE = Primitive("ne", 2, ALL, np.not_equal, Form.PREDICATE)
LT = Primitive("lt", 2, ALL, np.less, Form.PREDICATE)
LE = Primitive("le", 2, ALL, np.less_equal, Form.PREDICATE)

SELECT = Primitive("select", 3, ALL, np.where, Form.SELECT)
CAST = Primitive("cast", 1, ALL, convert, Form.CONVERT)
BITCAST = Primitive("bitcast", 1, NUMBERS, _bitcast, Form.CONVERT)
