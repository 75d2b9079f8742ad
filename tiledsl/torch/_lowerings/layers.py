"""Products and convolution."""

from __future__ import annotations

from typing import Any

import torch

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph import indexing as ix
from tiledsl.ir.expr import ONE, coords
from tiledsl.torch._lowerings.table import Result, Sizes, aten, fixed, for_each_axis, lowers


def _product(a: Node, b: Node) -> Node:
    return g.matmul(a, b, tf32=torch.backends.cuda.matmul.fp32_precision == "tf32")


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot)
def _mm(result: Result, a: Node, b: Node) -> Node:
    return _product(a, b)


@lowers(aten.addmm, aten.baddbmm)
def _addmm(result: Result, bias: Node, a: Node, b: Node, *, beta: Any = 1, alpha: Any = 1) -> Node:
    scaled: Node = _product(a, b) * alpha
    term: Node = bias * beta
    return scaled if beta == 0 else scaled + term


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
    strides, padding, dilations = (
        for_each_axis(n, x.rank - 2) for n in (strides, padding, dilations)
    )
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
        for_each_axis(each, x.rank - 2) for each in (strides, padding, dilations)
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
