"""A lowering takes a context, a node's inputs in order, and its attributes by name.

An input that is left out is None. An attribute that is left out has the default of the model's
opset, if that has one. What was an attribute in early opsets and is an input now is one parameter.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TypeVar

from tiledsl import graph as g
from tiledsl.frozen import frozen
from tiledsl.graph import Node
from tiledsl.ir.expr import Expr, as_expr
from tiledsl.onnx._errors import UnsupportedError
from tiledsl.onnx._scalars import Scalar, Scalars
from tiledsl.onnx._sizes import Sizes

Lowering = Callable[..., Node | Sequence[Node]]
Function = TypeVar("Function", bound=Lowering)
Listed = Node | Sequence[int] | None
"""Integers that are an input or an attribute, or are left out."""

LOWERINGS: dict[str, Lowering] = {}


def lowers(*operators: str) -> Callable[[Function], Function]:
    def register(lowering: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


@functools.cache
def attributes_of(operator: str) -> frozenset[str]:
    """Those that its lowering takes. A `**` parameter takes the keys of its `TypedDict`."""
    lowering = LOWERINGS[operator]
    names = set(inspect.signature(lowering).parameters)
    if rest := inspect.getfullargspec(lowering).varkw:
        (keywords,) = typing.get_args(typing.get_type_hints(lowering)[rest])
        names.update(keywords.__annotations__)
    return frozenset(names)


@frozen()
class Context:
    """All but its last two fields are shared by the nodes of a model."""

    sizes: Sizes
    scalars: Scalars
    lookups: list[tuple[Node, Expr]] = field(default_factory=list)
    """Tensors of indices, each with the length of the axis that it indexes."""
    opset: int = 0
    results: int = 0
    """How many outputs the node has."""

    def exprs(self, listed: Listed) -> list[Expr]:
        values = self.scalars.elements(listed) if isinstance(listed, Node) else listed or ()
        return [value if isinstance(value, Expr) else as_expr(int(value)) for value in values]

    def ints(self, listed: Listed) -> list[int]:
        return list(map(self.sizes.fixed, self.exprs(listed)))

    def axes(self, listed: Listed, rank: int) -> list[int]:
        axes = [g.axis_of(axis, rank) for axis in self.ints(listed)]
        if len(set(axes)) < len(axes):
            raise g.GraphError(f"the axes {axes} are not distinct")
        return axes

    def scalar(self, node: Node) -> Scalar:
        if len(values := self.scalars.elements(node)) != 1:
            raise g.GraphError(f"{node} must have one element")
        return values[0]

    def number(self, value: Scalar) -> float:
        return self.sizes.fixed(value) if isinstance(value, Expr) else value

    def subscript(self, places: Node, length: Expr) -> Node:
        """Negative ones count from the end."""
        self.lookups.append((places, length))
        return g.wrapped(places, length)


def along(values: Node, axis: int, rank: int) -> Node:
    """A vector, shaped to broadcast along this axis."""
    return g.reshape(values, (values.size, *[1] * (rank - 1 - g.axis_of(axis, rank))))


def unsupported(attribute: str, value: object) -> UnsupportedError:
    return UnsupportedError(f"`{attribute}` = {value!r} is not supported")
