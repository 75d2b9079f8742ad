"""Decides questions about symbolic sizes by one call's arrays, and notes what that assumed."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl import graph as g
from tiledsl.graph.algebra import Size
from tiledsl.ir.conditions import Compare, at_most, equal
from tiledsl.ir.expr import ONE, Expr, Sym, as_expr


class Settled(Exception):
    """A symbol has to equal `value`. The graph is simpler if it is built anew without it."""

    def __init__(self, symbol: Sym, value: Expr) -> None:
        self.symbol, self.value = symbol, value


class Sizes:
    """The graph that is built with its answers is right for any call that meets `guards`."""

    def __init__(self, hints: Mapping[Sym, int]) -> None:
        self.hints = hints
        self.guards: dict[Compare, None] = {}

    def holds(self, condition: Compare) -> bool:
        truth = condition.evaluate(self.hints)
        if condition.variables:
            self.guards[condition if truth else condition.negated()] = None
        return truth

    def at_most(self, left: Size, right: Size) -> bool:
        return self.holds(at_most(0, as_expr(right) - left))

    def is_zero(self, size: Size) -> bool:
        return self.holds(equal(size, 0))

    def least(self, left: Size, right: Size) -> Expr:
        return as_expr(left if self.at_most(left, right) else right)

    def greatest(self, left: Size, right: Size) -> Expr:
        return as_expr(left if self.at_most(right, left) else right)

    def fixed(self, size: Size) -> int:
        """The number that it is in this call. Another number will need another graph."""
        size = as_expr(size)
        for symbol in sorted(size.symbols, key=str)[:1]:
            raise Settled(symbol, as_expr(self.hints[symbol]))
        return size.offset

    def agree(self, left: Size, right: Size) -> bool:
        gap = as_expr(left) - right
        if gap.evaluate(self.hints) == 0:
            for symbol in sorted(gap.symbols, key=str, reverse=True):
                if (line := gap.split(symbol)) and line[0].constant in (1, -1):
                    raise Settled(symbol, -line[0] * line[1])
        return self.is_zero(gap)

    def match(self, left: Size, right: Size, what: str) -> None:
        if not self.agree(left, right):
            raise g.GraphError(f"{what} differ: {self.shown(left)} and {self.shown(right)}")

    def broadcast_shape(self, *shapes: tuple[Expr, ...]) -> tuple[Expr, ...]:
        rank = max(map(len, shapes))
        columns = zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        return tuple(map(self._common, columns))

    def broadcast(self, *nodes: g.Node) -> list[g.Node]:
        """Each keeps its own shape, which is now known to fit those of the others."""
        self.broadcast_shape(*(node.shape for node in nodes))
        return list(nodes)

    def shown(self, size: Size) -> int:
        return as_expr(size).evaluate(self.hints)

    def _common(self, column: tuple[Expr, ...]) -> Expr:
        first, *others = [size for size in column if size != ONE] or [ONE]
        for other in others:
            if not self.agree(first, other):
                for size in first, other:
                    if self.shown(size) == 1:
                        self.fixed(size)
                self.match(first, other, "sizes that meet")
        return first
