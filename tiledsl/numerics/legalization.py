"""Rewrites elementwise operations into those that a backend implements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tiledsl.ir import ops
from tiledsl.ir.builder import Builder, common_shape
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, bool_
from tiledsl.ir.primitives import BITCAST, CAST, SELECT, Form, Primitive
from tiledsl.ir.traversal import rewrite
from tiledsl.ir.types import Value
from tiledsl.numerics.casts import expand_cast, is_narrow, widened
from tiledsl.numerics.derived import Derived
from tiledsl.numerics.tracing import Traced

Native = Callable[[Builder, ops.Map], Value | None]
"""Builds a chip's own replacement for an operation, which is final, or gives None.

It is also asked about operations that are then not used, so it must have no other effect.
"""


def legalize(region: ops.Region, native: Native) -> ops.Region:
    """Expands every `Map` that is neither legal nor claimed by `native`.

    Before:                     After, where `native` claims the casts:
        %1: bf16 = rsqrt %0         %2: f32 = cast %0
                                    %3: f32 = sqrt %2
                                    %4: f32 = constant 1.0
                                    %5: f32 = div %4, %3
                                    %1: bf16 = cast %5
    """
    known: dict[Value, ops.Number] = {}

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if isinstance(op, ops.Constant):
            known[op.result] = op.number
        if not isinstance(op, ops.Map) or is_legal(op):
            return None
        expander = _Expander(Builder(op.at), native)
        operands = [Traced(expander, value, known.get(value)) for value in op.operands]
        return expander.defining(op.result, expander.lower(op, operands))

    return rewrite(region, rule)


def is_legal(op: ops.Map) -> bool:
    """Whether every backend implements `op`."""
    if op.primitive in (SELECT, BITCAST):
        return True
    narrow = any(is_narrow(value.dtype) for value in (op.result, *op.operands))
    return not narrow and not isinstance(op.primitive, Derived)


class _Expander:
    """The tracer that builds the replacement of one operation."""

    def __init__(self, builder: Builder, native: Native) -> None:
        self._builder = builder
        self._native = native

    def constant(self, number: ops.Number, dtype: DType) -> Traced:
        held = np.array(number, dtype.numpy).item()
        return Traced(self, self._builder.constant(held, dtype), held)

    def apply(self, primitive: Primitive, *operands: Traced, dtype: DType | None = None) -> Traced:
        values = tuple(operand.value for operand in operands)
        dtype = dtype or (bool_ if primitive.form is Form.PREDICATE else values[-1].dtype)
        result = Value(dtype, common_shape(value.shape for value in values))
        return self.lower(ops.Map(result, primitive, values), list(operands))

    def is_native(self, primitive: Primitive, dtype: DType) -> bool:
        probe = ops.Map(Value(dtype), primitive, (Value(dtype),) * primitive.arity)
        return self._native(Builder(), probe) is not None

    def lower(self, op: ops.Map, operands: list[Traced]) -> Traced:
        primitive, dtype, first = op.primitive, op.result.dtype, operands[0]
        if is_legal(op):
            self._builder.add(op)
            return Traced(self, op.result)
        if primitive is CAST and first.known is not None and not is_narrow(dtype):
            return self.constant(convert(np.array(first.known), dtype).item(), dtype)
        if (claimed := self._native(self._builder, op)) is not None:
            return Traced(self, claimed)
        if primitive is CAST:
            return first if first.dtype is dtype else expand_cast(first, dtype)
        if isinstance(primitive, Derived) and not is_narrow(first.dtype):
            return primitive.expansion(*operands)
        wide = (operand.astype(widened(operand.dtype)) for operand in operands)
        return self.apply(primitive, *wide).astype(dtype)

    def defining(self, result: Value, built: Traced) -> list[ops.Op]:
        """All that was built, ending in `result`, which may have a larger shape than `built`."""
        match self._builder.ops:
            case [*earlier, ops.Map() | ops.Constant() as last] if last.result is built.value:
                return [*earlier, replace(last, result=result)]
        always = self._builder.constant(True, bool_)
        self._builder.add(ops.Map(result, SELECT, (always, built.value, built.value)))
        return self._builder.ops
