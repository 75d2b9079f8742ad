"""Products, convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Shape, Size
from tiledsl.ir.expr import ONE, Coord, Expr, coords, maximum, minimum
from tiledsl.torch._lowerings.table import Result, aten, fixed, lowers

Sizes = Sequence[int]


def product(a: Node, b: Node) -> Node:
    return g.matmul(a, b, tf32=torch.backends.cuda.matmul.fp32_precision == "tf32")


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot)
def _mm(result: Result, a: Node, b: Node) -> Node:
    return product(a, b)


@lowers(aten.addmm, aten.baddbmm)
def _addmm(result: Result, bias: Node, a: Node, b: Node, *, beta: Any = 1, alpha: Any = 1) -> Node:
    scaled: Node = product(a, b) * alpha
    term: Node = bias * beta
    return scaled if beta == 0 else scaled + term


def _each(numbers: Sizes | int, count: int) -> list[int]:
    listed: list[int] = fixed([numbers] if isinstance(numbers, int) else numbers)
    return listed * count if len(listed) == 1 else listed


def _convolved(
    x: Node, weight: Node, strides: Sizes, padding: Sizes, dilations: Sizes, groups: int
) -> Node:
    pairs = [(width, width) for width in padding]
    return g.convolution(x, weight, strides, pairs, dilations, groups)


@lowers(aten.convolution)
def _convolution(
    result: Result, x: Node, weight: Node, bias: Node | None, strides: Sizes, padding: Sizes,
    dilations: Sizes, transposed: bool, output_padding: Sizes, groups: int,
) -> Node:  # fmt: skip
    strides, padding, dilations = (_each(n, x.rank - 2) for n in (strides, padding, dilations))
    if transposed:
        pixels = result.shape[2:]
        y = g.transposed_convolution(x, weight, pixels, strides, padding, dilations, fixed(groups))
    else:
        y = _convolved(x, weight, strides, padding, dilations, fixed(groups))
    return y if bias is None else y + g.reshape(bias, (*bias.shape, *[1] * (x.rank - 2)))


@lowers(aten.convolution_backward)
def _convolution_backward(
    results: object, dy: Node, x: Node, weight: Node, bias_sizes: object, strides: Sizes,
    padding: Sizes, dilations: Sizes, transposed: bool, output_padding: Sizes, groups: int,
    wanted: object,
) -> tuple[Node, Node, Node]:  # fmt: skip
    strides, padding, dilations = (
        _each(each, x.rank - 2) for each in (strides, padding, dilations)
    )
    groups, dbias = fixed(groups), g.sum(dy, [0, *range(2, x.rank)])
    if transposed:
        dx = _convolved(dy, weight, strides, padding, dilations, groups)
        dx, x, dy = g.view(dx, x.shape, coords(x.rank)), dy, x
    else:
        dx = g.transposed_convolution(dy, weight, x.shape[2:], strides, padding, dilations, groups)
    patches = g.windows(x, weight.shape[2:], strides, [(w, w) for w in padding], dilations)
    patches = g.view(
        patches, (*x.shape[:2], *dy.shape[2:], *weight.shape[2:]), coords(patches.rank)
    )
    places, depth = ix.product((dy.shape[0], *dy.shape[2:])), ix.product(weight.shape[1:])
    rows = g.reshape(g.moveaxis(patches, 1, x.rank - 1), (places, groups, depth))
    grads = g.reshape(
        g.moveaxis(dy, 1, 0), (groups, ix.floordiv(dy.shape[1], ONE * groups), places)
    )
    return dx, g.reshape(g.matmul(grads, g.moveaxis(rows, 1, 0)), weight.shape), dbias


def _pooled(
    x: Node,
    pixels: Shape,
    window: Sizes,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    fill: float,
) -> Node:
    """The windows of a pooling whose result has these pixels, however it rounds their number."""
    count = len(pixels)
    window, strides = _each(window, count), _each(strides or window, count)
    lead, places = (
        x.rank - count,
        zip(strides, _each(padding, count), _each(dilations, count), strict=True),
    )
    index: list[Expr] = [*coords(lead)]
    index += [Coord(a) * s + Coord(a + count) * d - p for a, (s, p, d) in enumerate(places, lead)]
    return g.padded_view(x, (*x.shape[:lead], *pixels, *window), index, fill)


@lowers(aten.max_pool2d_with_indices)
def _max_pool(
    results: Sequence[Result], x: Node, window: Sizes, strides: Sizes = (), padding: Sizes = (0,),
    dilations: Sizes = (1,), ceil_mode: bool = False,
) -> tuple[Node, Node]:  # fmt: skip
    if not x.dtype.is_float:
        raise g.GraphError("it pools integers")
    geometry, axes = (results[0].shape[-2:], window, strides, padding, dilations), (-2, -1)
    values = _pooled(x, *geometry, -math.inf)
    flat = g.indices(x.shape, Coord(x.rank - 2) * x.shape[-1] + Coord(x.rank - 1))
    top, nowhere = g.max(values, axes, keepdims=True), 1 << 62
    is_top = g.equal(values, top) | g.isnan(values)
    place = g.min(g.where(is_top, _pooled(flat, *geometry, nowhere), nowhere), axes)
    return g.reshape(top, place.shape), place


@lowers(aten.max_pool2d_with_indices_backward)
def _max_pool_backward(result: Result, dy: Node, x: Node, *others: Any) -> Node:
    zeros = g.full((*x.shape[:-2], x.shape[-2] * x.shape[-1]), 0, dy.dtype)
    shape = (*dy.shape[:-2], dy.shape[-2] * dy.shape[-1])
    places = g.subscripts_along(zeros, g.reshape(others[-1], shape), -1)
    return g.reshape(g.scatter(zeros, places, g.reshape(dy, shape), "add"), x.shape)


@lowers(aten.avg_pool2d)
def _avg_pool(
    result: Result, x: Node, window: Sizes, strides: Sizes = (), padding: Sizes = (0,),
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Node:  # fmt: skip
    pixels, axes = result.shape[-2:], (-2, -1)
    total = g.sum(_pooled(g.widened(x), pixels, window, strides, padding, (1,), 0), axes)
    if divisor_override is not None:
        return total / divisor_override
    count: Size = 1
    sides = zip(
        x.shape[-2:], _each(window, 2), _each(strides or window, 2), _each(padding, 2), strict=True
    )
    for axis, (size, taps, stride, width) in enumerate(sides):
        start, margin = Coord(axis) * stride - width, width if count_include_pad else 0
        count *= minimum(start + taps, size + margin) - maximum(start, -margin)
    return total / g.cast(g.indices(pixels, count), total.dtype)
