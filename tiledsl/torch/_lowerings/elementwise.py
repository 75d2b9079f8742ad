"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tiledsl import graph as g
from tiledsl.graph import Node, composites
from tiledsl.graph.algebra import Operand
from tiledsl.ir.dtypes import bool_, f32
from tiledsl.ir.expr import Expr
from tiledsl.torch._lowerings.table import Result, as_dtype, as_node, aten, common_dtype, lowers

Function = Callable[..., Node]


def _in_dtype_of_result(function: Function) -> Function:
    def lowering(result: Result, *operands: Operand) -> Node:
        if not any(isinstance(each, Node) for each in operands):
            operands = (as_node(operands[0], result.dtype), *operands[1:])
        return function(*(as_dtype(each, result.dtype) for each in operands))

    return lowering


def _in_common_dtype(function: Function) -> Function:
    def lowering(result: Result, a: Operand, b: Operand) -> Node:
        dtype = common_dtype(a, b)
        return function(as_dtype(a, dtype), as_dtype(b, dtype))

    return lowering


def _trunc(x: Node) -> Node:
    return g.where(x < 0, g.ceil(x), g.floor(x)) if x.dtype.is_float else x


def _fmod(a: Operand, b: Operand) -> Node:
    dtype = next(each.dtype for each in (a, b) if isinstance(each, Node))
    return composites.truncated_remainder(as_node(a, dtype), as_node(b, dtype))


def _ignoring_nan(extreme: Function) -> Function:
    def function(a: Node, b: Node) -> Node:
        if not a.dtype.is_float:
            return extreme(a, b)
        return g.where(g.isnan(a), b, g.where(g.isnan(b), a, extreme(a, b)))

    return function


_ARITHMETIC: dict[str, Any] = {
    "abs": g.absolute, "neg": operator.neg, "floor": g.floor, "ceil": g.ceil, "trunc": _trunc,
    "sqrt": g.sqrt, "rsqrt": g.rsqrt, "exp": g.exp, "exp2": g.exp2, "expm1": g.expm1, "log": g.log,
    "log2": g.log2, "log1p": g.log1p, "sin": g.sin, "cos": g.cos, "tanh": g.tanh, "erf": g.erf,
    "sigmoid": g.sigmoid, "pow": g.power, "maximum": g.maximum,
    "minimum": g.minimum, "remainder": g.remainder, "floor_divide": g.floor_divide, "fmod": _fmod,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert, "logical_and": operator.and_, "logical_or": operator.or_,
    "logical_xor": operator.xor, "logical_not": operator.invert, "bitwise_left_shift": g.left_shift,
    "bitwise_right_shift": g.right_shift, "__lshift__": g.left_shift, "__rshift__": g.right_shift,
    "reciprocal": lambda x: 1 / x, "relu": lambda x: g.maximum(x, 0),
    "silu": lambda x: x * g.sigmoid(x), "tan": composites.tan, "sinh": composites.sinh,
    "cosh": composites.cosh, "asinh": composites.asinh, "acosh": composites.acosh,
    "atanh": composites.atanh, "fmax": _ignoring_nan(g.maximum), "fmin": _ignoring_nan(g.minimum),
    "log10": lambda x: g.log2(x) * math.log10(2),
}  # fmt: skip
_COMPARISONS: dict[str, Any] = {
    "eq": g.equal, "ne": g.not_equal, "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge,
}  # fmt: skip

for _name, _function in _ARITHMETIC.items():
    lowers(getattr(aten, _name))(_in_dtype_of_result(_function))
for _name, _function in _COMPARISONS.items():
    lowers(getattr(aten, _name))(_in_common_dtype(_function))


def _scaled(result: Result, x: Operand, alpha: Any) -> Any:
    return as_dtype(x, result.dtype) if alpha == 1 else as_node(x, result.dtype) * alpha


@lowers(aten.add)
def _add(result: Result, a: Operand, b: Operand, alpha: Any = 1) -> Any:
    return as_node(a, result.dtype) + _scaled(result, b, alpha)


@lowers(aten.sub)
def _sub(result: Result, a: Operand, b: Operand, alpha: Any = 1) -> Any:
    return as_node(a, result.dtype) - _scaled(result, b, alpha)


def _scaling(function: Function, result: Result, a: Operand, b: Operand) -> Node:
    """Torch does not round a factor of rank 0, or a size, to the narrow floats that it scales."""
    dtypes = (each.dtype for each in (a, b) if isinstance(each, Node) and not each.rank)
    is_wider = isinstance(b, Expr) or any(dtype is not result.dtype for dtype in dtypes)
    dtype = f32 if result.dtype.is_narrow_float and is_wider else result.dtype
    return function(as_node(a, dtype), as_dtype(b, dtype))


@lowers(aten.mul)
def _mul(result: Result, a: Operand, b: Operand) -> Node:
    return _scaling(operator.mul, result, a, b)


@lowers(aten.div, aten.true_divide)
def _div(result: Result, a: Operand, b: Operand, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return _scaling(operator.truediv, result, a, b)
    a, b = as_node(a, result.dtype), as_dtype(b, result.dtype)
    if rounding_mode == "floor":
        return g.floor_divide(a, b)
    if result.dtype.is_float:
        return _trunc(a / b)
    return composites.truncated_quotient(a, as_node(b, a.dtype))


@lowers(aten.round)
def _round(result: Result, x: Node) -> Node:
    return g.rint(x)


@lowers(aten.sign)
def _sign(result: Result, x: Node) -> Node:
    """Unlike NumPy's, it is 0 for NaN."""
    return x if x.dtype is bool_ else g.cast(x > 0, x.dtype) - g.cast(x < 0, x.dtype)


@lowers(aten.isnan)
def _isnan(result: Result, x: Node) -> Node:
    return g.isnan(x) if x.dtype.is_float else g.full(x.shape, False, bool_)


@lowers(aten.isinf)
def _isinf(result: Result, x: Node) -> Node:
    return g.isinf(x) if x.dtype.is_float else g.full(x.shape, False, bool_)


@lowers(aten.where)
def _where(result: Result, condition: Node, a: Operand, b: Operand) -> Node:
    return g.where(condition, as_node(a, result.dtype), as_node(b, result.dtype))


@lowers(aten.clamp)
def _clamp(result: Result, x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    x = g.cast(x, result.dtype)
    x = x if min is None else g.maximum(x, as_dtype(min, x.dtype))
    return x if max is None else g.minimum(x, as_dtype(max, x.dtype))


@lowers(aten.gelu)
def _gelu(result: Result, x: Node, approximate: str = "none") -> Node:
    return g.gelu(x, approximate == "tanh")
