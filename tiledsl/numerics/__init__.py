"""The elementwise primitives that are not core, and their rewriting into those that are."""

from tiledsl.numerics.arithmetic import FLOORDIV, ISINF, ISNAN, MOD, SHIFT_LEFT, SHIFT_RIGHT, SIGN
from tiledsl.numerics.derived import FUNCTIONS, Derived
from tiledsl.numerics.exponential import EXP, EXP2, EXPM1, SCALE
from tiledsl.numerics.legalization import Native, is_legal, legalize
from tiledsl.numerics.logarithm import LOG, LOG1P, LOG2
from tiledsl.numerics.power import POW, RSQRT
from tiledsl.numerics.sigmoids import ERF, ROUGH_DIV, SIGMOID, TANH
from tiledsl.numerics.trigonometry import COS, SIN

__all__ = [
    "COS", "ERF", "EXP", "EXP2", "EXPM1", "FLOORDIV", "FUNCTIONS", "ISINF", "ISNAN", "LOG",
    "LOG1P", "LOG2", "MOD", "POW", "ROUGH_DIV", "RSQRT", "SCALE", "SHIFT_LEFT", "SHIFT_RIGHT",
    "SIGMOID", "SIGN", "SIN", "TANH", "Derived", "Native", "is_legal", "legalize",
]  # fmt: skip
