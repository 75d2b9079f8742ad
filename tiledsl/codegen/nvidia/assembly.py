"""One statement of inline PTX."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.types import DOUBLE, FLOAT, I1, I16, I32, I64, PTR, Type, Value

_CONSTRAINTS: dict[Type, str] = {
    I1: "b", I16: "h", I32: "r", I64: "l", PTR: "l", FLOAT: "f", DOUBLE: "d",
}  # fmt: skip


def braced(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"


class Statement:
    """Numbers the operands of a template. `outputs` and the methods give their placeholders."""

    def __init__(self, f: Function, results: Sequence[Type] = ()) -> None:
        self._f, self._results = f, results
        self.outputs = [f"${number}" for number in range(len(results))]
        # A template may write an output before it reads its inputs, so they must not share.
        self._constraints = [f"=&{_CONSTRAINTS[type_]}" for type_ in results]
        self._arguments: list[Value] = []

    def register(self, value: Value) -> str:
        self._arguments.append(value)
        self._constraints.append(_CONSTRAINTS[value.type])
        return f"${len(self._constraints) - 1}"

    def registers(self, values: Iterable[Value]) -> str:
        return braced(map(self.register, values))

    def integer(self, value: Value) -> str:
        """Where PTX takes a register or a literal."""
        return value.text if value.text.isdigit() else self.register(value)

    def guard(self, when: Value | None) -> str:
        return "" if when is None else f"@{self.register(when)} "

    def tie(self, values: Sequence[Value]) -> None:
        """The outputs start as `values`, in the very same registers."""
        self._arguments += values
        self._constraints[: len(values)] = [f"={_CONSTRAINTS[value.type]}" for value in values]
        self._constraints += map(str, range(len(values)))

    def emit(self, template: str, *, pure: bool = False, convergent: bool = False) -> list[Value]:
        """Unless it is `pure`, the statement keeps its place among all others that are not."""
        constraints = self._constraints if pure else [*self._constraints, "~{memory}"]
        return self._f.asm(
            template,
            constraints,
            self._results,
            *self._arguments,
            effects=not pure,
            convergent=convergent,
        )
