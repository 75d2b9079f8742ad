"""Elementwise operations. Tensors broadcast and must share a dtype, which numbers adopt."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tiledsl import numerics
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import GraphError, Index, Literal, Map, Node, Operand, Shape
from tiledsl.graph.views import broadcast_shapes, broadcast_to, full, indices
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, bf16, bool_, f32, i64
from tiledsl.ir.expr import Expr, as_expr
from tiledsl.ir.primitives import Form, Primitive

_OF_BOOLS = {prim.ADD: prim.OR, prim.MAXIMUM: prim.OR, prim.MUL: prim.AND, prim.MINIMUM: prim.AND}
_KEEP_INTEGERS = (prim.FLOOR, prim.CEIL, prim.ROUND)
_ON_INDICES = {
    prim.ADD: operator.add,
    prim.SUB: operator.sub,
    prim.MUL: operator.mul,
    prim.NEG: operator.neg,
}
_LOGIT: tuple[Any, ...] = (5.749677e-06, -0.00090851, 0.07534355, 1.5932126)
"""The logit of the normal distribution, over `x`, as a polynomial in `x * x`. It takes a fifth of
the work of `erf`. Wherever the distribution exceeds 1e-4, it is off by under 0.08% of it: less
than half of what rounding to `bf16` may add."""
_SMALL = 1 << 31
"""Integers past this may be meant to wrap, which indices never do."""


def apply(primitive: Primitive, *operands: Operand) -> Node:
    dtype, arguments = _unified(primitive, operands)
    if dtype is bool_:
        primitive = _OF_BOOLS.get(primitive, primitive)
    if primitive in _KEEP_INTEGERS and not dtype.is_float:
        return arguments[0]
    if dtype.kind not in primitive.kinds or (dtype.is_float and dtype.bits < 16):
        raise GraphError(f"{primitive} does not take {dtype}")
    return mapped(primitive, bool_ if primitive.form is Form.PREDICATE else dtype, *arguments)


def where(condition: Node, x: Operand, y: Operand) -> Node:
    dtype, choices = _unified(prim.SELECT, (x, y))
    return mapped(prim.SELECT, dtype, cast(condition, bool_), *choices)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else mapped(prim.CAST, dtype, x)


def widened(x: Node) -> Node:
    """Narrow floats as `f32`."""
    return cast(x, f32) if x.dtype.is_narrow_float else x


def mapped(primitive: Primitive, dtype: DType, *operands: Node) -> Node:
    """Of operands whose dtypes are known to fit."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    arguments = tuple(broadcast_to(operand, shape) for operand in operands)
    return _folded(primitive, dtype, shape, arguments) or Map(shape, dtype, primitive, arguments)


def _unified(primitive: Primitive, operands: tuple[Operand, ...]) -> tuple[DType, list[Node]]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Node)}
    if len(dtypes) != 1:
        raise GraphError(f"{primitive} takes tensors of one dtype, not {operands}")
    (dtype,) = dtypes

    def adopted(operand: Operand) -> Node:
        if isinstance(operand, Node):
            return operand
        if isinstance(operand, Expr):
            return cast(indices((), operand), dtype)
        # Arithmetic on narrow floats is done in f32, so a factor need not be rounded first.
        if dtype.is_narrow_float and primitive.form is Form.SAME:
            return Literal((), dtype, float(operand))
        return full((), operand, dtype)

    return dtype, list(map(adopted, operands))


def index_of(x: Node) -> Expr | None:
    """Its elements as an expression of their coordinates, if they are that."""
    if isinstance(x, Literal) and x.dtype is i64 and abs(x.value) < _SMALL:
        return as_expr(int(x.value))
    return x.expr if isinstance(x, Index) else None


def _folded(
    primitive: Primitive, dtype: DType, shape: Shape, arguments: tuple[Node, ...]
) -> Node | None:
    literals = [argument for argument in arguments if isinstance(argument, Literal)]
    if len(literals) == len(arguments):
        values = (np.asarray(each.value).astype(each.dtype.numpy) for each in literals)
        return full(shape, primitive.evaluate(dtype, *values).item(), dtype)
    exprs = [expr for expr in map(index_of, arguments) if expr is not None]
    if len(exprs) == len(arguments):
        return _on_indices(primitive, shape, exprs)
    match primitive, arguments:
        case prim.SELECT, (Literal(value=holds), x, y):
            return x if holds else y
        case prim.AND | prim.OR, (Literal() as fixed, x) | (x, Literal() as fixed) if (
            dtype is bool_
        ):
            return x if fixed.value == (primitive is prim.AND) else fixed
        case prim.MUL, (Literal(value=1), x) | (x, Literal(value=1)):
            return x
        case prim.SUB, (x, Literal(value=0)) if dtype.is_integer:
            return x
        case prim.ADD, (Literal(value=0), x) | (x, Literal(value=0)) if dtype.is_integer:
            return x
    return None


def _on_indices(primitive: Primitive, shape: Shape, exprs: list[Expr]) -> Node | None:
    if primitive in _ON_INDICES:
        result = _ON_INDICES[primitive](*exprs)  # type: ignore[operator]
        is_small = all(abs(factor) < _SMALL for _, factor in result.terms)
        return indices(shape, result) if is_small else None
    if primitive in (prim.LT, prim.LE):
        slack = exprs[1] - exprs[0] - int(primitive is prim.LT)
        for holds, proof in ((True, slack), (False, -slack - 1)):
            if ix.nonnegative(proof, shape):
                return full(shape, holds, bool_)
    return None


def power(x: Operand, exponent: Operand) -> Node:
    if isinstance(exponent, Literal) and isinstance(x, Node) and x.shape == exponent.shape:
        exponent = exponent.value
    if isinstance(x, Node) and isinstance(exponent, int | float) and exponent in (1, 2, 3):
        return functools.reduce(operator.mul, [x] * int(exponent))
    return apply(numerics.POW, x, exponent)


def gelu(x: Node, approximate: bool = False) -> Node:
    if approximate:
        # `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`.
        return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    if x.dtype is bf16:
        square = x * x
        return x * sigmoid(x * functools.reduce(lambda total, c: square * total + c, _LOGIT))
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def _function(primitive: Primitive) -> Callable[..., Node]:
    return functools.partial(apply, primitive)


equal, not_equal = _function(prim.EQ), _function(prim.NE)
maximum, minimum = _function(prim.MAXIMUM), _function(prim.MINIMUM)
floor_divide, remainder = _function(numerics.FLOORDIV), _function(numerics.MOD)
left_shift, right_shift = _function(numerics.SHIFT_LEFT), _function(numerics.SHIFT_RIGHT)
absolute, sign = _function(prim.ABS), _function(numerics.SIGN)
floor, ceil, rint = _function(prim.FLOOR), _function(prim.CEIL), _function(prim.ROUND)
isnan, isinf = _function(numerics.ISNAN), _function(numerics.ISINF)
sqrt, rsqrt = _function(prim.SQRT), _function(numerics.RSQRT)
exp, exp2, expm1 = _function(numerics.EXP), _function(numerics.EXP2), _function(numerics.EXPM1)
log, log2, log1p = _function(numerics.LOG), _function(numerics.LOG2), _function(numerics.LOG1P)
sin, cos, tanh = _function(numerics.SIN), _function(numerics.COS), _function(numerics.TANH)
erf, sigmoid = _function(numerics.ERF), _function(numerics.SIGMOID)
