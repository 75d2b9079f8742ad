"""Cheaper `f32` math where narrow floats hide the difference.

That is so for what derives from a product of narrow floats, whose own error is larger, and for
what comes from narrow floats and is only summed or rounded to them again. A positive scale also
moves past masks and maxima, into the exponent:

    s = select mask, x * scale, -inf          s = select mask, x, -inf
    m = reduce max s                    =>    m = (reduce max s) * scale
    p = exp(s - m)                            p = exp2(fma(s, scale * log2(e), -m * log2(e)))
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tiledsl import numerics
from tiledsl.codegen.gpu.leeway import feeding_steps, hidden_by_rounding
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import f32
from tiledsl.ir.primitives import Elements, Primitive
from tiledsl.ir.traversal import definitions, operands, results, rewrite, users
from tiledsl.ir.types import Value

_LOG2E = math.log2(math.e)
_SCALE_RANGE = 2.0**-40, 2.0**40
_LINEAR = (prim.MUL, prim.ADD, prim.SUB, prim.SELECT)
_KEEP_POSITIVE = (prim.CAST, prim.SQRT, numerics.RSQRT, prim.MUL, prim.DIV)


@frozen()
class Approximations:
    """A chip's fast `f32` functions, each good to about two ulps."""

    exp2: Primitive
    exp2_flushing: Primitive
    """Gives 0 for a subnormal result."""
    reciprocal_flushing: Primitive


def flushed(x: Elements) -> Elements:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0 * x, x)


def coarsen(region: ops.Region, positive: Iterable[Value], fast: Approximations) -> ops.Region:
    """`positive` are scalars from outside that lie well inside the range of `f32`."""
    return rewrite(region, _Coarsener(region, set(positive), fast).rule)


