"""A model as a program, with the calls that it serves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl import graph as g
from tiledsl.errors import ArgumentError
from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Input, Node, Shape, View
from tiledsl.ir.conditions import Condition, less
from tiledsl.ir.expr import Expr, Sym, as_expr
from tiledsl.onnx._operators import Context
from tiledsl.onnx._reading import Contents
from tiledsl.onnx._scalars import Scalars
from tiledsl.onnx._sizes import Settled, Sizes
from tiledsl.onnx._tracing import Tracer

Feed = Mapping[str, NDArray[Any]]


@frozen()
class Variant:
    program: g.Program
    inputs: Mapping[str, Input]
    guards: Sequence[Condition]
    settings: Feed
    """The inputs that shapes or branches were taken from, with the values that they had."""
    lookups: Sequence[tuple[str, Expr]]
    """The inputs that are used as indices, each with the length of the axis."""

    def sizes(self, feed: Feed) -> dict[Sym, int] | None:
        """The value of each symbol, or None if it does not serve this call."""
        if any(feed[name].ndim != node.rank for name, node in self.inputs.items()):
            return None
        shapes = (
            zip(node.shape, feed[name].shape, strict=True) for name, node in self.inputs.items()
        )
        axes = [axis for shape in shapes for axis in shape]
        values = {size: length for size, length in axes if isinstance(size, Sym)}
        serves = (
            all(size.evaluate(values) == length for size, length in axes)
            and all(guard.evaluate(values) for guard in self.guards)
            and all(feed[name].tobytes() == each.tobytes() for name, each in self.settings.items())
        )
        return values if serves else None

    def run(self, feed: Feed, sizes: Mapping[Sym, int]) -> tuple[NDArray[Any], ...]:
        # A kernel reads 0 outside an array, which would make a wrong token pass for a right one.
        for name, size in self.lookups:
            length, places = size.evaluate(sizes), feed[name]
            if (outside := places[(places < -length) | (places >= length)]).size:
                raise ArgumentError(f"`{name}` holds {outside[0]}, but indexes an axis of {length}")
        return self.program(*(feed[name] for name in self.inputs))


def build_variant(contents: Contents, feed: Feed) -> Variant:
    """Each size that the model leaves open is a symbol, until a node needs it to be settled."""
    shapes, hints = _symbolic_shapes(contents, feed)
    while True:
        try:
            return _traced(contents, feed, shapes, hints)
        except Settled as settled:
            del hints[settled.symbol]
            value = {settled.symbol: settled.value}
            shapes = {name: tuple(n.substitute(value) for n in s) for name, s in shapes.items()}


def _symbolic_shapes(contents: Contents, feed: Feed) -> tuple[dict[str, Shape], dict[Sym, int]]:
    """Axes share a symbol if they share a name and, since models misuse names, a length too."""
    symbols: dict[tuple[object, int], Sym] = {}

    def size(label: object, length: int) -> Expr:
        if isinstance(label, int) or length == 0:
            return as_expr(length)
        return symbols.setdefault((label or object(), length), Sym(f"S{len(symbols)}"))

    shapes = {
        name: tuple(map(size, declared.shape or [None] * feed[name].ndim, feed[name].shape))
        for name, declared in contents.inputs.items()
    }
    return shapes, {symbol: length for (_, length), symbol in symbols.items()}


def _traced(
    contents: Contents, feed: Feed, shapes: Mapping[str, Shape], hints: Mapping[Sym, int]
) -> Variant:
    inputs = {
        name: g.placeholder(shapes[name], each.dtype) for name, each in contents.inputs.items()
    }
    names: dict[Node, str] = {node: name for name, node in inputs.items()}
    sizes = Sizes(hints)
    scalars = Scalars(sizes, {node: feed[name] for node, name in names.items()})
    context = Context(sizes, scalars)
    outputs = Tracer(contents.functions, context).run(contents.body, dict(inputs), {})
    lookups = ((_unreshaped(places), length) for places, length in context.lookups)
    return Variant(
        g.Program(g.Graph(tuple(inputs.values()), tuple(outputs), hints=dict(hints))),
        inputs,
        (*(less(0, symbol) for symbol in hints), *sizes.guards),
        {names[node]: np.copy(feed[names[node]]) for node in scalars.read},
        tuple({(names[places], length): None for places, length in lookups if places in names}),
    )


def _unreshaped(node: Node) -> Node:
    """What it is a reshape of, or else itself."""
    if isinstance(node, View) and node.size == node.source.size:
        reshaped = g.reshape(node.source, node.shape)
        if isinstance(reshaped, View) and reshaped.index == node.index:
            return node.source
    return node
