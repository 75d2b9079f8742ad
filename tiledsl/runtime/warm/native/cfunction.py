"""What the generated functions share: C structs, and Python's C API."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.types import I64, PTR, Int, Type, Value, constant, zero

NULL = zero(PTR)


class CFunction(Function):
    def field(self, base: Value, struct: type[ctypes.Structure], name: str) -> Value:
        """Loads a field of a struct. Whatever is no pointer is an integer."""
        declared = next(field[1] for field in struct._fields_ if field[0] == name)
        is_pointer = issubclass(declared, ctypes.c_void_p | ctypes.py_object | ctypes._Pointer)
        type_ = PTR if is_pointer else Int(8 * ctypes.sizeof(declared))
        return self.load(type_, self.offset(base, getattr(struct, name).offset))

    def widened(self, value: Value) -> Value:
        """An integer or a pointer as an `i64`."""
        return self.cast("ptrtoint", value, I64) if value.type == PTR else self.resize(value, I64)

    def item(self, base: Value, index: Value | int, type_: Type = I64) -> Value:
        """`base[index]`, in an array of 8-byte items."""
        return self.load(type_, self.offset(base, index, I64))

    def set_item(self, base: Value, index: Value | int, value: Value) -> None:
        self.store(value, self.offset(base, index, I64))

    def copy(self, destination: Value, source: Value, size: Value) -> None:
        self.external("memcpy", PTR, destination, source, size)

    def is_null(self, pointer: Value) -> Value:
        return self.compare("eq", pointer, NULL)


class Builtin(CFunction):
    """A `METH_FASTCALL` function. It is private, so it trusts the number and types of arguments."""

    def __init__(self, module: Module, name: str, count: int) -> None:
        super().__init__(module, name, [PTR, PTR, I64], PTR)
        self.arguments: Sequence[Value] = [
            self.item(self.parameters[1], i, PTR) for i in range(count)
        ]


def long(number: int) -> Value:
    return constant(I64, number)
