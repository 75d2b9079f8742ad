"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph.algebra import Literal, Operand
from tiledsl.ir.dtypes import bool_, i64, u8
from tiledsl.ir.expr import ONE, Coord
from tiledsl.torch._lowerings.table import Result, as_node, aten, lowers

Indices = Sequence[Node | None]


def _at_least_vector(x: Node) -> Node:
    return x if x.rank else g.reshape(x, (1,))


@lowers(aten.embedding)
def _embedding(result: Result, table: Node, ids: Node, *_: object) -> Node:
    return g.take(table, ids, 0)


@lowers(aten.index_select)
def _index_select(result: Result, x: Node, dim: int, index: Node) -> Node:
    return g.reshape(g.take(_at_least_vector(x), index, dim), result.shape)


@lowers(aten.gather)
def _gather(result: Result, x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Node:
    found = g.take_along_axis(_at_least_vector(x), _at_least_vector(index), dim)
    return g.reshape(found, result.shape)


def _subscripts(x: Node, indices: Indices) -> list[Node]:
    """NumPy's rule: the axes of the tensors stand in their place if adjacent, and else first."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (bool_, u8) for index in given.values()):
        raise g.GraphError("it selects by a mask")
    common = g.broadcast_shapes(*(index.shape for index in given.values()))
    kept = [axis for axis in range(x.rank) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    sizes = [x.shape[axis] for axis in kept]
    shape, after = (*sizes[:first], *common, *sizes[first:]), [ONE] * (len(kept) - first)
    found = {
        axis: g.indices(shape, Coord(place if place < first else place + len(common)))
        for place, axis in enumerate(kept)
    }
    for axis, index in given.items():
        found[axis] = g.wrapped(g.reshape(index, (*index.shape, *after)), x.shape[axis])
    return [found[axis] for axis in range(x.rank)]


@lowers(aten.index, aten._unsafe_index)
def _index(result: Result, x: Node, indices: Indices) -> Node:
    return g.gather(x, _subscripts(x, indices))


@lowers(aten.take)
def _take(result: Result, x: Node, index: Node) -> Node:
    """Torch's decomposition cannot be traced for an index of rank 0."""
    return _index(result, g.reshape(x, (x.size,)), [index])


@lowers(aten.index_put, aten._unsafe_index_put)
def _index_put(
    result: Result, x: Node, indices: Indices, values: Node, accumulate: bool = False
) -> Node:
    values, mask = g.cast(values, x.dtype), indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is bool_ and values.size == ONE:
        chosen, value = (
            g.reshape(mask, (*mask.shape, *[ONE] * (x.rank - mask.rank))),
            g.reshape(values, ()),
        )
        return g.where(chosen, x + value if accumulate else value, x)
    places = _subscripts(x, indices)
    rank = max(place.rank for place in places)
    values = g.reshape(values, values.shape[max(values.rank - rank, 0) :])
    return g.scatter(x, places, values, "add" if accumulate else None)


@lowers(aten.index_copy)
def _index_copy(result: Result, x: Node, dim: int, index: Node, values: Node) -> Node:
    x = _at_least_vector(x)
    places = g.subscripts_taking(x, _at_least_vector(index), dim)
    return g.reshape(g.scatter(x, places, _at_least_vector(values)), result.shape)


def _scattered(x: Node, dim: int, index: Node, values: Operand, combine: str | None) -> Node:
    whole, index = _at_least_vector(x), _at_least_vector(index)
    if index.size.constant == 0:
        return x
    values = as_node(values, x.dtype)
    if values.rank:
        values = g.view(values, index.shape, map(Coord, range(index.rank)))
    axis = g.axis_of(dim, whole.rank)
    one_each = tuple(ONE if a == axis else n for a, n in enumerate(whole.shape))
    if isinstance(whole, Literal) and not combine and index.shape == one_each:
        # As in the gradient of a loss. A comparison fuses, and taking the places checks them.
        chosen = g.take(g.arange(whole.shape[axis]), index, 0)
        is_chosen = g.equal(g.indices(whole.shape, Coord(axis)), chosen)
        return g.reshape(g.where(is_chosen, values, whole), x.shape)
    places = g.subscripts_along(whole, index, dim)
    return g.reshape(g.scatter(whole, places, values, combine), x.shape)


@lowers(aten.scatter)
def _scatter(
    result: Result, x: Node, dim: int, index: Node, values: Operand, reduce: str | None = None
) -> Node:
    return _scattered(x, dim, index, values, reduce)


@lowers(aten.scatter_add)
def _scatter_add(result: Result, x: Node, dim: int, index: Node, values: Node) -> Node:
    return _scattered(x, dim, index, values, "add")


@lowers(aten.scatter_reduce)
def _scatter_reduce(
    result: Result,
    x: Node,
    dim: int,
    index: Node,
    values: Node,
    reduce: str,
    include_self: bool = True,
) -> Node:
    combine = {"sum": "add", "amax": "max", "amin": "min"}.get(reduce)
    if combine is None or not include_self:
        raise g.GraphError(f"no atomic operation is {reduce} with include_self={include_self}")
    return _scattered(x, dim, index, values, combine)


@lowers(aten.masked_scatter)
def _masked_scatter(result: Result, x: Node, mask: Node, source: Node) -> Node:
    """As models put an image's embeddings in the places of its tokens."""
    if source.size.constant == 0:
        raise g.GraphError("it scatters from an empty tensor")
    mask = g.broadcast_to(mask, result.shape)
    counts = g.cumsum(g.cast(g.reshape(mask, (mask.size,)), i64), 0)
    places = g.reshape(g.maximum(counts - 1, 0), result.shape)
    return g.where(mask, g.gather(g.reshape(source, (source.size,)), [places]), x)
