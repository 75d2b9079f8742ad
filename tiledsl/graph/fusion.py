"""From a graph to the calls of kernels that compute it, for one target and all sizes."""

from __future__ import annotations

from tiledsl.capability import Target
from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Graph, Node, Scatter
from tiledsl.graph.costs import Costs
from tiledsl.graph.groups import Group
from tiledsl.graph.partition import partition
from tiledsl.graph.source import Call, write
from tiledsl.ir.expr import ZERO
from tiledsl.runtime.promises import is_checked


@frozen()
class Fusion:
    calls: list[Call]
    outputs: list[Node]
    owners: list[Node]
    """Of the memory of each output."""


def fuse(graph: Graph, target: Target) -> Fusion:
    # An assertion makes a launch wait for its kernel, which is free only on a CPU.
    checks = target.backend == "cpu" or is_checked()
    parts = partition(graph, Costs(target, graph.hints))
    calls = [write(group, parts, checks) for group in parts.groups if not _is_idle(group)]
    return Fusion(calls, list(graph.outputs), list(map(parts.owner, parts.outputs)))


def _is_idle(group: Group) -> bool:
    anchor = group.anchor
    return group.size == ZERO or (isinstance(anchor, Scatter) and anchor.values.size == ZERO)
