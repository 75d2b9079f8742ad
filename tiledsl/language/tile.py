"""The values of a kernel: tiles, scalars, and the integers and floats that meet them."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledsl import language, numerics
from tiledsl.ir import primitives
from tiledsl.ir.conditions import Compare, Condition, Junction
from tiledsl.ir.dtypes import DType, bool_, f64, i64
from tiledsl.ir.expr import Expr, as_expr
from tiledsl.ir.ops import Number
from tiledsl.ir.primitives import Elements, Primitive
from tiledsl.ir.types import Shape, Value
from tiledsl.language.context import NotConstant, Refusal, running, trace, tracing

# To a type checker a tile may stand for anything, as an accumulator that starts as 0.0 needs.
if TYPE_CHECKING:
    Dynamic = Any
else:
    Dynamic = object


class NotScalar(Refusal):
    """A tile was asked for its truth."""


_MOVING_SPANS = primitives.ADD, primitives.MUL


def _operator(primitive: Primitive, swapped: bool = False) -> Callable[[Tile, object], Tile]:
    def method(self: Tile, other: object) -> Tile:
        moves = self.dtype.is_integer and not self.extents
        if isinstance(other, language.loops.Span) and moves and primitive in _MOVING_SPANS:
            return NotImplemented  # type: ignore[no-any-return]
        return language.elementwise.apply(primitive, *((other, self) if swapped else (self, other)))

    return method


def _operators(primitive: Primitive) -> tuple[Callable[[Tile, object], Tile], ...]:
    return _operator(primitive), _operator(primitive, swapped=True)


@dataclass(eq=False, repr=False, slots=True)
class Tile(Dynamic):  # type: ignore[misc]
    """An immutable value. One of rank 0 is a scalar."""

    dtype: DType
    extents: Shape
    data: Value | Elements | Number | Expr | Condition
    """A value of the IR while tracing, and an array otherwise. A weak scalar may be a number,
    or stay symbolic so that sizes and indices can be reasoned about."""
    weak: bool = False
    """It is a Python `bool`, `int` or `float`, and takes the dtype of the tile that it meets."""
    positional: bool = False
    """In the reference mode: it is known not to depend on array contents."""
    sparse: int | None = None
    """The axis along which each aligned four has at most two non-zeros."""
    quantized: bool = False
    """It holds the `f32` values of a quantized array, which only `astype` and `dot` take."""

    @staticmethod
    def of(value: Value, weak: bool = False) -> Tile:
        return Tile(value.dtype, value.shape, value, weak)

    @staticmethod
    def holding(elements: object, dtype: DType, positional: bool = False) -> Tile:
        array = np.asarray(elements, dtype.numpy)
        return Tile(dtype, tuple(map(as_expr, array.shape)), array, positional=positional)

    @staticmethod
    def scalar(data: Number | Expr | Condition, positional: bool = True) -> Tile:
        """A weak scalar."""
        if isinstance(data, Expr | Compare | Junction) and not data.variables:
            data = data.evaluate({})
        dtype: DType = f64 if isinstance(data, float) else i64
        if isinstance(data, bool | Compare | Junction):
            dtype = bool_
        return Tile(dtype, (), data, weak=True, positional=positional)

    def weakened(self) -> Tile:
        """A scalar of `bool_`, `i64` or `f64` as the Python number of the same value."""
        if self.extents:
            raise not_scalar(self)
        data = self.data.item() if isinstance(self.data, np.ndarray) else self.data
        return Tile(self.dtype, (), data, weak=True, positional=self.positional)

    @property
    def number(self) -> Number | None:
        """The value of a weak scalar, if it is known."""
        return self.data if isinstance(self.data, int | float) else None

    @property
    def elements(self) -> Elements:
        if isinstance(self.data, np.ndarray):
            return self.data
        return language.casts.elements_as(self, self.dtype)

    @property
    def value(self) -> Value:
        match self.data:
            case Value():
                return self.data
            case Expr():
                return trace().index(self.data)
            case Compare() | Junction():
                return trace().holds(self.data)
        return language.casts.value_as(self, self.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        return language.operands.sizes(self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def T(self) -> Tile:
        return language.shapes.permute(self)

    def astype(self, dtype: object) -> Tile:
        return language.casts.astype(self, dtype)

    def view(self, dtype: object) -> Tile:
        return language.casts.view(self, dtype)

    def reshape(self, *shape: object) -> Tile:
        return language.shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def __getitem__(self, index: object) -> Tile:
        return language.subscripts.subscript(self, index)

    def __setitem__(self, index: object, value: object) -> None:
        message = "a tile is immutable, so it cannot be assigned to"
        advice = "make a new one with tile.where or tile.concatenate; an array takes x[i, j] = t"
        raise Refusal("syntax", message, advice)

    __add__, __radd__ = _operators(primitives.ADD)
    __sub__, __rsub__ = _operators(primitives.SUB)
    __mul__, __rmul__ = _operators(primitives.MUL)
    __truediv__, __rtruediv__ = _operators(primitives.DIV)
    __floordiv__, __rfloordiv__ = _operators(numerics.FLOORDIV)
    __mod__, __rmod__ = _operators(numerics.MOD)
    __pow__, __rpow__ = _operators(numerics.POW)
    __lshift__, __rlshift__ = _operators(numerics.SHIFT_LEFT)
    __rshift__, __rrshift__ = _operators(numerics.SHIFT_RIGHT)
    __and__, __rand__ = _operators(primitives.AND)
    __or__, __ror__ = _operators(primitives.OR)
    __xor__, __rxor__ = _operators(primitives.XOR)
    __lt__, __gt__ = _operators(primitives.LT)
    __le__, __ge__ = _operators(primitives.LE)
    __eq__ = _operator(primitives.EQ)
    __ne__ = _operator(primitives.NE)
    __hash__ = object.__hash__
    __array_priority__ = 100

    def __matmul__(self, other: object) -> Tile:
        return language.matmul.dot(self, other)

    def __divmod__(self, other: object) -> tuple[Tile, Tile]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Tile, Tile]:
        return other // self, other % self

    def __neg__(self) -> Tile:
        return language.elementwise.apply(primitives.NEG, self)

    def __pos__(self) -> Tile:
        return self

    def __abs__(self) -> Tile:
        return language.elementwise.apply(primitives.ABS, self)

    def __round__(self) -> Tile:
        return language.elementwise.apply(primitives.ROUND, self).astype(i64).weakened()

    def __invert__(self) -> Tile:
        if self.weak and self.dtype is bool_:
            raise Refusal("dtype", "`~` on a Python bool gives -1 or -2", "write `not`")
        return language.elementwise.apply(primitives.NOT, self)

    def __len__(self) -> int:
        if not self.extents:
            advice = "to count up to it, loop over range(n) or tile.blocks(n)"
            raise Refusal("shape", f"{self.type} is a scalar, and so has no length", advice)
        if self.extents[0].constant is None:
            advice = "reduce it with tile.sum or the like, or loop over a range and index it"
            raise Refusal("shape", f"{self.type} has no constant length", advice)
        return self.extents[0].offset

    def __iter__(self) -> Iterator[Tile]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Elements:
        return np.array(self._known().elements, dtype)  # type: ignore[call-overload,no-any-return]

    def __bool__(self) -> bool:
        run = running()
        if self.extents and run and isinstance(run.statement(sys._getframe(1)), ast.Assert):
            return bool(self.elements.all())
        return bool(self._item())

    def __index__(self) -> int:
        if self.dtype.is_float:
            raise Refusal(
                "dtype", f"an integer is needed here, not {self.type}", "use .astype(i64)"
            )
        return int(self._item())

    def __int__(self) -> int:
        return int(language.casts.astype(self, i64)._item())

    def __float__(self) -> float:
        return float(self._item())

    def __format__(self, spec: str) -> str:
        return format(self._item(), spec) if spec else str(self)

    def _known(self) -> Tile:
        tile = language.operands.as_tile(self, quantized=True)
        if not isinstance(tile.data, np.ndarray | int | float):
            subject = f"this {self.type}" if isinstance(tile.data, Value) else f"`{self}`"
            message = f"{subject} is known only at run time, but Python needs its value here"
            advice = "use tile operations, or make it a Const parameter"
            if not tracing():
                advice = "in `where`, join conditions with & and |, or write a string"
            raise NotConstant("syntax", message, advice)
        return tile

    def _item(self) -> Any:
        if self.extents:
            raise not_scalar(self)
        tile = self._known()
        if not tile.positional and (run := running()):
            run.steered = True
        return tile.data if tile.weak else tile.elements.item()

    @property
    def type(self) -> str:
        """Its dtype and extents, for messages."""
        if self.weak:
            return "bool" if self.dtype is bool_ else "float" if self.dtype is f64 else "int"
        return f"{self.dtype}[{', '.join(map(str, self.extents))}]".removesuffix("[]")

    def __repr__(self) -> str:
        data = self._known().data if running() else self.data
        return self.type if isinstance(data, Value) else str(data)


def not_scalar(tile: Tile) -> NotScalar:
    return NotScalar(
        "shape",
        f"a scalar is needed here, not {tile.type}",
        "for each element use tile.where, &, |, ~, tile.minimum or tile.maximum; "
        "for all at once, tile.any or tile.all",
    )


@dataclass(eq=False, repr=False, slots=True)
class Size(Tile):
    """A dim, or an expression of dims, made outside any kernel. Each call gives it its value."""

    variadic: bool = False
