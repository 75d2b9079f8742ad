"""Operator syntax over IR values, in which expansions are written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from tiledsl.frozen import frozen
from tiledsl.ir import primitives as core
from tiledsl.ir.dtypes import DType
from tiledsl.ir.ops import Number
from tiledsl.ir.primitives import Primitive
from tiledsl.ir.types import Value


class Tracer(Protocol):
    """Receives the operations of an expansion."""

    def constant(self, number: Number, dtype: DType) -> Traced:
        """The scalar nearest to `number`."""

    def apply(self, primitive: Primitive, *operands: Traced, dtype: DType | None = None) -> Traced:
        """`dtype` is given for conversions only."""

    def is_native(self, primitive: Primitive, dtype: DType) -> bool:
        """Whether the chip has its own way to compute `primitive`."""


def apply(primitive: Primitive, *operands: Operand) -> Traced:
    """Applies a primitive to operands of one dtype, which the numbers among them adopt."""
    model = next(operand for operand in operands if isinstance(operand, Traced))
    return model.tracer.apply(primitive, *map(model.like, operands))


def _operator(primitive: Primitive) -> Callable[[Traced, Operand], Traced]:
    return lambda self, other: apply(primitive, self, other)


def _reflected(primitive: Primitive) -> Callable[[Traced, Operand], Traced]:
    return lambda self, other: apply(primitive, other, self)


@frozen(eq=False)
class Traced:
    """A value inside an expansion. Its operators are the core primitives, the shifts too."""

    tracer: Tracer
    value: Value
    known: Number | None = None
    """What every element is, if it is a constant."""

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def like(self, other: Operand) -> Traced:
        return other if isinstance(other, Traced) else self.tracer.constant(other, self.dtype)

    def astype(self, dtype: DType) -> Traced:
        return self if dtype is self.dtype else self.tracer.apply(core.CAST, self, dtype=dtype)

    def view(self, dtype: DType) -> Traced:
        return self if dtype is self.dtype else self.tracer.apply(core.BITCAST, self, dtype=dtype)

    def __bool__(self) -> bool:
        raise TypeError("an expansion cannot branch on its operands: use `where`")

    def __neg__(self) -> Traced:
        return apply(core.NEG, self)

    def __abs__(self) -> Traced:
        return apply(core.ABS, self)

    def __invert__(self) -> Traced:
        return apply(core.NOT, self)

    def __eq__(self, other: Operand) -> Traced:  # type: ignore[override]
        return apply(core.EQ, self, other)

    def __ne__(self, other: Operand) -> Traced:  # type: ignore[override]
        return apply(core.NE, self, other)

    __add__, __radd__ = _operator(core.ADD), _reflected(core.ADD)
    __sub__, __rsub__ = _operator(core.SUB), _reflected(core.SUB)
    __mul__, __rmul__ = _operator(core.MUL), _reflected(core.MUL)
    __truediv__, __rtruediv__ = _operator(core.DIV), _reflected(core.DIV)
    __lt__, __gt__ = _operator(core.LT), _reflected(core.LT)
    __le__, __ge__ = _operator(core.LE), _reflected(core.LE)
    __and__, __or__, __xor__ = _operator(core.AND), _operator(core.OR), _operator(core.XOR)
    __lshift__, __rshift__ = _operator(core.SHL), _operator(core.SHR)


Operand = Traced | Number


def where(condition: Traced, a: Operand, b: Operand, dtype: DType | None = None) -> Traced:
    """`dtype` is needed if both choices are numbers."""
    tracer = condition.tracer
    dtype = dtype or next(choice.dtype for choice in (a, b) if isinstance(choice, Traced))
    choices = (c if isinstance(c, Traced) else tracer.constant(c, dtype) for c in (a, b))
    return tracer.apply(core.SELECT, condition, *choices)


def fma(a: Operand, b: Operand, c: Operand) -> Traced:
    return apply(core.FMA, a, b, c)


def rint(x: Traced) -> Traced:
    return apply(core.ROUND, x)


# These two keep NaN, as `maximum` and `minimum` do, but are one instruction each on x86.
def at_least(x: Traced, bound: Number) -> Traced:
    return where(x < bound, bound, x)


def at_most(x: Traced, bound: Number) -> Traced:
    return where(x > bound, bound, x)
