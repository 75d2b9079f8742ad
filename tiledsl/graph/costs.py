"""What fusion weighs. Every cost is in bytes: as many as memory could move in the same time."""

from __future__ import annotations

import collections
from collections.abc import Mapping

from tiledsl.capability import Target
from tiledsl.graph.algebra import Map, Node
from tiledsl.ir.expr import Expr, Sym
from tiledsl.numerics import Derived

_LAUNCH_SECONDS = 2e-6
_FUNCTION_OPERATIONS = 16
"""About what an exponential or a sine takes."""
_UNKNOWN_SIZE = 64


class Costs:
    def __init__(self, target: Target, hints: Mapping[Sym, int]) -> None:
        self._hints = collections.defaultdict(lambda: _UNKNOWN_SIZE, hints)
        self._counts: dict[Expr, int] = {}
        self.launch = _LAUNCH_SECONDS * target.bandwidth
        self.latency = self.launch / 32
        """What one more operation adds to a kernel, however few elements it has."""
        # A table's rate counts a multiply-add as two.
        rate = target.cores * target.clock * target.vector_rate / 2
        self.operation = target.bandwidth / rate if rate else 0

    def count(self, size: Expr) -> int:
        if size not in self._counts:
            self._counts[size] = size.evaluate(self._hints)
        return self._counts[size]

    def bytes(self, node: Node) -> int:
        return self.count(node.size) * node.dtype.itemsize


def operations(node: Node) -> int:
    """For one element."""
    is_function = isinstance(node, Map) and isinstance(node.primitive, Derived)
    return _FUNCTION_OPERATIONS if is_function else 1
