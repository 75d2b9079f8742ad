"""The table of lowerings, and torch's rules for mixing dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from tiledsl import graph as g
from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Operand, Shape
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Expr
from tiledsl.runtime.arrays.tensors import TO_TORCH

Sizes = Sequence[int]

aten, prims = torch.ops.aten, torch.ops.prims
FROM_TORCH: dict[Any, DType] = {theirs: ours for ours, theirs in TO_TORCH.items()}


@frozen()
class Result:
    """What torch says that an operation gives. What a lowering returns is cast to it."""

    shape: Shape
    dtype: DType


Lowering = TypeVar("Lowering", bound=Callable[..., Any])
LOWERINGS: dict[Any, Callable[..., Any]] = {}
"""By operator, for all its overloads. Each takes a `Result`, or several, and then its arguments.

A tensor comes as a node, and a symbolic integer as an expression. A lowering that meets what it
cannot do raises `GraphError`, with the reason.
"""


def lowers(*operators: Any) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


def as_dtype(x: Operand, dtype: DType) -> Operand:
    return g.cast(x, dtype) if isinstance(x, g.Node) else x


def as_node(x: Operand, dtype: DType) -> g.Node:
    if isinstance(x, Expr):
        x = g.indices((), x)
    return g.cast(x, dtype) if isinstance(x, g.Node) else g.full((), x, dtype)


def common_dtype(a: Operand, b: Operand) -> DType:
    def like(x: Operand) -> object:
        if isinstance(x, g.Node):
            return torch.empty((1,) * min(x.rank, 1), dtype=TO_TORCH[x.dtype], device="meta")
        return 1 if isinstance(x, Expr) else x

    return FROM_TORCH[torch.result_type(like(a), like(b))]


def fixed(number: Any) -> Any:
    """For an argument that has to be known when the graph is compiled."""
    if isinstance(number, Expr | g.Node):
        raise g.GraphError("an argument that must be a constant varies")
    return [fixed(each) for each in number] if isinstance(number, list | tuple) else number


def for_each_axis(numbers: Sizes | int, count: int) -> list[int]:
    listed: list[int] = fixed([numbers] if isinstance(numbers, int) else numbers)
    return listed * count if len(listed) == 1 else listed
