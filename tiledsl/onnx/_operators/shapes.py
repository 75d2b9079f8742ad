"""Operators that make tensors, tell their shapes, or rearrange them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl import graph as g
from tiledsl.graph import GraphError, Node
from tiledsl.graph import indexing as ix
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, coords
from tiledsl.onnx._operators.table import Context, Listed, lowers
from tiledsl.onnx._reading import dtype_of


@lowers("Constant")
def _constant(
    at: Context,
    *,
    value: NDArray[Any] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Node:
    floats, integers = (value_float, value_floats), (value_int, value_ints)
    given = [np.array(each, np.float32) for each in floats if each is not None]
    given += [np.array(each, np.int64) for each in integers if each is not None]
    given += [] if value is None else [value]
    if len(given) != 1:
        raise GraphError("a constant has exactly one value")
    return g.constant(given[0])


@lowers("ConstantOfShape")
def _constant_of_shape(at: Context, shape: Node, *, value: NDArray[Any] | None = None) -> Node:
    element = g.constant(np.zeros((), np.float32) if value is None else value)
    return g.broadcast_to(g.reshape(element, ()), _lengths(at, shape))


def _lengths(at: Context, shape: Listed) -> list[Expr]:
    lengths = at.exprs(shape)
    if not all(at.sizes.at_most(0, length) for length in lengths):
        raise GraphError(f"a size in {list(map(at.sizes.shown, lengths))} is negative")
    return lengths


@lowers("Range")
def _range(at: Context, start: Node, limit: Node, delta: Node) -> Node:
    low, high, step = at.scalar(start), at.scalar(limit), at.number(at.scalar(delta))
    if step == 0:
        raise GraphError("a range has the step 0")
    if all(isinstance(each, Expr) or float(each).is_integer() for each in (low, high, step)):
        first, stop = at.exprs(start)[0], at.exprs(limit)[0]
        length = _steps(at, stop - first, int(step))
        return g.cast(g.indices((length,), Coord(0) * int(step) + first), start.dtype)
    count = max(math.ceil((at.number(high) - at.number(low)) / step), 0)
    wide = g.widened(g.reshape(start, ()))
    return g.cast(wide + g.cast(g.arange(count), wide.dtype) * step, start.dtype)


def _steps(at: Context, distance: Expr, step: int) -> Expr:
    distance = at.sizes.greatest(distance if step > 0 else -distance, 0)
    return ix.floordiv(distance + abs(step) - 1, as_expr(abs(step)))


@lowers("EyeLike")
def _eye_like(at: Context, x: Node, *, k: int, dtype: int | None = None) -> Node:
    at.sizes.match(x.rank, 2, "the rank and 2")
    on_diagonal = g.equal(g.indices(x.shape, Coord(1) - Coord(0)), k)
    return g.cast(on_diagonal, dtype_of(dtype) if dtype else x.dtype)


@lowers("Shape")
def _shape(at: Context, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    sizes = [g.indices((1,), size) for size in x.shape[start:end]]
    return g.concatenate(sizes, 0) if sizes else g.full((0,), 0, i64)


@lowers("Size")
def _size(at: Context, x: Node) -> Node:
    return g.indices((), x.size)


@lowers("Reshape")
def _reshape(at: Context, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    sizes, free = at.exprs(shape), []
    for axis, size in enumerate(sizes):
        if not allowzero and at.sizes.is_zero(size):
            sizes[axis] = x.shape[g.axis_of(axis, x.rank)]
        elif not at.sizes.at_most(0, size):
            free.append(axis)
    if free:
        rest = ix.product(size for axis, size in enumerate(sizes) if axis not in free)
        if len(free) > 1 or not at.sizes.is_zero(sizes[free[0]] + 1) or at.sizes.is_zero(rest):
            raise GraphError(f"{list(map(at.sizes.shown, sizes))} tells no shape")
        sizes[free[0]] = ix.floordiv(x.size, rest)
    at.sizes.match(x.size, ix.product(sizes), "the numbers of elements before and after")
    return g.reshape(x, sizes)


@lowers("Flatten")
def flatten(at: Context, x: Node, *, axis: int) -> Node:
    return g.reshape(x, (ix.product(x.shape[:axis]), ix.product(x.shape[axis:])))


@lowers("Squeeze")
def _squeeze(at: Context, x: Node, axes: Listed = None) -> Node:
    gone = at.axes(axes, x.rank)
    for axis in gone:
        at.sizes.match(x.shape[axis], 1, "a squeezed size and 1")
    gone = gone or [axis for axis, size in enumerate(x.shape) if at.sizes.agree(size, 1)]
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@lowers("Unsqueeze")
def _unsqueeze(at: Context, x: Node, axes: Listed) -> Node:
    rank, sizes = x.rank + len(at.ints(axes)), iter(x.shape)
    new = at.axes(axes, rank)
    return g.reshape(x, [ONE if axis in new else next(sizes) for axis in range(rank)])


@lowers("Transpose")
def _transpose(at: Context, x: Node, *, perm: Sequence[int] | None = None) -> Node:
    return g.permute(x, range(x.rank)[::-1] if perm is None else perm)


@lowers("Expand")
def _expand(at: Context, x: Node, shape: Node) -> Node:
    return g.broadcast_to(x, at.sizes.broadcast_shape(x.shape, tuple(_lengths(at, shape))))


@lowers("Tile")
def _tile(at: Context, x: Node, repeats: Node) -> Node:
    counts = _lengths(at, repeats)
    at.sizes.match(len(counts), x.rank, "the number of repeats and the rank")
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return g.view(
        x, shape, [place % size for place, size in zip(coords(x.rank), x.shape, strict=True)]
    )


@lowers("Concat")
def _concat(at: Context, *parts: Node, axis: int) -> Node:
    first = parts[0]
    for part in parts[1:]:
        for other, (a, b) in enumerate(zip(first.shape, part.shape, strict=False)):
            if other != g.axis_of(axis, first.rank):
                at.sizes.match(a, b, f"the sizes of axis {other}")
    return g.concatenate(parts, axis)


@lowers("Split")
def _split(
    at: Context, x: Node, split: Listed = None, *, axis: int, num_outputs: int | None = None
) -> list[Node]:
    size, lengths = x.shape[g.axis_of(axis, x.rank)], _lengths(at, split)
    if not lengths:
        count = num_outputs or at.results
        length = ix.floordiv(size + count - 1, as_expr(count))
        lengths = [*[length] * (count - 1), at.sizes.greatest(size - length * (count - 1), 0)]
        if at.sizes.is_zero(lengths[-1] - length):
            lengths[-1] = length
    at.sizes.match(sum(lengths, ZERO), size, "the parts together and the whole")
    return [g.narrow(x, axis, sum(lengths[:i], ZERO), n) for i, n in enumerate(lengths)]


@lowers("Slice")
def _slice(
    at: Context, x: Node, starts: Listed, ends: Listed, axes: Listed = None, steps: Listed = None
) -> Node:
    firsts, stops = at.exprs(starts), at.exprs(ends)
    chosen = at.axes(range(len(firsts)) if axes is None else axes, x.rank)
    strides = at.ints(steps) or [1] * len(firsts)
    if len({len(firsts), len(stops), len(chosen), len(strides)}) > 1 or 0 in strides:
        raise GraphError("a slice has one start, end, axis and step for each, and no step of 0")
    for axis, first, stop, step in zip(chosen, firsts, stops, strides, strict=True):
        size, back = x.shape[axis], int(step < 0)
        first = _clamped(at, first, size, 0, size - back)
        stop = _clamped(at, stop, size, -back, size - back)
        # A step past any axis's length is as good as a greater one, and cannot overflow.
        step = max(-(2**31), min(step, 2**31)) if at.sizes.at_most(size, 2**31) else step
        x = g.narrow(x, axis, first, _steps(at, stop - first, step), step)
    return x


def _clamped(at: Context, place: Expr, size: Expr, low: int, high: Expr) -> Expr:
    place = place if at.sizes.at_most(0, place) else place + size
    return at.sizes.least(at.sizes.greatest(place, low), high)


@lowers("DepthToSpace")
def _depth_to_space(at: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    at.sizes.match(x.rank, 4, "the rank and 4")
    batch, channels, height, width = x.shape
    depth, block = ix.floordiv(channels, as_expr(blocksize**2)), (blocksize, blocksize)
    parts = (*block, depth) if mode == "DCR" else (depth, *block)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    pixels = g.permute(g.reshape(x, (batch, *parts, height, width)), order)
    return g.reshape(pixels, (batch, depth, height * blocksize, width * blocksize))
