"""Operations that choose elements: by their place, or by indices that are data."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Gather, GraphError, Literal, Node, Operand, Scatter, Shape, Size
from tiledsl.graph.maps import cast, index_of, where
from tiledsl.graph.views import (
    axis_of,
    broadcast_shapes,
    broadcast_to,
    full,
    indices,
    reshape,
    view,
)
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import bool_, f32, i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, coords

_COMBINERS = {None: None, "add": prim.ADD, "max": prim.MAXIMUM, "min": prim.MINIMUM}


def _moved(x: Node, shape: Shape, axis: int, place: Expr) -> Node:
    index = [place if a == axis else coord for a, coord in enumerate(coords(x.rank))]
    return view(x, shape, index, partial=True)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    axis = axis_of(axis, parts[0].rank)
    for part in parts:
        pairs = zip(part.shape, parts[0].shape, strict=False)
        differs = any((a - b).constant for i, (a, b) in enumerate(pairs) if i != axis)
        if part.rank != parts[0].rank or differs:
            raise GraphError(f"{parts[0]} and {part} cannot be joined along axis {axis}")
    parts = [part for part in parts if part.shape[axis] != ZERO] or parts[:1]
    lengths = [part.shape[axis] for part in parts]
    shape = (*parts[0].shape[:axis], sum(lengths, ZERO), *parts[0].shape[axis + 1 :])
    place, is_even = Coord(axis), len(set(lengths)) == 1 and lengths[0] != ZERO

    if is_even and len(set(parts)) == 1:
        return _moved(parts[0], shape, axis, place % lengths[0])

    def joined(first: int, stop: int) -> Node:
        # Equal parts are told apart by a quotient, along which a kernel can split its loop.
        if stop - first == 1:
            inner = place % lengths[0] if is_even else place - sum(lengths[:first], ZERO)
            return _moved(parts[first], shape, axis, inner)
        middle = (first + stop) // 2
        if is_even:
            is_before = indices(shape, place // lengths[0]) < middle
        else:
            is_before = indices(shape, place) < sum(lengths[:middle], ZERO)
        return where(is_before, joined(first, middle), joined(middle, stop))

    return parts[0] if len(parts) == 1 else joined(0, len(parts))


def pad(x: Node, widths: Sequence[tuple[Size, Size]], value: Operand = 0) -> Node:
    """Adds elements before and after each axis. A negative width takes some away."""
    pairs = list(zip(x.shape, widths, strict=True))
    shape = tuple(size + before + after for size, (before, after) in pairs)
    index = [Coord(axis) - before for axis, (before, _) in enumerate(widths)]
    return padded_view(x, shape, index, value)


def padded_view(x: Node, shape: Sequence[Size], index: Sequence[Expr], value: Operand) -> Node:
    """A view that has `value` where its index leaves `x`."""
    inside = full(shape, True, bool_)
    for place, size in zip(index, x.shape, strict=True):
        inside &= (indices(shape, place) >= 0) & (indices(shape, place) < size)
    return where(inside, view(x, shape, index, partial=not isinstance(inside, Literal)), value)


def wrapped(subscript: Node, size: Size) -> Node:
    """Negative indices count from the end."""
    subscript = cast(subscript, i64)
    return where(subscript < 0, subscript + as_expr(size), subscript)


def _subscripts(x: Node, subscripts: Sequence[Node], *others: Shape) -> tuple[Node, ...]:
    if len(subscripts) != x.rank or not all(each.dtype.is_integer for each in subscripts):
        raise GraphError(f"{x} takes {x.rank} tensors of integers as indices, not {subscripts}")
    shape = broadcast_shapes(*(each.shape for each in subscripts), *others)
    return tuple(broadcast_to(cast(each, i64), shape) for each in subscripts)


def gather(x: Node, subscripts: Sequence[Node]) -> Node:
    """`x[subscripts]`, with one for each axis. Negative indices do not wrap."""
    places = _subscripts(x, subscripts)
    if not places:
        return x
    shape, exprs = places[0].shape, [e for e in map(index_of, places) if e is not None]
    if isinstance(x, Literal):
        return Literal(shape, x.dtype, x.value)
    if len(exprs) == x.rank and all(map(ix.within, exprs, x.shape, [shape] * x.rank)):
        return view(x, shape, exprs)
    return Gather(shape, x.dtype, x, places)


def scatter(x: Node, subscripts: Sequence[Node], values: Node, combine: str | None = None) -> Node:
    """A copy of `x` after `x[subscripts] = values`. `combine` may be "add", "max" or "min"."""
    if combine not in _COMBINERS or values.dtype is not x.dtype or not x.rank:
        raise GraphError(f"{values} cannot be scattered into {x} with {combine}")
    if combine and x.dtype.bits < 32:
        wide = f32 if x.dtype.is_float else i64
        return cast(scatter(cast(x, wide), subscripts, cast(values, wide), combine), x.dtype)
    places = _subscripts(x, subscripts, values.shape)
    values = broadcast_to(values, places[0].shape)
    return Scatter(x.shape, x.dtype, x, places, values, _COMBINERS[combine])


def subscripts_along(x: Node, places: Node, axis: int) -> list[Node]:
    """The subscripts of `take_along_axis`, for `gather` or `scatter`."""
    axis = axis_of(axis, x.rank)
    return [places if a == axis else indices(places.shape, Coord(a)) for a in range(x.rank)]


def subscripts_taking(x: Node, places: Node, axis: int) -> list[Node]:
    """The subscripts of `take`, for `gather` or `scatter`."""
    axis = axis_of(axis, x.rank)
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    kept = [c for c in coords(len(shape)) if not axis <= c.axis < axis + places.rank]
    found = [indices(shape, coord) for coord in kept]
    found.insert(axis, reshape(places, (*places.shape, *[ONE] * (x.rank - axis - 1))))
    return found


def take(x: Node, places: Node, axis: int) -> Node:
    return gather(x, subscripts_taking(x, places, axis))


def take_along_axis(x: Node, places: Node, axis: int) -> Node:
    return gather(x, subscripts_along(x, places, axis))
