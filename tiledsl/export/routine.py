"""The exported function, which gives null or the text of an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tiledsl.codegen.cpu.symbols import Symbols
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.export.interface import Argument, Interface, passed_as
from tiledsl.ir.expr import Sym
from tiledsl.ir.types import Array

NULL = ll.zero(ll.PTR)
EXPORTED = {"nounwind": None}


class Routine(Function):
    def __init__(self, module: Module, interface: Interface, last: ll.Type | None) -> None:
        """`last` is the type of what the platform takes after the kernel's own arguments."""
        types = [*map(_type, interface.arguments), *filter(None, [last])]
        attributes = {**EXPORTED, "wasm-export-name": interface.symbol}
        super().__init__(module, interface.symbol, types, ll.PTR, attributes=attributes)
        self.symbol = interface.symbol
        self.arguments = dict(zip(interface.arguments, self.parameters, strict=False))
        self._cleanups: list[Callable[[], None]] = []

    def new_symbols(self) -> Symbols:
        """With the dims and the `int` arguments."""
        symbols = Symbols(self)
        for argument, value in self.arguments.items():
            if isinstance(argument, Sym):
                symbols.bind(argument, value)
        return symbols

    def message(self, text: str) -> ll.Value:
        # In WebAssembly a string may lie at address 0, which would mean success.
        return self.offset(self.module.string(f" {self.symbol}: {text}"), 1)

    def fail_if(self, condition: ll.Value, message: str | Callable[[], ll.Value]) -> None:
        failing, going_on = self.new_block(), self.new_block()
        self.branch(condition, failing, going_on)
        self.block = failing
        text = self.message(message) if isinstance(message, str) else message()
        for cleanup in reversed(self._cleanups):
            cleanup()
        self.ret(text)
        self.block = going_on

    def require(self, condition: ll.Value, message: str) -> None:
        self.fail_if(self.binary("xor", condition, 1), message)

    def defer(self, cleanup: Callable[[], None]) -> None:
        """It runs at the end of the innermost `scope`, or on a failure before that."""
        self._cleanups.append(cleanup)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self._cleanups)
        yield
        while len(self._cleanups) > outer:
            self._cleanups.pop()()


def _type(argument: Argument) -> ll.Type:
    return ll.PTR if isinstance(argument, Array) else ll.stored_as(passed_as(argument))
