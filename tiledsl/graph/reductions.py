"""Reductions and scans, and the layers that are made of them. All keep their operand's dtype."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import GraphError, Node, Number, Reduce, Scan
from tiledsl.graph.folding import folded
from tiledsl.graph.maps import cast, equal, exp, log, rsqrt, where, widened
from tiledsl.graph.views import axis_of, full, moveaxis, permute, reshape
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, bool_, i32, i64, integer_range
from tiledsl.ir.expr import ONE, ZERO
from tiledsl.ir.primitives import Primitive

Axes = int | Sequence[int] | None
"""None is all of them."""

_LONG_ROW = 1 << 15
_FEW_ROWS = 32


def identity_of(primitive: Primitive, dtype: DType) -> Number:
    if primitive in (prim.ADD, prim.MUL):
        return int(primitive is prim.MUL)
    least, greatest = (-float("inf"), float("inf")) if dtype.is_float else integer_range(dtype)
    return least if primitive is prim.MAXIMUM else greatest


def _axes(x: Node, axes: Axes) -> list[int]:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return sorted({axis_of(axis, x.rank) for axis in listed})


def _reduce(
    primitive: Primitive, x: Node, axes: Axes, keepdims: bool, locates: bool = False
) -> Node:
    if x.dtype is bool_:
        found = _reduce(primitive, cast(x, i32), axes, keepdims, locates)
        return found if locates else found > 0
    if x.dtype.is_float and x.dtype.bits < 16:
        raise GraphError(f"{x.dtype} cannot be reduced")
    gone = _axes(x, axes)
    kept = [axis for axis in range(x.rank) if axis not in gone]
    source, rows = permute(x, [*kept, *gone]), tuple(x.shape[axis] for axis in kept)
    length, dtype = ix.product(x.shape[axis] for axis in gone), i64 if locates else x.dtype
    if length == ZERO or (locates and length == ONE):
        result = full(rows, 0 if locates else identity_of(primitive, dtype), dtype)
    elif length == ONE:
        result = reshape(source, rows)
    elif not locates and (parts := _parts(ix.product(rows).constant, length.constant)) > 1:
        partial = _reduce(primitive, reshape(widened(source), (*rows, parts, -1)), -1, False)
        result = cast(_reduce(primitive, partial, -1, False), dtype)
    else:
        result = folded(Reduce(rows, dtype, primitive, source, locates))
    return reshape(
        result, [ONE if a in gone else n for a, n in enumerate(x.shape)] if keepdims else rows
    )


def _parts(rows: int | None, length: int | None) -> int:
    """A few long rows are too few programs, so each is first reduced in this many parts."""
    if not rows or not length or rows > _FEW_ROWS or length <= 4 * _LONG_ROW:
        return 1
    most = builtins.min(length // (_LONG_ROW // 8), 1024)
    return next(parts for parts in range(most, 0, -1) if length % parts == 0)


def sum(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(prim.ADD, x, axes, keepdims)


def prod(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(prim.MUL, x, axes, keepdims)


def max(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(prim.MAXIMUM, x, axes, keepdims)


def min(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(prim.MINIMUM, x, axes, keepdims)


def argmax(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(prim.MAXIMUM, x, axes, keepdims, locates=True)


def argmin(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(prim.MINIMUM, x, axes, keepdims, locates=True)


def any(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return max(cast(cast(x, bool_), i32), axes, keepdims) > 0


def mean(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    # A narrow float may hold neither the sum nor the count.
    count = ix.product(x.shape[axis] for axis in _axes(x, axes))
    return cast(sum(widened(x), axes, keepdims) / count, x.dtype)


def _scan(primitive: Primitive, x: Node, axis: int) -> Node:
    if x.dtype is bool_ or (x.dtype.is_float and x.dtype.bits < 16):
        raise GraphError(f"{x.dtype} cannot be scanned")
    source = moveaxis(x, axis, -1)
    if source.shape[-1] == ONE:
        return x
    return moveaxis(folded(Scan(source.shape, x.dtype, primitive, source)), -1, axis)


def cumsum(x: Node, axis: int) -> Node:
    return _scan(prim.ADD, x, axis)


def cumprod(x: Node, axis: int) -> Node:
    return _scan(prim.MUL, x, axis)


def softmax(x: Node, axes: Axes = -1, safe: bool = False) -> Node:
    """If it is `safe`, a row that is all `-inf` gives zeros."""
    wide = widened(x)
    peak = max(wide, axes, keepdims=True)
    weights = exp(wide - peak)
    weights *= 1 / sum(weights, axes, keepdims=True)
    return cast(where(equal(peak, -float("inf")), 0, weights) if safe else weights, x.dtype)


def log_softmax(x: Node, axes: Axes = -1) -> Node:
    wide = widened(x)
    shifted = wide - max(wide, axes, keepdims=True)
    return cast(shifted - log(sum(exp(shifted), axes, keepdims=True)), x.dtype)


def normalize(x: Node, axes: Axes, eps: float) -> tuple[Node, Node, Node]:
    """`(x - mean) * rstd`, the mean and `rstd`, which keep their axes. All are `f32` at least."""
    wide = widened(x)
    center = mean(wide, axes, keepdims=True)
    offset = wide - center
    scale = rsqrt(mean(offset * offset, axes, keepdims=True) + eps)
    return offset * scale, center, scale
