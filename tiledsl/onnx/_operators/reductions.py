"""Reductions, scans, softmax and the normalizations."""

from __future__ import annotations

import math
from collections.abc import Callable

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.ir.dtypes import f64
from tiledsl.onnx._operators.shapes import flatten
from tiledsl.onnx._operators.table import (
    LOWERINGS,
    Context,
    Listed,
    Lowering,
    along,
    lowers,
    unsupported,
)

Reduction = Callable[[Node, list[int], bool], Node]


def _real(x: Node) -> Node:
    return g.widened(x) if x.dtype.is_float else g.cast(x, f64)


def _log_sum_exp(x: Node, axes: list[int], keepdims: bool) -> Node:
    x = _real(x)
    peak = g.max(x, axes, keepdims=True)
    peak = g.where(g.absolute(peak) < math.inf, peak, 0)
    total = g.log(g.sum(g.exp(x - peak), axes, keepdims))
    return total + g.reshape(peak, total.shape)


def _sum_of_squares(x: Node, axes: list[int], keepdims: bool) -> Node:
    return g.sum(g.power(g.widened(x), 2), axes, keepdims)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, *how: g.sum(g.absolute(x), *how),
    "ReduceL2": lambda x, *how: g.sqrt(_sum_of_squares(_real(x), *how)),
    "ReduceLogSum": lambda x, *how: g.log(g.sum(_real(x), *how)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": g.max,
    "ReduceMean": lambda x, *how: g.mean(_real(x), *how),
    "ReduceMin": g.min,
    "ReduceProd": g.prod,
    "ReduceSum": g.sum,
    "ReduceSumSquare": _sum_of_squares,
}


def _reducing(reduction: Reduction) -> Lowering:
    def lowering(
        at: Context, x: Node, axes: Listed = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Node:
        gone = at.axes(axes, x.rank) or ([] if noop_with_empty_axes else list(range(x.rank)))
        return g.cast(reduction(x, gone, bool(keepdims)), x.dtype)

    return lowering


def _locating(locate: Callable[[Node, int, bool], Node]) -> Lowering:
    def lowering(
        at: Context, x: Node, *, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Node:
        if not select_last_index:
            return locate(x, axis, bool(keepdims))
        return -locate(g.flip(x, axis), axis, bool(keepdims)) + (x.shape[axis] - 1)

    return lowering


def _scanning(scan: Callable[[Node, int], Node], identity: int) -> Lowering:
    def lowering(at: Context, x: Node, axis: Node, *, exclusive: int, reverse: int) -> Node:
        (chosen,) = at.axes(axis, x.rank)
        x = g.flip(x, chosen) if reverse else x
        if exclusive:
            x = g.pad(x, [(1, -1) if a == chosen else (0, 0) for a in range(x.rank)], identity)
        return g.flip(scan(x, chosen), chosen) if reverse else scan(x, chosen)

    return lowering


def _over_an_axis(function: Callable[[Node, int], Node]) -> Lowering:
    def lowering(at: Context, x: Node, *, axis: int) -> Node:
        axis = g.axis_of(axis, x.rank)
        if at.opset >= 13 or axis == x.rank - 1:
            return function(x, axis)
        # Until then, the axis stood for all from it on.
        return g.reshape(function(flatten(at, x, axis=axis), 1), x.shape)

    return lowering


def _hardmax(x: Node, axis: int) -> Node:
    places = along(g.arange(x.shape[axis]), axis, x.rank)
    return g.cast(g.equal(places, g.argmax(x, axis, keepdims=True)), x.dtype)


LOWERINGS.update(
    {name: _reducing(reduction) for name, reduction in _REDUCTIONS.items()},
    ArgMax=_locating(g.argmax),
    ArgMin=_locating(g.argmin),
    CumProd=_scanning(g.cumprod, 1),
    CumSum=_scanning(g.cumsum, 0),
    GlobalAveragePool=lambda at, x: g.mean(x, range(2, x.rank), keepdims=True),
    GlobalMaxPool=lambda at, x: g.max(x, range(2, x.rank), keepdims=True),
    Hardmax=_over_an_axis(_hardmax),
    LogSoftmax=_over_an_axis(g.log_softmax),
    Softmax=_over_an_axis(g.softmax),
)


@lowers("LayerNormalization")
def _layer_norm(
    at: Context, x: Node, scale: Node, bias: Node | None = None, *, axis: int, epsilon: float
) -> tuple[Node, Node, Node]:
    at.sizes.broadcast(x, scale, bias or scale)
    normal, mean, rstd = g.normalize(x, range(g.axis_of(axis, x.rank), x.rank), epsilon)
    y = g.cast(normal, x.dtype) * scale
    return y + bias if bias else y, mean, rstd


def _for_each_channel(at: Context, x: Node, *vectors: Node) -> list[Node]:
    """In the dtype that `x` is computed in."""
    wide = g.widened(x)
    shaped = (along(g.cast(vector, wide.dtype), 1, x.rank) for vector in vectors)
    return at.sizes.broadcast(wide, *shaped)[1:]


@lowers("InstanceNormalization")
def _instance_norm(at: Context, x: Node, scale: Node, bias: Node, *, epsilon: float) -> Node:
    scale, bias = _for_each_channel(at, x, scale, bias)
    return g.cast(g.normalize(x, range(2, x.rank), epsilon)[0] * scale + bias, x.dtype)


@lowers("BatchNormalization")
def _batch_norm(at: Context, x: Node, *vectors: Node, epsilon: float, momentum: float) -> Node:
    scale, bias, mean, variance = _for_each_channel(at, x, *vectors)
    return g.cast((g.widened(x) - mean) * (scale * g.rsqrt(variance + epsilon)) + bias, x.dtype)


@lowers("LpNormalization")
def _lp_norm(at: Context, x: Node, *, axis: int, p: int) -> Node:
    if p not in (1, 2):
        raise unsupported("p", p)
    wide = g.widened(x)
    length = _REDUCTIONS[f"ReduceL{p}"](wide, [axis], True)
    return g.cast(g.where(g.equal(length, 0), 0, wide / length), x.dtype)


@lowers("LRN")
def _lrn(at: Context, x: Node, *, size: int, alpha: float, beta: float, bias: float) -> Node:
    if size < 1:
        raise g.GraphError(f"it sums over {size} channels")
    wide = g.moveaxis(g.widened(x), 1, -1)
    near = g.windows(wide * wide, [size], [1], [((size - 1) // 2, size // 2)], [1])
    y = wide / g.power(g.sum(near, -1) * (alpha / size) + bias, beta)
    return g.cast(g.moveaxis(y, -1, 1), x.dtype)
