"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from tiledsl import graph as g
from tiledsl.graph import composites
from tiledsl.graph.algebra import Node, Shape
from tiledsl.ir.dtypes import DType, bool_, f8e8m0, f64
from tiledsl.onnx._operators.table import LOWERINGS, Context, Lowering, lowers, unsupported
from tiledsl.onnx._reading import dtype_of


def _divide(a: Node, b: Node) -> Node:
    return a / b if a.dtype.is_float else composites.truncated_quotient(a, b)


def _power(base: Node, exponent: Node) -> Node:
    if base.dtype.is_float or not exponent.dtype.is_float:
        return g.power(base, g.broadcast_to(g.cast(exponent, base.dtype), _shape(base, exponent)))
    return g.cast(g.power(g.cast(base, f64), g.cast(exponent, f64)), base.dtype)


def _shape(*nodes: Node) -> Shape:
    return g.broadcast_shapes(*(node.shape for node in nodes))


def _softplus(x: Node) -> Node:
    return g.maximum(x, 0) + g.log1p(g.exp(-g.absolute(x)))


def _folding(combine: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    return lambda *operands: functools.reduce(combine, operands)


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "Abs": g.absolute,
    "Acosh": composites.acosh,
    "Add": operator.add,
    "And": operator.and_,
    "Asinh": composites.asinh,
    "Atanh": composites.atanh,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": g.ceil,
    "Cos": g.cos,
    "Cosh": composites.cosh,
    "Div": _divide,
    "Equal": g.equal,
    "Erf": g.erf,
    "Exp": g.exp,
    "Expm1": g.expm1,
    "Floor": g.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Identity": lambda x: x,
    "IsNaN": lambda x: g.isnan(g.widened(x)),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": g.log,
    "Log1p": g.log1p,
    "Max": _folding(g.maximum),
    "Mean": lambda *operands: functools.reduce(operator.add, operands) / len(operands),
    "Min": _folding(g.minimum),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "PRelu": lambda x, slope: g.where(x < 0, x * slope, x),
    "Pow": _power,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: g.maximum(x, 0),
    "Round": g.rint,
    "Sigmoid": g.sigmoid,
    "Sign": g.sign,
    "Sin": g.sin,
    "Sinh": composites.sinh,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + g.absolute(x)),
    "Sqrt": g.sqrt,
    "Sub": operator.sub,
    "Sum": _folding(operator.add),
    "Tan": composites.tan,
    "Tanh": g.tanh,
    "Where": g.where,
    "Xor": operator.xor,
}


def _broadcasting(function: Callable[..., Node]) -> Lowering:
    return lambda at, *operands: function(*at.sizes.broadcast(*operands))


LOWERINGS.update({name: _broadcasting(function) for name, function in _FUNCTIONS.items()})


@lowers("Mod")
def _mod(at: Context, a: Node, b: Node, *, fmod: int) -> Node:
    return (composites.truncated_remainder if fmod else g.remainder)(*at.sizes.broadcast(a, b))


@lowers("BitShift")
def _shift(at: Context, x: Node, count: Node, *, direction: str) -> Node:
    return (g.left_shift if direction == "LEFT" else g.right_shift)(*at.sizes.broadcast(x, count))


@lowers("Cast")
def _cast(at: Context, x: Node, *, to: int) -> Node:
    return _converted(x, dtype_of(to))


@lowers("CastLike")
def _cast_like(at: Context, x: Node, like: Node) -> Node:
    return _converted(x, like.dtype)


def _converted(x: Node, dtype: DType) -> Node:
    if dtype is f8e8m0:
        raise unsupported("to", "FLOAT8E8M0")
    return g.cast(x, dtype)


@lowers("IsInf")
def _is_inf(at: Context, x: Node, *, detect_negative: int, detect_positive: int) -> Node:
    wide, found = g.widened(x), g.full(x.shape, False, bool_)
    for wanted, infinity in (detect_negative, -math.inf), (detect_positive, math.inf):
        found = found | g.equal(wide, infinity) if wanted else found
    return found


@lowers("Clip")
def _clip(
    at: Context, x: Node, min: Node | float | None = None, max: Node | float | None = None
) -> Node:
    x = x if min is None else g.maximum(x, min)
    return x if max is None else g.minimum(x, max)


@lowers("LeakyRelu")
def _leaky_relu(at: Context, x: Node, *, alpha: float) -> Node:
    return g.where(x < 0, x * alpha, x)


@lowers("Elu", "Selu")
def _elu(at: Context, x: Node, *, alpha: float, gamma: float = 1.0) -> Node:
    return g.where(x < 0, g.expm1(x) * alpha, x) * gamma


@lowers("HardSigmoid")
def _hard_sigmoid(at: Context, x: Node, *, alpha: float, beta: float) -> Node:
    return _clip(at, x * alpha + beta, 0, 1)


@lowers("Gelu")
def _gelu(at: Context, x: Node, *, approximate: str) -> Node:
    return g.gelu(x, approximate == "tanh")


@lowers("Dropout")
def _dropout(
    at: Context,
    x: Node,
    ratio: Node | float | None = None,
    training_mode: Node | None = None,
    *,
    seed: int = 0,
) -> tuple[Node, Node]:
    drops = ratio is None or (isinstance(ratio, Node) and training_mode and at.scalar(ratio))
    if training_mode and at.scalar(training_mode) and drops:
        raise unsupported("training_mode", True)
    return x, g.full(x.shape, 1, bool_ if at.opset >= 10 else x.dtype)
