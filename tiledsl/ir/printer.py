"""The IR as text. Equal text means equal meaning, so it also serves as a cache key."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from enum import Enum

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.traversal import results
from tiledsl.ir.types import Array, Value


def to_text(node: ops.Kernel | ops.Region) -> str:
    printer = _Printer()
    lines = printer.kernel(node) if isinstance(node, ops.Kernel) else printer.region(node)
    return "\n".join(lines) + "\n"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _joined(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _declared(array: Array) -> str:
    dtype = f"{array.refinement.value}[{array.dtype}]" if array.refinement else array.dtype
    alias = f" is {array.alias_of}" if array.alias_of else ""
    return f"{array.name}: {array.role.value}[{_joined((dtype, *array.shape))}]{alias}"


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def kernel(self, kernel: ops.Kernel) -> Iterator[str]:
        parameters = [
            *map(_declared, kernel.arrays),
            *(f"{symbol}: int" for symbol in kernel.integers),
            *(f"{value.name} as {self._typed(value)}" for value in kernel.scalars),
        ]
        yield f"kernel {kernel.name}({_joined(parameters)})"
        yield f"  dims {_joined(kernel.dims)}"
        yield from (f"  requires {text}" for text, _ in kernel.requires)
        yield from (f"  where {condition}" for condition in kernel.where)
        for block in kernel.blocks:
            yield f"  block {block.name}: {block.size}, a multiple of {block.multiple_of}"
        yield from _indented(self.region(kernel.body))

    def region(self, region: ops.Region) -> Iterator[str]:
        if region.params:
            yield f"with {_joined(map(self._typed, region.params))}"
        for op in region.ops:
            yield from self._op(op)
        if region.yields:
            yield f"yield {_joined(map(self._text, region.yields))}"

    def _op(self, op: ops.Op) -> Iterator[str]:
        defined = _joined(map(self._typed, results(op)))
        fields = dict(self._fields(op, skip=("at", "result", "results")))
        nested = {name: item for name, item in fields.items() if isinstance(item, ops.Region)}
        match op:
            case ops.Map(_, primitive, operands):
                text = f"{primitive} {_joined(map(self._text, operands))}"
            case ops.View(_, source, index):
                text = f"view {self._text(source)}[{_joined(map(self._text, index))}]"
            case ops.Scratch(array):
                text = f"scratch {_declared(array)}"
            case _:
                listed = _joined(self._text(item) for n, item in fields.items() if n not in nested)
                text = f"{type(op).__name__.lower()} {listed}"
        yield f"{defined} = {text}" if defined else text
        for name, region in nested.items():
            if len(nested) > 1:
                yield f"{name}:"
            yield from _indented(self.region(region))

    def _fields(
        self, node: ops.Op | ops.Access, skip: tuple[str, ...]
    ) -> Iterator[tuple[str, object]]:
        """The fields that say something. Optional ones are labelled."""
        for field in dataclasses.fields(node):
            item = getattr(node, field.name)
            if field.name in skip or item == field.default:
                continue
            required = field.default is dataclasses.MISSING or isinstance(item, ops.Region)
            yield field.name, item if required else _Labelled(field.name, item)

    def _typed(self, value: Value) -> str:
        shape = f"[{_joined(value.shape)}]" if value.shape else ""
        return f"{self._text(value)}: {value.dtype}{shape}"

    def _text(self, item: object) -> str:
        match item:
            case Value():
                return f"%{self._numbers.setdefault(item, len(self._numbers))}"
            case _Labelled(label, inner):
                return f"{label}={self._text(inner)}"
            case ops.Access(array, shape, index, guarded):
                subscripts = (self._text(s) + "?" * (i in guarded) for i, s in enumerate(index))
                extras = self._fields(item, skip=("array", "shape", "index", "guarded"))
                text = f"{array.name}[{_joined(subscripts)}] over [{_joined(shape)}]"
                return " ".join([text, *(self._text(extra) for _, extra in extras)])
            case ops.Steps(symbol, start, stop, step):
                return f"{symbol} in range({start}, {stop}, {step})"
            case ops.Spans(low=low, high=high, size=size, reverse=reverse):
                order = "reversed " * reverse
                return f"({_joined(item.symbols)}) in {order}blocks({low}, {high}, {size})"
            case tuple():
                return f"({_joined(map(self._text, item))})"
            case Enum():
                return item.name.lower()
            case str():
                return repr(item)
        return str(item)


@frozen()
class _Labelled:
    label: str
    item: object