class _Coarsener:
    def __init__(self, region: ops.Region, positive: set[Value], fast: Approximations) -> None:
        self._fast, self._made = fast, definitions(region)
        self._users, self._hidden = users(region), hidden_by_rounding(region)
        self._exact = feeding_steps(region)
        self._positive = dict.fromkeys(positive, 1)
        """Positive scalars, with how many factors each has. Three could leave the range."""
        self._blurred: set[Value] = set()
        self._factored: dict[Value, tuple[Value, Value | None]] = {}
        """Products, perhaps masked, that are a tile times a positive scale."""

    def rule(self, op: ops.Op) -> list[ops.Op] | None:
        if isinstance(op, UnitDot) and op.result.dtype is f32:
            self._factored[op.result] = op.result, None
            self._blurred.add(op.result)
        if isinstance(op, ops.Loop):
            pairs = zip(op.results, op.body.yields, strict=False)
            self._blurred.update(result for result, value in pairs if value in self._blurred)
        if isinstance(op, ops.Map | ops.View | ops.Reduce) and self._blurred.intersection(
            operands(op)
        ):
            self._blurred.update(results(op))
        b = Builder(op.at)
        match op:
            case ops.Constant(result, number) if _SCALE_RANGE[0] <= number <= _SCALE_RANGE[1]:
                self._positive[result] = 1
            case ops.Map(result, primitive, given) if all(v in self._positive for v in given):
                factors = sum(self._positive[value] for value in given)
                if (
                    primitive in _KEEP_POSITIVE
                    and result.dtype.is_float
                    and result.dtype.bits >= 32
                    and factors <= 2
                ):
                    self._positive[result] = factors
            case ops.Reduce((result,), (tile,)) if (
                op.primitive is prim.MAXIMUM and tile in self._factored
            ):
                plain, scale = self._factored[tile]
                if scale:
                    b.add(replace(op, results=(peak := replace(result),), operands=(plain,)))
                    return b.defining(result, b.map(prim.MUL, peak, scale))
            case ops.Map(result) if result.dtype is f32 and result.shape:
                if (cheaper := self._cheaper(b, op)) and cheaper.shape == result.shape:
                    return b.defining(result, cheaper)
                self._factor(b, op)
                return [*b.ops, op]
        return None

    def _number(self, value: Value) -> ops.Number | None:
        made = self._made.get(value)
        return made.number if isinstance(made, ops.Constant) else None

    def _factor(self, b: Builder, op: ops.Map) -> None:
        known = [value for value in op.operands if value in self._factored]
        if len(known) != 1 or known[0].shape != op.result.shape:
            return
        plain, scale = self._factored[known[0]]
        other = next((value for value in reversed(op.operands) if value is not known[0]), known[0])
        if op.primitive is prim.SELECT and self._number(other) in (0, math.inf, -math.inf):
            masked = b.map(prim.SELECT, *(plain if v is known[0] else v for v in op.operands))
            self._factored[op.result] = masked, scale
        elif other in self._positive and not other.shape and scale is None:
            if op.primitive is prim.MUL:
                self._factored[op.result] = plain, other
            elif op.primitive is prim.DIV and other is op.operands[1]:
                self._factored[op.result] = plain, b.map(prim.DIV, _constant(b, 1), other)

    def _cheaper(self, b: Builder, op: ops.Map) -> Value | None:
        is_blurred, fast, x = op.result in self._blurred, self._fast, op.operands[0]
        if op.result in self._exact or not (is_blurred or op.result in self._hidden):
            return None

        def sigmoid(argument: Value, factor: float) -> Value:
            power = b.map(
                fast.exp2_flushing, b.map(prim.MUL, argument, _constant(b, -factor * _LOG2E))
            )
            return b.map(fast.reciprocal_flushing, b.map(prim.ADD, power, _constant(b, 1)))

        if op.primitive in (numerics.EXP, numerics.EXP2):
            exponent = self._times(b, x, _LOG2E if op.primitive is numerics.EXP else 1)
            # After a peak is subtracted, the results are weights beside a 1.
            shifted = self._made.get(x)
            is_weight = (
                isinstance(shifted, ops.Map)
                and shifted.primitive is prim.SUB
                and shifted.operands[1].shape != x.shape
            )
            return b.map(fast.exp2_flushing if is_blurred or is_weight else fast.exp2, exponent)
        is_gate = all(
            isinstance(u, ops.Map) and u.primitive is prim.MUL for u in self._users[op.result]
        )
        if op.primitive is numerics.SIGMOID and (is_blurred or is_gate):
            return sigmoid(x, 1)
        if op.primitive is numerics.TANH and is_blurred and self._is_exponent(op.result):
            # This form is exact only to 2e-7 in all, not in each digit, but `exp` asks no more.
            self._factored[op.result] = op.result, None
            return b.map(prim.FMA, sigmoid(x, 2), _constant(b, 2), _constant(b, -1))
        if op.primitive is prim.DIV and op.operands[1].shape != op.result.shape:
            return _by_reciprocal(b, *op.operands)
        for one, other in (op.operands, op.operands[::-1]) if op.primitive is prim.ADD else ():
            made = self._made.get(other)
            if (
                self._number(one) == 1
                and isinstance(made, ops.Map)
                and made.primitive is numerics.TANH
            ):
                return b.map(prim.MUL, sigmoid(made.operands[0], 2), _constant(b, 2))
        return None

    def _is_exponent(self, value: Value) -> bool:
        """Whether a tile only goes to a maximum and to `exp`, perhaps scaled, masked or shifted."""
        return all(
            (isinstance(op, ops.Reduce) and op.primitive is prim.MAXIMUM)
            or (
                isinstance(op, ops.Map)
                and (
                    op.primitive is numerics.EXP
                    or (op.primitive in _LINEAR and self._is_exponent(op.result))
                )
            )
            for op in self._users.get(value, ())
        )

    def _times(self, b: Builder, x: Value, factor: float) -> Value:
        match self._made.get(x):
            case ops.Map(_, prim.SUB, (left, right)) if (
                left in self._factored and right.shape != left.shape
            ):
                plain, scale = self._factored[left]
                slope = (
                    b.map(prim.MUL, scale, _constant(b, factor)) if scale else _constant(b, factor)
                )
                return b.map(prim.FMA, plain, slope, b.map(prim.MUL, right, _constant(b, -factor)))
        return x if factor == 1 else b.map(prim.MUL, x, _constant(b, factor))


def _by_reciprocal(b: Builder, x: Value, divisor: Value) -> Value:
    """One division serves many elements. A subnormal divisor is scaled, lest it overflow."""
    is_tiny = b.map(prim.LT, b.map(prim.ABS, divisor), _constant(b, 2.0**-126))
    scale = b.map(prim.SELECT, is_tiny, _constant(b, 2.0**24), _constant(b, 1))
    inverse = b.map(prim.DIV, _constant(b, 1), b.map(prim.MUL, divisor, scale))
    return b.map(prim.MUL, b.map(prim.MUL, x, inverse), scale)


def _constant(b: Builder, number: float) -> Value:
    return b.constant(float(np.float32(number)), f32)
