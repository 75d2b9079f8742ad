"""Torch's symbolic integers as expressions, and where their values are found at run time."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch

from tiledsl.frozen import frozen
from tiledsl.graph import GraphError
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Shape
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, as_expr, maximum, minimum

_UNKNOWN_SIZE = 64


@frozen()
class Source:
    """An integer of the graph, or the size or stride of a tensor along `axis`."""

    node: Any
    method: str | None = None
    axis: int = 0
    sign: int = 0
    """If not 0, the symbol is the part of the integer that has this sign."""


class Symbols:
    def __init__(self) -> None:
        self.sources: dict[Sym, Source] = {}
        self.hints: dict[Sym, int] = {}
        self._exprs: dict[Any, Expr] = {}
        self._positive: set[Any] = set()

    def learn(self, node: Any) -> None:
        """From a node whose value is there without running any kernel."""
        value = node.meta.get("val")
        found = [(value, Source(node))]
        if (
            isinstance(value, torch.Tensor)
            and value.layout is torch.strided
            and not value.is_nested
        ):
            for method in ("size", "stride"):
                numbers = getattr(value, method)()
                found += [(n, Source(node, method, axis)) for axis, n in enumerate(numbers)]
        for number, source in found:
            if isinstance(number, torch.SymInt) and number.node.expr.is_Symbol:
                self._add(number.node, source)

    def _add(self, number: Any, source: Source) -> None:
        if (symbol := number.expr) in self._exprs:
            return
        least = number.shape_env.bound_sympy(symbol).lower
        hint = _UNKNOWN_SIZE if number.hint is None else number.hint
        # The algebra's symbols are never negative, so any other is the difference of two.
        expr = ZERO
        for sign in (0,) if least >= 0 else (1, -1):
            ours = Sym(f"s{len(self.sources)}")
            self.sources[ours] = Source(source.node, source.method, source.axis, sign)
            self.hints[ours] = max(hint * (sign or 1), 0)
            expr += ours * (sign or 1)
        self._exprs[symbol] = expr
        if least >= 1:
            self._positive.add(symbol)

    def expr(self, number: Any) -> Expr:
        return (
            self._converted(number.node.expr)
            if isinstance(number, torch.SymInt)
            else as_expr(number)
        )

    def shape(self, numbers: Iterable[Any]) -> Shape:
        return tuple(map(self.expr, numbers))

    def _converted(self, theirs: Any) -> Expr:
        if theirs.is_Integer:
            return as_expr(int(theirs))
        if theirs not in self._exprs:
            self._exprs[theirs] = self._applied(theirs, [*map(self._converted, theirs.args)])
        return self._exprs[theirs]

    def _applied(self, theirs: Any, parts: list[Expr]) -> Expr:
        match type(theirs).__name__, parts:
            case "Add", _:
                return sum(parts, ZERO)
            case "Mul", _:
                return ix.product(parts)
            case "Pow" | "PowByNatural", [base, exponent] if (exponent.constant or 0) > 0:
                return ix.product([base] * exponent.offset)
            case "FloorDiv" | "CleanDiv", [a, b]:
                return ix.floordiv(a, b)
            case "Mod" | "PythonMod", [a, b]:
                return ix.mod(a, b)
            case "Max", [a, b] if a == ONE and theirs.args[1] in self._positive:
                return b
            case "Max" | "Min" as name, _:
                return functools.reduce(maximum if name == "Max" else minimum, parts)
        raise GraphError(f"the size {theirs} is not known before it runs")
