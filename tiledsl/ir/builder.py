"""Appends operations to a region, and works out their result types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tiledsl.errors import Position
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition
from tiledsl.ir.dtypes import DType, bool_, i64
from tiledsl.ir.expr import ONE, Expr, Sym, as_expr
from tiledsl.ir.primitives import CAST, Form, Primitive
from tiledsl.ir.traversal import replace_values
from tiledsl.ir.types import Shape, Value


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The least shape that all of `shapes` fit."""
    columns = zip(*(shape for shape in shapes if shape), strict=True)
    return tuple(next((extent for extent in column if extent != ONE), ONE) for column in columns)


class Builder:
    """Every operation that it appends is stamped with the current position."""

    def __init__(self, at: Position | None = None) -> None:
        self.ops: list[ops.Op] = []
        self.at = at

    def add(self, op: ops.Op) -> None:
        self.ops.append(op if op.at or not self.at else replace(op, at=self.at))

    @contextmanager
    def nested(self) -> Iterator[list[ops.Op]]:
        """Collects what is built inside the block into the list that it gives."""
        outer, self.ops = self.ops, []
        try:
            yield self.ops
        finally:
            self.ops = outer

    def defining(self, result: Value, built: Value) -> list[ops.Op]:
        """All that was built, with `built` renamed to `result`: a replacement for `rewrite`."""
        return list(replace_values(tuple(self.ops), {built: result}))

    def constant(self, number: ops.Number, dtype: DType, shape: Shape = ()) -> Value:
        self.add(ops.Constant(result := Value(dtype, shape), number))
        return result

    def index(self, expr: Expr | int, shape: Shape = ()) -> Value:
        self.add(ops.Index(result := Value(i64, shape), as_expr(expr)))
        return result

    def holds(self, condition: Condition, shape: Shape = ()) -> Value:
        self.add(ops.Holds(result := Value(bool_, shape), condition))
        return result

    def bind(self, symbol: Sym, value: Value | Expr) -> Sym:
        self.add(ops.Bind(symbol, self.index(value) if isinstance(value, Expr) else value))
        return symbol

    def map(self, primitive: Primitive, *operands: Value, dtype: DType | None = None) -> Value:
        """`dtype` is given for conversions only."""
        dtype = dtype or (bool_ if primitive.form is Form.PREDICATE else operands[-1].dtype)
        result = Value(dtype, common_shape(operand.shape for operand in operands))
        self.add(ops.Map(result, primitive, operands))
        return result

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.map(CAST, value, dtype=dtype)

    def view(self, source: Value, shape: Shape, index: Sequence[ops.Subscript]) -> Value:
        self.add(ops.View(result := Value(source.dtype, shape), source, tuple(index)))
        return result

    def reduce(self, primitive: Primitive, value: Value, axis: int, identity: ops.Number) -> Value:
        result = Value(value.dtype, (*value.shape[:axis], ONE, *value.shape[axis + 1 :]))
        combine = combiner(primitive, value.dtype)
        self.add(ops.Reduce((result,), (value,), axis, (identity,), combine))
        return result


def combiner(primitive: Primitive, dtype: DType) -> ops.Region:
    """The `combine` region of a reduction or scan by one primitive."""
    params, result = (Value(dtype), Value(dtype)), Value(dtype)
    return ops.Region((ops.Map(result, primitive, params),), params, (result,))
