"""A module of LLVM text: its functions, declarations, globals and metadata."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field

from tiledsl.codegen.llvm.types import I8, I32, PTR, Array, Pointer, Type, Value, constant
from tiledsl.frozen import frozen

Attributes = Mapping[str, str | None]
"""A keyword such as `nounwind` maps to None, and a string attribute to its value."""


def quoted(text: str) -> str:
    """`text` as an LLVM string, in which nothing has a meaning of its own."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def spell(attributes: Attributes) -> str:
    return "".join(
        f" {key}" if value is None else f" {quoted(key)}={quoted(value)}"
        for key, value in attributes.items()
    )


@frozen()
class Parameter:
    type: Type
    attributes: Attributes = field(default_factory=dict)
    byval: Type | None = None
    align: int | None = None

    def __str__(self) -> str:
        byval = f" byval({self.byval})" if self.byval else ""
        align = f" align {self.align}" if self.align else ""
        return f"{self.type}{byval}{align}{spell(self.attributes)}"


class Module:
    """`str` gives its text."""

    def __init__(self, triple: str) -> None:
        self._triple = triple
        self._symbols: dict[str, object] = {}
        self._metadata: list[str] = []
        self._flags: list[int] = []

    def define(self, name: str, definition: object) -> Value:
        """Adds a function, whose text is taken when the module's is."""
        if name in self._symbols:
            raise ValueError(f"{name} is defined twice")
        self._symbols[name] = definition
        return Value(PTR, f"@{quoted(name)}")

    def find(self, name: str) -> Value | None:
        return Value(PTR, f"@{quoted(name)}") if name in self._symbols else None

    def declare(self, name: str, result: Type, parameters: Iterable[Type]) -> Value:
        """An intrinsic or an external function."""
        symbol = f"@{quoted(name)}"
        text = f"declare {result} {symbol}({', '.join(map(str, parameters))})"
        if self._symbols.setdefault(name, text) != text:
            raise TypeError(f"{name} is declared with two signatures")
        return Value(PTR, symbol)

    def variable(
        self,
        name: str,
        contents: Value | Type,
        *,
        align: int,
        space: int = 0,
        read_only: bool = False,
    ) -> Value:
        """A global. Given only a type, it is external."""
        symbol = f"@{quoted(name)}"
        linkage = "internal" if isinstance(contents, Value) else "external"
        kind = "constant" if read_only else "global"
        self._symbols[name] = (
            f"{symbol} = {linkage} addrspace({space}) {kind} {contents}, align {align}"
        )
        return Value(Pointer(space), symbol)

    def string(self, text: str) -> Value:
        """The address of a C string."""
        data = Value(Array(I8, len(text.encode()) + 1), "c" + quoted(text + "\0"))
        return self.variable(f"string.{len(self._symbols)}", data, align=1, read_only=True)

    def node(self, *items: str | Value | int, loop: bool = False) -> int:
        """The number of a new metadata node. An `int` item is the number of another."""
        number = len(self._metadata)
        parts = [
            f"!{quoted(i)}" if isinstance(i, str) else f"!{i}" if isinstance(i, int) else str(i)
            for i in ((number, *items) if loop else items)
        ]
        self._metadata.append(f"!{number} = {'distinct ' * loop}!{{{', '.join(parts)}}}")
        return number

    def flag(self, name: str, number: int) -> None:
        """A setting for the whole module, which no module that it is linked with may contradict."""
        self._flags.append(self.node(constant(I32, 1), name, constant(I32, number)))

    def __str__(self) -> str:
        listed = ", ".join(f"!{number}" for number in self._flags)
        flags = [f"!llvm.module.flags = !{{{listed}}}"] if listed else []
        parts: Sequence[object] = (*self._symbols.values(), *self._metadata, *flags)
        return "\n".join([f"target triple = {quoted(self._triple)}", *map(str, parts), ""])
