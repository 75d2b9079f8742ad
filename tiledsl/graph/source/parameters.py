"""A kernel's signature, and what each call passes for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Node, Shape
from tiledsl.graph.indexing import product
from tiledsl.ir.expr import Expr

_WIDTH = 100


@frozen()
class Argument:
    """A view, in elements, of the memory of `owner`."""

    owner: Node
    offset: Expr
    shape: Shape
    strides: Shape


@frozen()
class Call:
    name: str
    source: str
    arrays: dict[str, Argument]
    integers: dict[str, Expr]
    points: Expr
    """Of all its loops together."""


@dataclass
class _Array:
    name: str
    dims: tuple[str, ...]
    roles: set[str]


class Parameters:
    def __init__(self) -> None:
        self.indices: list[Expr] = []
        """Every address, subscript and position that the kernel computes."""
        self.extents: dict[str, Expr] = {}
        """The dims of its loops."""
        self._arrays: dict[tuple[Argument, tuple[str | None, ...]], _Array] = {}
        self._integers: dict[Expr, str] = {}
        self._free_dims = 0

    def array(self, argument: Argument, dims: Sequence[str | None], role: str) -> _Array:
        """An axis without a dim gets one of its own."""
        key = argument, tuple(dims)
        if key not in self._arrays:
            letter = "x" if role == "In" else "y"
            number = sum(each.name[0] == letter for each in self._arrays.values())
            named = tuple(dim or self._free_dim() for dim in dims)
            self._arrays[key] = _Array(f"{letter}{number}", named, set())
        self._arrays[key].roles.add(role)
        return self._arrays[key]

    def _free_dim(self) -> str:
        self._free_dims += 1
        return f"X{self._free_dims - 1}"

    def integer(self, value: Expr) -> str:
        """Of what is the same for all elements."""
        if value.constant is not None:
            return str(value) if value.constant >= 0 else f"({value})"
        return self._integers.setdefault(value, f"s{len(self._integers)}")

    def call(self, name: str, body: str) -> Call:
        dims = list(dict.fromkeys(dim for array in self._arrays.values() for dim in array.dims))
        dims = [dim for dim in dims if dim.isidentifier()]
        integers = {dim: size for dim, size in self.extents.items() if dim not in dims}
        integers |= {name: value for value, name in self._integers.items()}
        declared = []
        for (argument, _), array in self._arrays.items():
            role = "InOut" if len(array.roles) > 1 else next(iter(array.roles))
            axes = ", ".join(array.dims) or "()"
            declared.append(f"{array.name}: {role}[{argument.owner.dtype}, {axes}]")
        declared += [f"{each}: int" for each in integers]
        header = f"def {name}({', '.join(declared)}):"
        if len(header) > _WIDTH:
            header = "\n".join([f"def {name}(", *(f"    {each}," for each in declared), "):"])
        lines = [f'{", ".join(dims)} = tile.dims("{" ".join(dims)}")\n\n'] if dims else []
        source = "\n".join([*lines, "@tile.kernel", header, body, ""])
        arrays = {array.name: argument for (argument, _), array in self._arrays.items()}
        return Call(name, source, arrays, integers, product(self.extents.values()))
