"""Pooling over the last two or three axes, and its gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tiledsl import graph as g
from tiledsl.frozen import frozen
from tiledsl.graph import Node
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Number, Shape, Size
from tiledsl.ir.dtypes import integer_range
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, coords, maximum, minimum
from tiledsl.torch._lowerings.table import Result, Sizes, aten, for_each_axis, lowers

_NOWHERE = 1 << 62


@frozen()
class _Pool:
    window: Sizes
    strides: Sizes
    padding: Sizes
    dilations: Sizes

    @staticmethod
    def of(
        count: int, window: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes = (1,)
    ) -> _Pool:
        given = window, strides or window, padding, dilations
        return _Pool(*(for_each_axis(each, count) for each in given))

    @property
    def axes(self) -> range:
        return range(-len(self.window), 0)

    def windows(self, x: Node, pixels: Shape, fill: Number) -> Node:
        """Those of a result with these pixels, however torch rounded their number."""
        lead, count = x.rank - len(pixels), len(pixels)
        index: list[Expr] = [*coords(lead)]
        axes = enumerate(zip(self.strides, self.padding, self.dilations, strict=True), lead)
        index += [Coord(a) * s + Coord(a + count) * d - p for a, (s, p, d) in axes]
        return g.padded_view(x, (*x.shape[:lead], *pixels, *self.window), index, fill)

    def coverers(self, dy: Node, image: Shape) -> Node:
        """For each pixel of the image and each tap, the result whose window has it there."""
        lead, count = dy.rank - len(image), len(image)
        shape = (*dy.shape[:lead], *image, *ix.sizes(self.window))
        index, gaps = list[Expr](coords(lead)), ZERO
        for axis, (stride, width) in enumerate(zip(self.strides, self.padding, strict=True), lead):
            place = Coord(axis) + width - Coord(axis + count)
            index.append(place // stride)
            gaps += place % stride
        return g.where(g.equal(g.indices(shape, gaps), 0), g.padded_view(dy, shape, index, 0), 0)

    def averaged(
        self, x: Node, image: Shape, counts_padding: bool = True, divisor: int | None = None
    ) -> Node:
        """Divides each of the results `x` by the size of its window."""
        if divisor is not None:
            return x / divisor
        count: Size = 1
        sides = zip(image, self.window, self.strides, self.padding, strict=True)
        for axis, (size, taps, stride, width) in enumerate(sides):
            start, margin = Coord(axis) * stride - width, width if counts_padding else 0
            count *= minimum(start + taps, size + margin) - maximum(start, -margin)
        return x / g.cast(g.indices(x.shape[-len(image) :], count), x.dtype)


def _max_pool(
    count: int, results: Sequence[Result], x: Node, window: Sizes, strides: Sizes = (),
    padding: Sizes = (0,), dilations: Sizes = (1,), ceil_mode: bool = False,
) -> tuple[Node, Node]:  # fmt: skip
    pool, pixels = _Pool.of(count, window, strides, padding, dilations), results[0].shape[-count:]
    values = pool.windows(x, pixels, -math.inf if x.dtype.is_float else integer_range(x.dtype)[0])
    flat = g.reshape(g.arange(ix.product(x.shape[-count:])), x.shape[-count:])
    top = g.max(values, pool.axes, keepdims=True)
    is_top = g.equal(values, top) | g.not_equal(values, values)
    place = g.min(g.where(is_top, pool.windows(flat, pixels, _NOWHERE), _NOWHERE), pool.axes)
    return g.reshape(top, place.shape), place


def _max_pool_backward(count: int, result: Result, dy: Node, x: Node, *others: Any) -> Node:
    zeros = g.full((*x.shape[:-count], ix.product(x.shape[-count:])), 0, dy.dtype)
    shape = (*dy.shape[:-count], ix.product(dy.shape[-count:]))
    places = g.subscripts_along(zeros, g.reshape(others[-1], shape), -1)
    return g.reshape(g.scatter(zeros, places, g.reshape(dy, shape), "add"), x.shape)


def _avg_pool(
    count: int, result: Result, x: Node, window: Sizes, strides: Sizes = (), padding: Sizes = (0,),
    ceil_mode: bool = False, *averaging: Any,
) -> Node:  # fmt: skip
    if not x.dtype.is_float:
        raise g.GraphError("it averages integers")
    pool = _Pool.of(count, window, strides, padding)
    total = g.sum(pool.windows(g.widened(x), result.shape[-count:], 0), pool.axes)
    return pool.averaged(total, x.shape[-count:], *averaging)


def _avg_pool_backward(
    count: int, result: Result, dy: Node, x: Node, window: Sizes, strides: Sizes, padding: Sizes,
    ceil_mode: bool, *averaging: Any,
) -> Node:  # fmt: skip
    pool, image = _Pool.of(count, window, strides, padding), x.shape[-count:]
    return g.sum(pool.coverers(pool.averaged(g.widened(dy), image, *averaging), image), pool.axes)


def _overlap(axis: int, old: Expr, new: Expr) -> tuple[Expr, Expr]:
    """Which of `old` equal parts of a line meet each of `new` ones. It works in both directions."""
    return ix.floordiv(Coord(axis) * old, new), ix.floordiv((Coord(axis) + 1) * old + new - 1, new)


def _overlapping_sums(x: Node, pixels: Shape) -> Node:
    for axis, new in enumerate(pixels, x.rank - len(pixels)):
        old, tap = x.shape[axis], Coord(x.rank)
        (start, stop), taps = _overlap(axis, old, new), ix.exact_quotient(old, new)
        shape = (*x.shape[:axis], new, *x.shape[axis + 1 :], taps or ix.floordiv(old, new) + 2)
        index = [start + tap if coord.axis == axis else coord for coord in coords(x.rank)]
        inside = g.indices(shape, start + tap) < g.indices(shape, stop)
        x = g.sum(g.where(inside, g.view(x, shape, index, partial=taps is None), 0), -1)
    return x


def _adaptively_averaged(x: Node, image: Shape) -> Node:
    pixels, count = x.shape[-len(image) :], ONE
    for start, stop in map(_overlap, range(len(image)), image, pixels):
        count *= stop - start
    return x / g.cast(g.indices(pixels, count), x.dtype)


def _adaptive_avg_pool(count: int, result: Result, x: Node, size: object) -> Node:
    total = _overlapping_sums(g.widened(x), result.shape[-count:])
    return _adaptively_averaged(total, x.shape[-count:])


def _adaptive_avg_pool_backward(count: int, result: Result, dy: Node, x: Node) -> Node:
    image = x.shape[-count:]
    return _overlapping_sums(_adaptively_averaged(g.widened(dy), image), image)


_POOLS: dict[str, Any] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "adaptive_max_pool{}d_backward": _max_pool_backward,
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_backward,
}

for _name, _lowering in _POOLS.items():
    for _count in 2, 3:
        lowers(getattr(aten, _name.format(_count)))(functools.partial(_lowering, _count))
