"""Kernels in which each element stands alone: maps and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Scatter
from tiledsl.graph.groups import Group
from tiledsl.graph.maps import index_of
from tiledsl.graph.source.accesses import access
from tiledsl.graph.source.domains import Domain, without_ones
from tiledsl.graph.source.values import Body
from tiledsl.ir import primitives as prim
from tiledsl.ir.expr import Coord

_ATOMICS = {prim.ADD: "atomic_add", prim.MAXIMUM: "atomic_max", prim.MINIMUM: "atomic_min"}


def row_axis(domain: Domain, axes: Sequence[int]) -> int:
    """Which to cut into blocks besides the last: one that is adjacent in memory, or the longest."""

    def merit(axis: int) -> tuple[bool, float, int]:
        size = domain.shape[axis].constant or float("inf")
        return axis in domain.adjacent and size >= 16, size, axis

    return max(axes, key=merit)


def _name_axes(body: Body) -> str:
    """Gives the header of the grid."""
    axes = body.domain.axes(0)
    body.spans = [*([row_axis(body.domain, axes[:-1])] if axes[1:] else []), *axes[-1:]]
    for axis, name in zip(reversed(body.spans), "nm", strict=False):
        body.name(axis, name)
    body.name_others(axes, "i")
    return body.grid(axes)


def map_domain(group: Group) -> Domain:
    node = group.anchor
    return without_ones(node.shape[axis] for axis in group.order or range(node.rank))


def write_map(body: Body) -> None:
    body.positions = dict.fromkeys(body.group.members, body.domain.position(0))
    with body.scope(_name_axes(body)):
        body.store(body.group.members, tuple(body.spans))


def scatter_domain(group: Group) -> Domain:
    assert isinstance(group.anchor, Scatter)
    return without_ones(group.anchor.values.shape)


def write_scatter(body: Body) -> None:
    with body.scope(_name_axes(body)):
        stores = [_scattering(body, n) for n in body.group.members if isinstance(n, Scatter)]
        with body.scope('with tile.unchecked("of equal indices, any may come last")'):
            for statement in stores:
                body.code.add(statement)


def _scattering(body: Body, node: Scatter) -> str:
    axes = tuple(body.spans)
    index = ix.unravel(body.domain.position(0), node.values.shape, body.domain.shape)
    values = body.tile(node.values, index, axes)
    places = [body.subscript(s, index, n) for s, n in zip(node.subscripts, node.shape, strict=True)]
    # Strides serve only where they cannot make the array overlap itself.
    exprs = [index_of(each) for each in node.subscripts]
    guarded = [
        axis
        for axis, e in enumerate(exprs)
        if not (e and (ix.is_fixed(e) or (isinstance(e, Coord) and exprs.count(e) == 1)))
    ]
    if body.union(*map(body.axes_of, places)) != axes:
        # Each value needs a subscript of its own, even where they are equal.
        axis = guarded[0] if guarded else 0
        places[axis] = body.as_index(body.spread(body.integers(places[axis]), axes))
    found = access(body, body.partition, node, tuple(places), "InOut", guarded)
    function = _ATOMICS[node.primitive] if node.primitive else "store"
    where = f", {found.where}" if found.tests else ""
    return f"tile.{function}({found.arguments}, {values.text}{where})"
