"""Gathers, scatters, padding and masks."""

from __future__ import annotations

from tiledsl import graph as g
from tiledsl.graph import GraphError, Node
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import ZERO, Coord, Expr
from tiledsl.onnx._operators.table import Context, Listed, along, lowers, unsupported


@lowers("Gather")
def _gather(at: Context, x: Node, places: Node, *, axis: int) -> Node:
    return g.take(x, at.subscript(places, x.shape[g.axis_of(axis, x.rank)]), axis)


@lowers("GatherElements")
def _gather_elements(at: Context, x: Node, places: Node, *, axis: int) -> Node:
    return g.gather(x, _along(at, x, places, axis))


@lowers("ScatterElements", "Scatter")
def _scatter_elements(
    at: Context, x: Node, places: Node, updates: Node, *, axis: int, reduction: str = "none"
) -> Node:
    return _scattered(at, x, _along(at, x, places, axis), updates, reduction)


@lowers("GatherND")
def _gather_nd(at: Context, x: Node, places: Node, *, batch_dims: int = 0) -> Node:
    return g.gather(x, _tuples(at, x, places, batch_dims))


@lowers("ScatterND")
def _scatter_nd(
    at: Context, x: Node, places: Node, updates: Node, *, reduction: str = "none"
) -> Node:
    return _scattered(at, x, _tuples(at, x, places, 0), updates, reduction)


def _along(at: Context, x: Node, places: Node, axis: int) -> list[Node]:
    at.sizes.match(x.rank, places.rank, "the ranks of the data and the indices")
    return g.subscripts_along(x, at.subscript(places, x.shape[g.axis_of(axis, x.rank)]), axis)


def _tuples(at: Context, x: Node, places: Node, batch: int) -> list[Node]:
    """The last axis of `places` holds the indices along the axes after the first `batch`."""
    stop = batch + at.sizes.fixed(places.shape[g.axis_of(-1, places.rank)])
    if stop > x.rank or not 0 <= batch < places.rank:
        raise GraphError(f"{places} cannot index {x} after {batch} axes")
    outer, inner = places.shape[:-1], x.shape[stop:]
    shape = (*outer, *inner)

    def subscript(axis: int) -> Node:
        if not batch <= axis < stop:
            return g.indices(shape, Coord(axis if axis < batch else axis - stop + len(outer)))
        column = g.reshape(g.narrow(places, -1, axis - batch, 1), (*outer, *[1] * len(inner)))
        return g.broadcast_to(g.wrapped(column, x.shape[axis]), shape)

    return list(map(subscript, range(x.rank)))


def _scattered(at: Context, x: Node, places: list[Node], updates: Node, reduction: str) -> Node:
    if reduction not in ("none", "add", "max", "min"):
        raise unsupported("reduction", reduction)
    at.sizes.broadcast(*places, updates)
    return g.scatter(x, places, updates, None if reduction == "none" else reduction)


@lowers("OneHot")
def _one_hot(at: Context, places: Node, depth: Node, values: Node, *, axis: int) -> Node:
    (count,) = at.exprs(depth)
    places = g.expand_dims(g.wrapped(places, count), axis)
    off, on = (g.reshape(g.narrow(values, 0, which, 1), ()) for which in (0, 1))
    return g.where(g.equal(places, along(g.arange(count), axis, places.rank)), on, off)


@lowers("Trilu")
def _trilu(at: Context, x: Node, k: Node | None = None, *, upper: int) -> Node:
    above = g.indices(x.shape, Coord(g.axis_of(-1, x.rank)) - Coord(g.axis_of(-2, x.rank)))
    diagonal = g.reshape(k, ()) if k else g.full((), 0, i64)
    return g.where(above >= diagonal if upper else above <= diagonal, x, 0)


@lowers("Pad")
def _pad(
    at: Context,
    x: Node,
    pads: Listed,
    value: Node | float | None = None,
    axes: Listed = None,
    *,
    mode: str,
) -> Node:
    amounts, chosen = at.exprs(pads), at.axes(range(x.rank) if axes is None else axes, x.rank)
    at.sizes.match(len(amounts), 2 * len(chosen), "the number of pads and twice that of axes")
    given = dict(zip(chosen, zip(amounts, amounts[len(chosen) :], strict=False), strict=True))
    widths = [given.get(axis, (ZERO, ZERO)) for axis in range(x.rank)]
    if not all(at.sizes.at_most(0, sum(w, size)) for w, size in zip(widths, x.shape, strict=True)):
        raise GraphError(f"the pads take away more than {x} has")
    if mode == "constant":
        return g.pad(x, widths, g.reshape(value, ()) if isinstance(value, Node) else value or 0)
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (ZERO, ZERO):
            # What a negative pad takes away is gone before the rest is continued.
            start, end = (at.sizes.greatest(-pad, 0) for pad in (before, after))
            before, after, size = before + start, after + end, x.shape[axis] - start - end
            x = g.narrow(x, axis, start, size)
            x = g.take(x, _continued(g.arange(size + before + after) - before, size, mode), axis)
    return x


def _continued(places: Node, size: Expr, mode: str) -> Node:
    """The element that stands in for each place outside an axis."""
    match mode:
        case "edge":
            return g.minimum(g.maximum(places, 0), size - 1)
        case "wrap":
            return g.remainder(places, size)
        case "reflect":
            phase = g.remainder(places, 2 * (size - 1))
            return g.minimum(phase, -phase + 2 * (size - 1))
    raise unsupported("mode", mode)
