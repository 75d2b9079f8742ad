"""New tensors, and the operations that only rearrange a tensor's elements."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import (
    Constant,
    GraphError,
    Index,
    Input,
    Literal,
    Node,
    Number,
    Shape,
    Size,
    View,
)
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, coords
from tiledsl.runtime.arrays.view import from_numpy_dtype


def placeholder(
    shape: Iterable[Size], dtype: DType, strides: Iterable[Size] | None = None
) -> Input:
    """An input of a graph, by default row-major."""
    shape = ix.sizes(shape)
    steps = ix.dense_strides(shape) if strides is None else ix.sizes(strides)
    return Input(
        shape, dtype, tuple(ZERO if n == ONE else s for n, s in zip(shape, steps, strict=True))
    )


def constant(array: NDArray[Any]) -> Node:
    if isinstance(dtype := from_numpy_dtype(array.dtype), str):
        raise GraphError(f"kernels have no dtype {dtype}")
    if array.size == 1:
        return full(array.shape, array.item(), dtype)
    return Constant(ix.sizes(array.shape), dtype, np.ascontiguousarray(array))


def full(shape: Iterable[Size], value: Number, dtype: DType) -> Node:
    rounded = convert(np.asarray(value), dtype)
    return Literal(ix.sizes(shape), dtype, float(rounded) if dtype.is_float else rounded.item())


def indices(shape: Iterable[Size], expr: Size) -> Node:
    """The `i64` tensor whose elements are `expr`. `Coord(a)` is the place along axis `a`."""
    shape = ix.sizes(shape)
    expr = ix.at(as_expr(expr), ix.identity(shape), shape)
    if expr.constant is not None:
        return Literal(shape, i64, expr.constant)
    return Index(shape, i64, expr)


def arange(length: Size) -> Node:
    return indices((length,), Coord(0))


def view(x: Node, shape: Iterable[Size], index: Iterable[Size], partial: bool = False) -> Node:
    """Element `c` is `x[index(c)]`, which must exist unless it is `partial`."""
    shape = ix.sizes(shape)
    index = ix.compose(ix.sizes(index), ix.identity(shape), shape)
    match x:
        case Literal(value=value):
            return Literal(shape, x.dtype, value)
        case Index(expr=expr):
            return indices(shape, ix.at(expr, index, shape))
        case View(source=source, index=outer, partial=leaves):
            x, index, partial = source, ix.compose(outer, index, shape), partial or leaves
    if shape == x.shape and index == ix.identity(shape):
        return x
    return View(shape, x.dtype, x, index, partial and not _stays_inside(index, x.shape, shape))


def _stays_inside(index: ix.Indices, source: Shape, shape: Shape) -> bool:
    return all(ix.within(i, size, shape) for i, size in zip(index, source, strict=True))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def reshape(x: Node, shape: Iterable[Size]) -> Node:
    """One size may be -1."""
    sizes, free = list(ix.sizes(shape)), as_expr(-1)
    if free in sizes:
        sizes[sizes.index(free)] = ix.floordiv(x.size, ix.product(n for n in sizes if n != free))
    size = ix.product(sizes)
    if (size - x.size).constant or (ZERO in (size, x.size) and size != x.size):
        raise GraphError(f"{x} cannot be reshaped to {tuple(sizes)}")
    if size == ZERO:
        return full(sizes, 0, x.dtype)
    return view(x, sizes, _reshaping(x.shape, tuple(sizes)))


@functools.lru_cache(maxsize=1024)
def _reshaping(old: Shape, new: Shape) -> ix.Indices:
    """Each run of axes is divided on its own, so that the others keep their coordinates."""
    index: list[Expr] = []
    first = start = 0
    for stop in range(1, len(old) + 1):
        run = old[start:stop]
        ends = (
            e for e in range(first, len(new) + 1) if ix.product(new[first:e]) == ix.product(run)
        )
        if (end := next(ends, None) if stop < len(old) else len(new)) is not None:
            position = ix.address(
                ix.identity(new)[first:end], ix.dense_strides(new[first:end]), new
            )
            index += ix.unravel(position, run, new)
            first, start = end, stop
    return tuple(index)


def permute(x: Node, axes: Sequence[int]) -> Node:
    order = [axis_of(axis, x.rank) for axis in axes]
    if sorted(order) != list(range(x.rank)):
        raise GraphError(f"{tuple(axes)} is no permutation of the axes of {x}")
    return view(x, [x.shape[a] for a in order], [Coord(order.index(a)) for a in range(x.rank)])


def moveaxis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != axis_of(source, x.rank)]
    order.insert(axis_of(destination, x.rank), source)
    return permute(x, order)


def transpose(x: Node) -> Node:
    """Swaps the last two axes."""
    return moveaxis(x, -1, -2)


def expand_dims(x: Node, axis: int) -> Node:
    axis = axis_of(axis, x.rank + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def broadcast_to(x: Node, shape: Iterable[Size]) -> Node:
    shape = ix.sizes(shape)
    if shape == x.shape:
        return x
    pairs = list(zip(x.shape, shape[len(shape) - x.rank :], strict=False))
    if x.rank > len(shape) or any(a != ONE and (a - b).constant for a, b in pairs):
        raise GraphError(f"{x} cannot be broadcast to {shape}")
    last = coords(len(shape))[len(shape) - x.rank :]
    return view(x, shape, [ZERO if n == ONE else c for n, c in zip(x.shape, last, strict=True)])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Symbolic sizes that meet are taken to be equal."""
    rank = max(map(len, shapes), default=0)
    columns = zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((n for n in column if n != ONE), ONE) for column in columns)


def narrow(x: Node, axis: int, start: Size, length: Size, step: Size = 1) -> Node:
    """The `length` elements from `start` on, which must all exist. `step` may be negative."""
    axis = axis_of(axis, x.rank)
    index: list[Expr] = list(coords(x.rank))
    index[axis] = index[axis] * step + start
    return view(x, (*x.shape[:axis], length, *x.shape[axis + 1 :]), index)


def flip(x: Node, axis: int) -> Node:
    length = x.shape[axis_of(axis, x.rank)]
    return narrow(x, axis, length - 1, length, -1)
