"""Splits a graph of torch's operators into programs, and the fallbacks between them.

The result is a graph again. In it a program is one call, whose results are new dense tensors.
Views that are needed outside a program are taken by torch, so they alias as they would in eager.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from tiledsl import graph as g
from tiledsl.graph import indexing as ix
from tiledsl.graph.report import Fallback
from tiledsl.ir.expr import Expr, Sym
from tiledsl.torch._lowerings.table import aten
from tiledsl.torch._segments import Segment, is_view, tensors_of, with_strides
from tiledsl.torch._symbols import Symbols

Runner = Callable[[g.Graph, Any, list[int]], Callable[..., list[Any]]]
"""Makes the call of a graph, from its device and the inputs whose strides are in doubt."""


@dataclass
class Split:
    module: Any = None
    graphs: list[g.Graph] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)


def split(module: fx.GraphModule, runner: Runner, is_guarded: bool) -> Split:
    """`is_guarded` says that the arguments have the strides that they were traced with."""
    return _Splitter(runner, is_guarded).split(module)


class _Splitter:
    def __init__(self, runner: Runner, is_guarded: bool) -> None:
        self._runner, self._is_guarded = runner, is_guarded
        self._split, self._graph, self._symbols = Split(), fx.Graph(), Symbols()
        self._there: dict[fx.Node, Any] = {}
        """What stands in the new graph for each node whose value is at hand."""
        self._exact: set[fx.Node] = set()
        """Those that are sure to have the strides that they were traced with."""
        self._sizes: dict[Sym, fx.Node] = {}
        self._passed: set[fx.Node] = set()
        self._segment = self._new_segment()

    def split(self, module: fx.GraphModule) -> Split:
        for node in module.graph.nodes:
            if node.op == "output":
                self._finish()
                self._graph.output(fx.node.map_arg(node.args[0], self._outer))
            elif node.op in ("placeholder", "get_attr"):
                self._copy(node)
                if self._is_guarded or node.op == "get_attr":
                    self._exact.add(node)
            elif node not in self._passed and (reason := self._absorb(node)):
                self._fall_back(node, reason)
            self._passed.add(node)
        self._split.module = fx.GraphModule(module, self._graph)
        return self._split

    def _new_segment(self) -> Segment:
        return Segment(self._symbols, self._there.__contains__)

    def _absorb(self, node: fx.Node) -> str | None:
        """Gives the reason why it cannot."""
        tensors, source = tensors_of(node), node.args[0] if node.args else None
        try:
            if isinstance(node.meta.get("val"), torch.SymInt) and not node.is_impure():
                self._symbols.expr(node.meta["val"])
                return None
            if not tensors or (node.target is operator.getitem and source in self._there):
                return "no kernel is made for it"
            if (device := tensors[0].device).type not in ("cpu", "cuda"):
                return f"no kernel runs on {device}"
            if device != self._segment.device:
                self._finish()
                self._segment.device = device
            if node.target is aten.copy_.default and source in self._exact:
                self._segment.update(node)
                self._there[node] = self._there[source]
                return None
            self._segment.lower(node)
        except g.GraphError as error:
            return str(error)
        if isinstance(results := self._segment.values[node], list):
            self._passed |= set(node.users)
            self._segment.values |= {user: results[user.args[1]] for user in node.users}
        return None

    def _fall_back(self, node: fx.Node, reason: str) -> None:
        is_writing = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        if is_writing or self._segment.updates or any(map(self._is_pending, node.all_input_nodes)):
            self._finish()
        self._copy(node)
        # Arithmetic on sizes, checks of them and views compute nothing of the model.
        touches = tensors_of(node) or any(map(tensors_of, node.all_input_nodes))
        is_check = node.target is aten._assert_tensor_metadata.default
        is_idle = not touches or is_view(node) or is_check or node.target is operator.getitem
        if not (is_idle or _calls_a_kernel(node)):
            self._split.fallbacks.append(Fallback(str(node.target), reason))

    def _is_pending(self, node: fx.Node) -> bool:
        if node in self._there:
            return False
        return self._is_pending(node.args[0]) if is_view(node) else bool(tensors_of(node))

    def _copy(self, node: fx.Node) -> None:
        self._there[node] = self._graph.node_copy(node, self._outer)
        self._symbols.learn(node)

    def _outer(self, node: fx.Node) -> Any:
        if node not in self._there and tensors_of(node):
            return self._graph.node_copy(node, self._outer)
        return self._there[node] if node in self._there else self._integer(node.meta["val"])

    def _integer(self, number: Any) -> Any:
        if not isinstance(number, torch.SymInt):
            return number
        expr = self._symbols.expr(number)
        symbols = sorted(expr.symbols, key=str)
        return self._graph.call_function(_evaluator(expr, symbols), tuple(map(self._size, symbols)))

    def _size(self, symbol: Sym) -> fx.Node:
        if symbol not in self._sizes:
            source = self._symbols.sources[symbol]
            found = self._there[source.node]
            if source.method:
                found = self._graph.call_method(source.method, (found, source.axis))
            if source.sign:
                found = self._graph.call_function(_part, (found, source.sign))
            self._sizes[symbol] = found
        return self._sizes[symbol]

    def _is_needed(self, node: fx.Node) -> bool:
        """Whether something that is still to come reads it, or a view of it."""
        users = node.users
        return any(u not in self._passed or (is_view(u) and self._is_needed(u)) for u in users)

    def _finish(self) -> None:
        segment, self._segment = self._segment, self._new_segment()
        made = (n for n, value in segment.values.items() if isinstance(value, g.Node))
        outputs = [
            n for n in made if n not in self._there and not is_view(n) and self._is_needed(n)
        ]
        if not outputs and not segment.updates:
            return
        graph, inputs = segment.graph(outputs)
        self._split.graphs.append(graph)
        doubtful = [place for place, node in enumerate(inputs) if node not in self._exact]
        arguments = tuple(map(self._size, graph.hints)), [self._there[node] for node in inputs]
        results = self._graph.call_function(
            self._runner(graph, segment.device, doubtful), arguments
        )
        for place, node in enumerate(outputs):
            result = self._graph.call_function(operator.getitem, (results, place))
            self._there[node] = self._as_traced(result, node, segment.order_of(node))
            self._exact.add(node)

    def _as_traced(self, result: fx.Node, node: fx.Node, order: tuple[int, ...]) -> fx.Node:
        value, axes = node.meta["val"], list(range(len(order)))
        if list(order) != axes:
            result = self._graph.call_method("permute", (result, [order.index(a) for a in axes]))
        shape, strides = map(self._symbols.shape, (value.shape, value.stride()))
        if ix.dense_order(shape, strides) is None:
            result = self._graph.call_function(
                with_strides, (result, [*map(self._integer, value.stride())])
            )
        return result


def _calls_a_kernel(node: fx.Node) -> bool:
    """One of the user's own. If it writes to an argument, torch passes it to another operator."""
    return any(
        getattr(each, "namespace", "") == "tiledsl" for each in (node.target, *node.args[:1])
    )


def _evaluator(expr: Expr, symbols: list[Sym]) -> Callable[..., int]:
    def size(*values: int) -> int:
        return expr.evaluate(dict(zip(symbols, values, strict=True)))

    return size


def _part(number: int, sign: int) -> int:
    return max(number * sign, 0)
