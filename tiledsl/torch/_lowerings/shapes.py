"""New tensors, copies and views. Strides are no part of a node, so a copy is its operand."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Operand, Size
from tiledsl.ir.dtypes import f32, f64, i64
from tiledsl.ir.expr import ZERO, Coord, Expr, as_expr, coords, maximum, minimum
from tiledsl.torch._lowerings.table import Result, as_node, aten, fixed, lowers, prims


@lowers(aten.clone, aten.alias, aten.detach, aten.lift_fresh_copy, aten._to_copy)
@lowers(prims.convert_element_type)
def _same(result: Result, x: Node, *_: object, **__: object) -> Node:
    return x


@lowers(aten.copy)
def _copy(result: Result, destination: Node, x: Node, non_blocking: bool = False) -> Node:
    return g.broadcast_to(x, result.shape)


def _filled(result: Result, value: Operand) -> Node:
    return g.broadcast_to(as_node(value, result.dtype), result.shape)


@lowers(aten.full, aten.full_like, aten.fill)
def _full(result: Result, like: object, value: Operand, **_: object) -> Node:
    return _filled(result, value)


@lowers(aten.scalar_tensor)
def _scalar_tensor(result: Result, value: Operand, **_: object) -> Node:
    return _filled(result, value)


@lowers(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty)
@lowers(aten.new_empty_strided)
def _empty(result: Result, *_: object, **__: object) -> Node:
    return _filled(result, 0)


@lowers(aten.arange)
def _arange(result: Result, *ends: Any, **_: object) -> Node:
    start, step = ends[0] if ends[1:] else 0, ends[2] if ends[2:] else 1
    count = g.arange(result.shape[0])
    if not result.dtype.is_float:
        # torch truncates these two, and not each element.
        start, step = (int(each) if isinstance(each, float) else each for each in (start, step))
    elif isinstance(start, float) or isinstance(step, float):
        count = g.cast(count, f64 if result.dtype is f64 or result.dtype is f32 else f32)
    return count * step + start


@lowers(prims.iota)
def _iota(result: Result, length: Size, start: Size, step: Size, **_: object) -> Node:
    return g.arange(length) * step + start


@lowers(aten.view, aten._unsafe_view, aten.reshape, aten.squeeze, aten.unsqueeze)
def _reshape(result: Result, x: Node, *_: object) -> Node:
    if x.dtype is not result.dtype:
        raise g.GraphError("it reads the bits of one dtype as another")
    return g.reshape(x, result.shape)


@lowers(aten.expand)
def _expand(result: Result, x: Node, *_: object, **__: object) -> Node:
    return g.broadcast_to(x, result.shape)


@lowers(aten.permute)
def _permute(result: Result, x: Node, dims: Sequence[int]) -> Node:
    return g.permute(x, dims)


@lowers(aten.transpose, aten.t)
def _transpose(result: Result, x: Node, first: int = 0, second: int = -1) -> Node:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return g.permute(x, order)


def _from_the_end(place: Size, size: Expr) -> Expr:
    """A negative place counts from the end."""
    place = as_expr(place)
    if ix.nonnegative(place, ()):
        return place
    if ix.nonnegative(-place, ()):
        return place + size
    return place + size * maximum(minimum(-place, 1), 0)


def _start(start: Size | None, size: Expr) -> Expr:
    """Of a slice that is not empty."""
    place = _from_the_end(start or 0, size)
    if place.constant is not None or ix.nonnegative(place, (size,)):
        return place if (place.constant or 0) >= 0 else ZERO
    return maximum(place, 0)


@lowers(aten.slice)
def _slice(
    result: Result,
    x: Node,
    dim: int = 0,
    start: Size | None = None,
    end: object = None,
    step: Size = 1,
) -> Node:
    if (result.shape[dim], step) == (x.shape[dim], 1):
        return x
    return g.narrow(x, dim, _start(start, x.shape[dim]), result.shape[dim], step)


@lowers(aten.select)
def _select(result: Result, x: Node, dim: int, index: Size) -> Node:
    return g.reshape(g.narrow(x, dim, _from_the_end(index, x.shape[dim]), 1), result.shape)


@lowers(aten.split, aten.split_with_sizes)
def _split(results: Sequence[Result], x: Node, sizes: object, dim: int = 0) -> list[Node]:
    lengths = [each.shape[dim] for each in results]
    starts = itertools.accumulate(lengths, initial=ZERO)
    return [g.narrow(x, dim, *pair) for pair in zip(starts, lengths, strict=False)]


@lowers(aten.flip)
def _flip(result: Result, x: Node, dims: Sequence[int]) -> Node:
    for dim in dims if x.rank else ():
        x = g.flip(x, dim)
    return x


@lowers(aten.diagonal)
def _diagonal(result: Result, x: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    *others, along = coords(x.rank - 1)
    places = {dim1 % x.rank: along + max(-offset, 0), dim2 % x.rank: along + max(offset, 0)}
    return g.view(x, result.shape, [places.get(a) or others.pop(0) for a in range(x.rank)])


@lowers(aten.unfold)
def _unfold(result: Result, x: Node, dim: int, size: Size, step: Size) -> Node:
    window = Coord(x.rank)
    index = (c * step + window if c.axis == dim % x.rank else c for c in coords(x.rank))
    return g.view(x, result.shape, index)


@lowers(aten.cat)
def _cat(result: Result, parts: Sequence[Node], dim: int = 0) -> Node:
    # Torch lets an empty vector stand among tensors of any rank.
    kept = [g.cast(part, result.dtype) for part in parts if part.size != ZERO]
    return g.concatenate(kept, dim) if kept else _filled(result, 0)


@lowers(aten.constant_pad_nd)
def _pad(result: Result, x: Node, widths: Sequence[Size], value: Operand = 0) -> Node:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    return g.pad(x, [(0, 0)] * (x.rank - len(pairs)) + pairs[::-1], value)


@lowers(aten.slice_scatter)
def _slice_scatter(
    result: Result,
    x: Node,
    part: Node,
    dim: int = 0,
    start: Size | None = None,
    end: object = None,
    step: int = 1,
) -> Node:
    if part.shape == x.shape or part.size == ZERO:
        return part if part.shape == x.shape else x
    dim = g.axis_of(dim, x.rank)
    place = Coord(dim) - _start(start, x.shape[dim])
    index = [place // fixed(step) if c.axis == dim else c for c in coords(x.rank)]
    inside = g.padded_view(g.cast(part, x.dtype), x.shape, index, x)
    return g.where(g.equal(g.indices(x.shape, place % step), 0), inside, x)


@lowers(aten.select_scatter)
def _select_scatter(result: Result, x: Node, part: Node, dim: int, index: Size) -> Node:
    places = g.indices(x.shape, Coord(g.axis_of(dim, x.rank)))
    is_chosen = g.equal(places, as_node(_from_the_end(index, x.shape[dim]), i64))
    return g.where(is_chosen, g.cast(g.expand_dims(part, dim), x.dtype), x)


@lowers(aten.diagonal_scatter)
def _diagonal_scatter(
    result: Result, x: Node, part: Node, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Node:
    if part.size == ZERO:
        return x
    row, column = Coord(dim1 % x.rank), Coord(dim2 % x.rank)
    index = [*(c for c in coords(x.rank) if c not in (row, column)), column if offset < 0 else row]
    diagonal = g.view(g.cast(part, x.dtype), x.shape, index, partial=True)
    return g.where(g.equal(g.indices(x.shape, column - row), fixed(offset)), diagonal, x)
