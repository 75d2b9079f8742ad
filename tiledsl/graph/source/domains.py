"""The axes that a kernel loops over."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import replace

from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Shape
from tiledsl.ir.expr import ONE, ZERO, Apply, Coord, Expr, Operator, coords

_LEAST_RUN = 8
"""A shorter last axis would waste most of a vector, which costs more than dividing an index."""


@frozen()
class Domain:
    parts: tuple[Shape, ...]
    """Runs of axes with one role each, such as the rows and the length of a reduction."""
    adjacent: tuple[int, ...] = ()
    """The axes along which some array has stride 1."""

    @cached_property
    def shape(self) -> Shape:
        return tuple(itertools.chain(*self.parts))

    def axes(self, part: int) -> range:
        first = sum(map(len, self.parts[:part]))
        return range(first, first + len(self.parts[part]))

    def coords(self, *parts: int) -> ix.Indices:
        return tuple(ix.identity(self.shape)[axis] for part in parts for axis in self.axes(part))

    def position(self, *parts: int) -> Expr:
        """The row-major place of a point among the axes of these parts."""
        sizes = tuple(size for part in parts for size in self.parts[part])
        return ix.address(self.coords(*parts), ix.dense_strides(sizes), self.shape)

    def fitted(self, indices: Iterable[Expr]) -> Domain:
        """Splits each axis that these indices divide, and joins those that none tells apart."""
        return _fitted(self, tuple(dict.fromkeys(indices)))

    def with_axes(self, axis: int, count: int, sizes: Shape) -> Domain:
        """`sizes` in the place of `count` axes."""
        parts = list(self.parts)
        part = next(p for p in range(len(parts)) if axis in self.axes(p))
        first = axis - self.axes(part).start
        parts[part] = (*parts[part][:first], *sizes, *parts[part][first + count :])
        return Domain(tuple(parts))


def without_ones(*parts: Iterable[Expr]) -> Domain:
    return Domain(tuple(tuple(size for size in part if size != ONE) for part in parts))


@functools.lru_cache(maxsize=1024)
def _fitted(domain: Domain, indices: ix.Indices) -> Domain:
    while found := _divided_axis(domain, indices):
        axis, sizes = found
        domain = domain.with_axes(axis, 1, sizes)
        new = coords(len(domain.shape))
        old = (*new[:axis], new[axis] * sizes[1] + new[axis + 1], *new[axis + 2 :])
        indices = ix.compose(indices, old, domain.shape)
    inner = [axis for part in range(len(domain.parts)) for axis in domain.axes(part)[1:]]
    for axis in reversed(inner):
        shape, new = domain.shape, coords(len(domain.shape))
        joined = (*new[: axis - 1], ZERO, new[axis - 1] * shape[axis] + new[axis], *new[axis + 1 :])
        if ix.compose(indices, joined, shape) == indices:
            domain = domain.with_axes(axis - 1, 2, (shape[axis - 1] * shape[axis],))
            indices = ix.compose(
                indices, (*new[: axis - 1], ZERO, *new[axis - 1 : -1]), domain.shape
            )
    slopes = (item for index in indices for item in ix.slopes(index).items())
    adjacent = {
        a.axis for atoms, slope in slopes for a in atoms if isinstance(a, Coord) and slope == ONE
    }
    return replace(domain, adjacent=tuple(sorted(adjacent)))


def _divided_axis(domain: Domain, indices: ix.Indices) -> tuple[int, Shape] | None:
    for atom in (atom for index in indices for atom in index.atoms()):
        is_division = isinstance(atom, Apply) and atom.operator in (Operator.FLOORDIV, Operator.MOD)
        if not (isinstance(atom, Apply) and is_division and ix.is_fixed(atom.right)):
            continue
        for atoms, slope in ix.slopes(atom.left).items():
            if len(atoms) == 1 and isinstance(coord := atoms[0], Coord):
                inner = ix.exact_quotient(atom.right, slope)
                outer = inner and ix.exact_quotient(domain.shape[coord.axis], inner)
                if not (inner and outer) or ONE in (inner, outer) or (inner.constant or 0) < 0:
                    continue
                if (
                    coord.axis + 1 < len(domain.shape)
                    or (inner.constant or _LEAST_RUN) >= _LEAST_RUN
                ):
                    return coord.axis, (outer, inner)
    return None
