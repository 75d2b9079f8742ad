"""Reductions, scans, softmax and layer norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph.indexing import product
from tiledsl.graph.reductions import Axes
from tiledsl.torch._lowerings.table import Result, as_node, aten, fixed, lowers, prims


def _axes(x: Node, dim: Axes) -> Axes:
    """To torch an empty list is all of them, and a scalar has an axis 0."""
    return None if not x.rank or (isinstance(dim, Sequence) and not dim) else dim


def _reduction(function: Callable[..., Node], casts: bool) -> Callable[..., Node]:
    def lowering(
        result: Result, x: Node, dim: Axes = None, keepdim: bool = False, **_: object
    ) -> Node:
        return function(g.cast(x, result.dtype) if casts else x, _axes(x, dim), keepdim)

    return lowering


lowers(aten.sum, prims.sum)(_reduction(g.sum, casts=True))
lowers(aten.prod)(_reduction(g.prod, casts=True))
lowers(aten.mean)(_reduction(g.mean, casts=True))
lowers(aten.amax)(_reduction(g.max, casts=False))
lowers(aten.amin)(_reduction(g.min, casts=False))
lowers(aten.argmax)(_reduction(g.argmax, casts=False))
lowers(aten.argmin)(_reduction(g.argmin, casts=False))


@lowers(aten.any)
def _any(result: Result, x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    return g.any(x, dim if x.rank else None, keepdim)


def _extreme(value: Callable[..., Node], place: Callable[..., Node]) -> Callable[..., Any]:
    def lowering(result: object, x: Node, dim: int | None = None, keepdim: bool = False) -> Any:
        found = value(x, _axes(x, fixed(dim)), keepdim)
        return found if dim is None else (found, place(x, _axes(x, dim), keepdim))

    return lowering


lowers(aten.max)(_extreme(g.max, g.argmax))
lowers(aten.min)(_extreme(g.min, g.argmin))


@lowers(aten.var_mean)
def _var_mean(
    results: object, x: Node, dim: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Node, Node]:
    wide, axes = g.widened(x), _axes(x, dim)
    offset = wide - g.mean(wide, axes, keepdims=True)
    count = product(x.shape[a] for a in (axes if isinstance(axes, Sequence) else range(x.rank)))
    freedom = g.maximum(as_node(count, wide.dtype) - (1 if correction is None else correction), 0)
    return g.sum(offset * offset, axes, keepdim) / freedom, g.mean(wide, axes, keepdim)


@lowers(aten.var)
def _var(
    result: Result, x: Node, dim: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> Node:
    return _var_mean(result, x, dim, correction=correction, keepdim=keepdim)[0]


def _scan(function: Callable[[Node, int], Node]) -> Callable[..., Node]:
    def lowering(result: Result, x: Node, dim: int, **_: object) -> Node:
        x = g.cast(x, result.dtype)
        return function(x, dim) if x.rank else x

    return lowering


lowers(aten.cumsum)(_scan(g.cumsum))
lowers(aten.cumprod)(_scan(g.cumprod))


@lowers(aten._softmax)
def _softmax(result: Result, x: Node, dim: int, half_to_float: bool) -> Node:
    return g.softmax(g.cast(x, result.dtype), _axes(x, dim))


@lowers(aten._safe_softmax)
def _safe_softmax(result: Result, x: Node, dim: int, dtype: object = None) -> Node:
    return g.softmax(g.cast(x, result.dtype), _axes(x, dim), safe=True)


@lowers(aten._log_softmax)
def _log_softmax(result: Result, x: Node, dim: int, half_to_float: bool) -> Node:
    return g.log_softmax(g.cast(x, result.dtype), _axes(x, dim))


@lowers(aten.native_layer_norm)
def _layer_norm(
    results: object,
    x: Node,
    shape: Sequence[object],
    weight: Node | None,
    bias: Node | None,
    eps: float,
) -> tuple[Node, Node, Node]:
    y, mean, rstd = g.normalize(x, range(x.rank - len(shape), x.rank), eps)
    y = y if weight is None else y * g.cast(weight, y.dtype)
    return y if bias is None else y + g.cast(bias, y.dtype), mean, rstd
