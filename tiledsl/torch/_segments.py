"""A run of a graph's operations that are all lowered, and its call as one program."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from tiledsl import graph as g
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import walk
from tiledsl.ir.expr import Sym, coords
from tiledsl.runtime.arrays.tensors import Torch
from tiledsl.torch._lowerings import LOWERINGS, Result
from tiledsl.torch._lowerings.table import FROM_TORCH, aten
from tiledsl.torch._symbols import Symbols

_signature = functools.cache(inspect.signature)


def is_view(node: fx.Node) -> bool:
    """Whether it is only another way to see its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or node.target is aten._unsafe_view.default


def tensors_of(node: fx.Node) -> list[Any]:
    value = node.meta.get("val")
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if isinstance(each, torch.Tensor)]


class Segment:
    """`is_there` says which nodes have values already. Those that it reads become its inputs."""

    def __init__(self, symbols: Symbols, is_there: Callable[[fx.Node], bool]) -> None:
        self.device: Any = None
        self.values: dict[fx.Node, Any] = {}
        self.inputs: dict[fx.Node, g.Input] = {}
        self.updates: dict[g.Input, g.Node] = {}
        self._symbols, self._is_there = symbols, is_there

    def lower(self, node: fx.Node) -> None:
        """Raises `GraphError` with the reason, if the operation has to run in torch."""
        if node.target is operator.getitem:
            self.values[node] = self._value(node.args[0])[node.args[1]]
            return
        lowering = LOWERINGS.get(getattr(node.target, "overloadpacket", None))
        if lowering is None or not tensors_of(node):
            raise g.GraphError("no kernel is made for it")
        value = node.meta["val"]
        several = isinstance(value, list | tuple)
        results = [self._result(each) for each in (value if several else [value])]
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._argument)
        try:
            call = _signature(lowering).bind(results if several else results[0], *args, **kwargs)
        except TypeError:
            raise g.GraphError("no kernel is made for this form of it") from None
        if any(isinstance(each, complex) for each in (*args, *kwargs.values())):
            raise g.GraphError("kernels have no complex numbers")
        made = lowering(*call.args, **call.kwargs)
        fitted = list(map(_fitted, made if several else [made], results))
        self._refuse_foreign(node, fitted)
        self.values[node] = fitted if several else fitted[0]

    def update(self, node: fx.Node) -> None:
        """For the `copy_` by which a graph writes to one of its inputs."""
        target, source = map(self._argument, node.args[:2])
        self._refuse_foreign(node, [source])
        self.updates[target] = g.broadcast_to(g.cast(source, target.dtype), target.shape)

    def _refuse_foreign(self, node: fx.Node, made: list[g.Node | None]) -> None:
        """Some operators take tensors on another device, such as seeds, that no kernel reads."""
        for other in node.all_input_nodes:
            for tensor in tensors_of(other):
                if tensor.device != self.device and self.values[other] in walk(filter(None, made)):
                    raise g.GraphError(f"it mixes tensors on {tensor.device} and {self.device}")

    def _result(self, value: Any) -> Result | None:
        if not isinstance(value, torch.Tensor):
            return None
        if value.dtype not in FROM_TORCH:
            raise g.GraphError(f"kernels have no dtype {value.dtype}")
        if value.layout is not torch.strided or value.is_nested or value.is_neg():
            raise g.GraphError("a tensor is not plain and dense")
        return Result(self._symbols.shape(value.shape), FROM_TORCH[value.dtype])

    def _argument(self, node: fx.Node) -> Any:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt | int) and not isinstance(value, bool):
            expr = self._symbols.expr(value)
            return expr if expr.constant is None else expr.constant
        if not isinstance(value, torch.Tensor):
            raise g.GraphError("an argument that is no tensor or integer varies")
        return self._value(node)

    def _value(self, node: fx.Node) -> Any:
        if node in self.values:
            return self.values[node]
        if self._is_there(node) and (result := self._result(value := node.meta["val"])):
            strides = self._symbols.shape(value.stride())
            self.values[node] = self.inputs[node] = g.placeholder(
                result.shape, result.dtype, strides
            )
        else:
            # A view of what an earlier segment made.
            self.lower(node)
        return self.values[node]

    def order_of(self, node: fx.Node) -> tuple[int, ...]:
        """That in which torch expects the axes of a result to lie."""
        value = node.meta["val"]
        order = ix.dense_order(self.values[node].shape, self._symbols.shape(value.stride()))
        return tuple(range(value.ndim)) if order is None else order

    def graph(self, outputs: Sequence[fx.Node]) -> tuple[g.Graph, list[fx.Node]]:
        """With the node that gives each of its inputs."""
        results = tuple(g.permute(self.values[node], self.order_of(node)) for node in outputs)
        read = {*walk([*results, *self.updates.values()]), *self.updates}
        inputs = {node: each for node, each in self.inputs.items() if each in read}
        hints = dict(self._symbols.hints)
        return g.Graph(tuple(inputs.values()), results, tuple(self.updates.items()), hints), [
            *inputs
        ]


def _fitted(made: g.Node | None, result: Result | None) -> g.Node | None:
    """Torch may write an equal size in another way."""
    if made is None or result is None:
        return None
    if made.shape != result.shape:
        pairs = zip(made.shape, result.shape, strict=False)
        if made.rank != len(result.shape) or any((a - b).constant for a, b in pairs):
            raise g.GraphError(f"a kernel would give {made}, not the shape {result.shape}")
        made = g.view(made, result.shape, coords(made.rank))
    return g.cast(made, result.dtype)


def runner(
    program: g.Program, device: Any, doubtful: Sequence[int], replays: bool
) -> Callable[[tuple[int, ...], list[Any]], list[Any]]:
    """The inputs that are `doubtful` may not have the strides that they were traced with."""
    library, address_of = Torch(device), torch.Tensor.data_ptr

    @functools.lru_cache(maxsize=256)
    def strides_for(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
        values: Mapping[Sym, int] = dict(zip(program.symbols, sizes, strict=True))
        return [
            tuple(s.evaluate(values) for s in program.graph.inputs[i].strides) for i in doubtful
        ]

    def run_kernels(sizes: tuple[int, ...], tensors: list[Any]) -> list[Any]:
        if doubtful:
            tensors = list(tensors)
            for place, strides in zip(doubtful, strides_for(sizes), strict=True):
                tensors[place] = with_strides(tensors[place], strides)
        return program.run(library, sizes, list(map(address_of, tensors)), replays)

    return run_kernels


def with_strides(tensor: Any, strides: Sequence[int]) -> Any:
    """Itself, or else a copy. The stride of an axis of size 1 does not count."""
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size < 2 or a == b for size, a, b in axes) and not tensor._is_zerotensor():
        return tensor
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once] = tensor[once]
    return copy
