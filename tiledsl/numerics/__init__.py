"""The elementwise primitives that are not core, and their rewriting into those that are."""

import math

import numpy as np

from tiledsl.ir.primitives import FLOATS, INTEGERS, NUMBERS, Form, Primitive

EXP = Primitive("exp", 1, FLOATS, np.exp)
EXP2 = Primitive("exp2", 1, FLOATS, np.exp2)
EXPM1 = Primitive("expm1", 1, FLOATS, np.expm1)
LOG = Primitive("log", 1, FLOATS, np.log)
LOG2 = Primitive("log2", 1, FLOATS, np.log2)
LOG1P = Primitive("log1p", 1, FLOATS, np.log1p)
RSQRT = Primitive("rsqrt", 1, FLOATS, lambda x: 1 / np.sqrt(x))
SIN = Primitive("sin", 1, FLOATS, np.sin)
COS = Primitive("cos", 1, FLOATS, np.cos)
TANH = Primitive("tanh", 1, FLOATS, np.tanh)
ERF = Primitive("erf", 1, FLOATS, np.vectorize(math.erf, otypes=[np.float64]))
SIGMOID = Primitive("sigmoid", 1, FLOATS, lambda x: 1 / (1 + np.exp(-x.astype(np.float64))))
POW = Primitive("pow", 2, NUMBERS, np.power)
SIGN = Primitive("sign", 1, NUMBERS, np.sign)
ISNAN = Primitive("isnan", 1, NUMBERS, np.isnan, Form.PREDICATE)
ISINF = Primitive("isinf", 1, NUMBERS, np.isinf, Form.PREDICATE)
FLOORDIV = Primitive("floordiv", 2, NUMBERS, np.floor_divide)
MOD = Primitive("mod", 2, NUMBERS, np.mod)
SHIFT_LEFT = Primitive("shift_left", 2, INTEGERS, np.left_shift)
SHIFT_RIGHT = Primitive("shift_right", 2, INTEGERS, np.right_shift)

FUNCTIONS = {
    p.name: p
    for p in (EXP, EXP2, EXPM1, LOG, LOG2, LOG1P, RSQRT, SIN, COS, TANH, ERF, SIGMOID)
    + (POW, SIGN, ISNAN, ISINF)
}
"""The primitives that a kernel calls as `tile.<name>`."""
