"""LLVM's types, and the operands that have them."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from tiledsl.frozen import frozen
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, Kind, f32, f64, nf4


@frozen()
class Type:
    """`str` spells it as in an instruction."""

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic's name spells it."""
        return str(self)

    @property
    def scalar(self) -> Type:
        """The type of one lane."""
        return self

    def like(self, other: Type) -> Type:
        """This scalar type, with as many lanes as `other`."""
        return Vector(self, other.count) if isinstance(other, Vector) else self


@frozen()
class Void(Type):
    def __str__(self) -> str:
        return "void"


@frozen()
class Int(Type):
    bits: int

    def __str__(self) -> str:
        return f"i{self.bits}"


@frozen()
class Float(Type):
    name: str
    bits: int

    @property
    def suffix(self) -> str:
        return "bf16" if self.name == "bfloat" else f"f{self.bits}"

    def __str__(self) -> str:
        return self.name


@frozen()
class Pointer(Type):
    space: int = 0

    @property
    def suffix(self) -> str:
        return f"p{self.space}"

    def __str__(self) -> str:
        return f"ptr addrspace({self.space})" if self.space else "ptr"


@frozen()
class Vector(Type):
    element: Type
    count: int

    @property
    def suffix(self) -> str:
        return f"v{self.count}{self.element.suffix}"

    @property
    def scalar(self) -> Type:
        return self.element

    def __str__(self) -> str:
        return f"<{self.count} x {self.element}>"


@frozen()
class Array(Type):
    element: Type
    count: int

    def __str__(self) -> str:
        return f"[{self.count} x {self.element}]"


@frozen()
class Struct(Type):
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"{{{', '.join(map(str, self.fields))}}}"


VOID = Void()
I1, I8, I16, I32, I64 = Int(1), Int(8), Int(16), Int(32), Int(64)
HALF, BFLOAT = Float("half", 16), Float("bfloat", 16)
FLOAT, DOUBLE = Float("float", 32), Float("double", 64)
PTR = Pointer()


def held_as(dtype: DType) -> Type:
    """The type of an element in a register. A float narrower than `f32` is its bits."""
    return I1 if dtype.kind is Kind.BOOL else stored_as(dtype)


def stored_as(dtype: DType) -> Type:
    """The type of an element in memory."""
    return FLOAT if dtype is f32 else DOUBLE if dtype is f64 else Int(8 * dtype.itemsize)


@frozen()
class Value:
    """An operand: a register, a global or a constant."""

    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def constant(type_: Type, number: int | float) -> Value:
    """`number`, in every lane. An integer wraps; a float is rounded, then spelt by its bits."""
    match type_:
        case Vector(lane):
            return Value(type_, f"splat ({constant(lane, number)})")
        case Int(1):
            return Value(type_, "true" if number else "false")
        case Int(bits):
            half = 1 << bits - 1
            return Value(type_, str((int(number) + half) % (2 * half) - half))
        case Float(bits=32 | 64 as bits):
            with np.errstate(over="ignore"):
                rounded = float(np.float32(number)) if bits == 32 else float(number)
            return Value(type_, f"0x{struct.pack('>d', rounded).hex().upper()}")
    raise TypeError(f"{type_} has no literals")


def element(dtype: DType, number: bool | int | float) -> Value:
    """`number` as an element of `dtype` in a register."""
    if dtype.bits < 8 or dtype.is_narrow_float:
        host = convert(np.array(number), nf4) if dtype is nf4 else np.array(number, dtype.numpy)
        number = int(host.view(f"u{dtype.itemsize}"))
    return constant(held_as(dtype), number)


def vector(lanes: Sequence[Value]) -> Value:
    """A vector of constants."""
    return Value(Vector(lanes[0].type, len(lanes)), f"<{', '.join(map(str, lanes))}>")


def zero(type_: Type) -> Value:
    return Value(type_, "zeroinitializer")


def poison(type_: Type) -> Value:
    return Value(type_, "poison")
