"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypedDict, Unpack

from tiledsl import graph as g
from tiledsl.frozen import frozen
from tiledsl.graph import GraphError, Node
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Number, Shape
from tiledsl.ir.dtypes import integer_range
from tiledsl.ir.expr import ZERO, Expr, as_expr
from tiledsl.onnx._operators.table import Context, along, lowers, unsupported

Padding = list[tuple[Expr, Expr]]


class Window(TypedDict, total=False):
    """The attributes that all of these operators share."""

    kernel_shape: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    auto_pad: str


@frozen()
class _Sliding:
    """A `Window`, with its defaults filled in."""

    taps: list[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Padding
    auto_pad: str

    @staticmethod
    def of(x: Node, given: Window) -> _Sliding:
        rank, taps = x.rank - 2, given.get("kernel_shape", ())
        strides, dilations = given.get("strides", [1] * rank), given.get("dilations", [1] * rank)
        auto_pad, none = given.get("auto_pad", "NOTSET"), [0] * 2 * rank
        sides = ix.sizes(given.get("pads", none) if auto_pad == "NOTSET" else none)
        lengths = {len(taps), len(strides), len(dilations), len(sides) / 2}
        if lengths != {rank} or not rank or min(*taps, *strides, *dilations) < 1:
            raise GraphError(f"the window, strides, dilations or pads do not fit {x}")
        if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise unsupported("auto_pad", auto_pad)
        padding = list(zip(sides[:rank], sides[rank:], strict=True))
        return _Sliding(list(taps), strides, dilations, padding, auto_pad)

    @property
    def reaches(self) -> list[int]:
        return [(taps - 1) * step + 1 for taps, step in zip(self.taps, self.dilations, strict=True)]

    def shared_out(self, total: Expr) -> tuple[Expr, Expr]:
        half = ix.floordiv(total, as_expr(2))
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def padding(self, at: Context, pixels: Shape) -> Padding:
        found = []
        for size, reach, stride, pads in zip(
            pixels, self.reaches, self.strides, self.pads, strict=True
        ):
            if self.auto_pad.startswith("SAME"):
                last = ix.floordiv(size - 1, as_expr(stride)) * stride
                pads = self.shared_out(at.sizes.greatest(last + reach - size, 0))
            if not at.sizes.at_most(reach, sum(pads, size)):
                raise GraphError(f"a window of {reach} exceeds an axis of {at.sizes.shown(size)}")
            found.append(pads)
        return found

    def rounded_up(self, at: Context, pixels: Shape) -> Padding:
        """With room for one more window, if that would begin inside the image or before it."""
        found = []
        axes = zip(pixels, self.reaches, self.strides, self.padding(at, pixels), strict=True)
        for size, reach, stride, (before, after) in axes:
            last = ix.floordiv(size + before + after - reach + stride - 1, as_expr(stride)) * stride
            if not at.sizes.at_most(size + before, last):
                after = last + reach - size - before
            found.append((before, after))
        return found

    def windows(self, x: Node, padding: Padding, fill: Number) -> Node:
        return g.windows(x, self.taps, self.strides, padding, self.dilations, fill)


def _of_filters(at: Context, x: Node, weight: Node, given: Window) -> _Sliding:
    at.sizes.match(x.rank, weight.rank, "the ranks of the input and the filters")
    return _Sliding.of(x, {**given, "kernel_shape": list(map(at.sizes.fixed, weight.shape[2:]))})


@lowers("Conv")
def convolution(
    at: Context,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    group: int,
    **sliding: Unpack[Window],
) -> Node:
    how = _of_filters(at, x, weight, sliding)
    at.sizes.match(x.shape[1], weight.shape[1] * group, "the channels of the input and the filters")
    y = g.convolution(x, weight, how.strides, how.padding(at, x.shape[2:]), how.dilations, group)
    return y + along(bias, 1, y.rank) if bias else y


@lowers("ConvTranspose")
def _transposed_convolution(
    at: Context,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    group: int,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Unpack[Window],
) -> Node:
    how = _of_filters(at, x, weight, sliding)
    at.sizes.match(x.shape[1], weight.shape[0], "the channels of the input and the filters")
    rank, pixels, cropped = len(how.taps), [], []
    if any(0 < len(each) < rank for each in (output_padding, output_shape)):
        raise GraphError(f"the output's padding or shape does not fit {x}")
    for axis, (size, reach, stride) in enumerate(
        zip(x.shape[2:], how.reaches, how.strides, strict=True)
    ):
        extra = output_padding[axis] if output_padding else 0
        pads, whole = how.pads[axis], (size - 1) * stride + reach + extra
        if output_shape or how.auto_pad.startswith("SAME"):
            total = whole - (output_shape[axis - rank] if output_shape else size * stride)
            pads = how.shared_out(total) if at.sizes.at_most(0, total) else (ZERO, total)
        pixels.append(whole - sum(pads))
        cropped.append(pads[0])
    y = g.transposed_convolution(x, weight, pixels, how.strides, cropped, how.dilations, group)
    return y + along(bias, 1, y.rank) if bias else y


@lowers("MaxPool")
def _max_pool(at: Context, x: Node, *, ceil_mode: int = 0, **sliding: Unpack[Window]) -> Node:
    how = _Sliding.of(x, sliding)
    padding = (how.rounded_up if ceil_mode else how.padding)(at, x.shape[2:])
    least = -math.inf if x.dtype.is_float else integer_range(x.dtype)[0]
    return g.max(how.windows(x, padding, least), range(-len(how.taps), 0))


@lowers("AveragePool")
def _average_pool(
    at: Context,
    x: Node,
    *,
    count_include_pad: int,
    ceil_mode: int = 0,
    **sliding: Unpack[Window],
) -> Node:
    how, wide, pixels = _Sliding.of(x, sliding), g.widened(x), x.shape[2:]
    padding = reached = how.padding(at, pixels)
    reached = how.rounded_up(at, pixels) if ceil_mode else reached
    taps = range(-len(how.taps), 0)
    total = g.sum(how.windows(wide, reached, 0), taps)
    if count_include_pad:
        # What `ceil_mode` adds is never counted.
        pixels = tuple(sum(pads, size) for size, pads in zip(pixels, padding, strict=True))
        reached = [(ZERO, r[1] - p[1]) for r, p in zip(reached, padding, strict=True)]
    counts = g.sum(how.windows(g.full(pixels, 1, wide.dtype), reached, 0), taps)
    return g.cast(total / counts, x.dtype)
