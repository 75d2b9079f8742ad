"""Tiles and indices as text, inside the loops of one kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from tiledsl.frozen import frozen
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Number
from tiledsl.graph.source.code import Code
from tiledsl.graph.source.domains import Domain
from tiledsl.graph.source.parameters import Parameters
from tiledsl.ir.dtypes import DType, f32, i64
from tiledsl.ir.expr import ONE, Apply, Atom, Coord, Expr, Operator

Axes = tuple[int, ...]
_HUGE = 1e38


@frozen()
class Term:
    text: str
    axes: Axes
    """Those of the domain that the tile has. It is the same all along any other."""
    dtype: DType
    is_literal: bool = False
    """A Python number, which takes the dtype of the tile that it meets."""


def literal(value: Number, dtype: DType) -> Term:
    if isinstance(value, float) and not math.isfinite(value):
        text = 'float("nan")' if math.isnan(value) else "tile.inf" if value > 0 else "-tile.inf"
    else:
        # NumPy prints the fewest digits that tell an `f32` from its neighbours.
        text = str(np.float32(value)) if dtype is f32 and abs(value) < _HUGE else repr(value)
    return Term(f"({text})" if text.startswith("-") else text, (), dtype, is_literal=True)


def tupled(items: Iterable[str]) -> str:
    items = list(items)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


class Tiles:
    def __init__(self, domain: Domain) -> None:
        self.domain, self.code, self.parameters = domain, Code(), Parameters()
        self.names: dict[int, str] = {}
        """Of the loop variables. In capitals they name their dims."""
        self.spans: list[int] = []
        """The axes that tiles may have, in the order in which they have them."""
        self.wholes: set[int] = set()
        """Those of `spans` that no loop cuts."""
        self.loaded: dict[ix.Loaded, Term] = {}
        self._scopes: list[dict[object, Term]] = [{}]

    def name(self, axis: int, name: str) -> None:
        self.names[axis] = name
        self.parameters.extents[name.upper()] = self.domain.shape[axis]

    def dim(self, axis: int) -> str:
        return self.names[axis].upper()

    def name_others(self, axes: Iterable[int], letter: str) -> list[int]:
        """Makes scalars of those that have no name yet, and gives those that need a loop."""
        left = [a for a in axes if a not in self.names and self.domain.shape[a] != ONE]
        for number, axis in enumerate(left):
            self.name(axis, f"{letter}{number if len(left) > 1 else ''}")
        return left

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        self._scopes.append(dict(self._scopes[-1]))
        with self.code.block(header):
            yield
        self._scopes.pop()

    @property
    def known(self) -> dict[object, Term]:
        """What has been computed in the present block and those around it."""
        return self._scopes[-1]

    def grid(self, axes: Iterable[int]) -> str:
        axes = [axis for axis in axes if axis in self.names]
        ranges = [f"tile.blocks({self.dim(a)})" if a in self.spans else self.dim(a) for a in axes]
        variables = ", ".join(self.names[axis] for axis in axes)
        return f"for {variables or '_'} in tile.grid({', '.join(ranges) or 1})"

    def loop(self, axis: int) -> str:
        over = "tile.blocks" if axis in self.spans else "range"
        return f"for {self.names[axis]} in {over}({self.dim(axis)})"

    def union(self, *axes: Iterable[int]) -> Axes:
        every = {axis for each in axes for axis in each}
        return tuple(axis for axis in self.spans if axis in every)

    def shape(self, axes: Axes) -> str:
        return tupled(self.dim(a) if a in self.wholes else self.names[a] for a in axes)

    def new(self, text: str, axes: Axes, dtype: DType) -> Term:
        return Term(self.code.temporary(text), axes, dtype)

    def among(self, term: Term, axes: Axes) -> str:
        """Its text, such that it broadcasts against a tile with these axes."""
        if not term.axes or term.axes == axes[-len(term.axes) :]:
            return term.text
        return f"{term.text}[{', '.join(':' if a in term.axes else 'None' for a in axes)}]"

    def typed(self, term: Term) -> Term:
        if term.is_literal:
            return Term(f"tile.full((), {term.text}, {term.dtype})", (), term.dtype)
        return term

    def cast(self, term: Term, dtype: DType) -> Term:
        if term.dtype is dtype:
            return term
        key = term, dtype
        if key not in self.known:
            self.known[key] = self.new(f"{self.typed(term).text}.astype({dtype})", term.axes, dtype)
        return self.known[key]

    def spread(self, term: Term, axes: Axes) -> Term:
        """As a tile that has exactly these axes."""
        if term.axes == axes:
            return self.typed(term)
        text = f"tile.broadcast_to({self.among(self.typed(term), axes)}, {self.shape(axes)})"
        return self.new(text, axes, term.dtype)

    def axes_of(self, expr: Expr) -> Axes:
        loaded = (self.loaded[v].axes for v in expr.variables if isinstance(v, ix.Loaded))
        return self.union(expr.axes, *loaded)

    def index(self, expr: Expr, axes: Axes) -> str:
        """An integer expression, which broadcasts against a tile with these axes."""
        terms = []
        for atoms, slope in sorted(ix.slopes(expr).items(), key=lambda item: not item[0]):
            factors = [self._atom(atom, axes) for atom in atoms]
            if slope != ONE or not atoms:
                factors.append(self.parameters.integer(slope))
            terms.append(" * ".join(factors))
        return " + ".join(terms) or "0"

    def _atom(self, atom: Atom, axes: Axes) -> str:
        if isinstance(atom, ix.Loaded):
            return self.among(self.loaded[atom], axes)
        if isinstance(atom, Coord):
            name = self.names[atom.axis]
            if atom.axis not in self.spans:
                return name
            text = f"tile.arange({name.upper()})" if atom.axis in self.wholes else f"{name}.index"
            return self.among(Term(text, (atom.axis,), i64), axes)
        assert isinstance(atom, Apply)
        left, right = self.index(atom.left, axes), self.index(atom.right, axes)
        if atom.operator in (Operator.MIN, Operator.MAX):
            return f"tile.{atom.operator.value}imum({left}, {right})"
        return f"(({left}) {atom.operator.value} ({right}))"
