"""Resizing, one axis after another. Each new element is a weighted sum of a few old ones."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph import indexing as ix
from tiledsl.ir.dtypes import f64
from tiledsl.ir.expr import ZERO, Coord, Expr, as_expr
from tiledsl.onnx._operators.table import Context, along, lowers, unsupported

Floats = NDArray[np.float64]

_ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_REPEATS = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}
"""By a whole factor, these repeat each element, whatever the size."""


@lowers("Upsample")
def _upsample(at: Context, x: Node, scales: Node | Sequence[float], *, mode: str) -> Node:
    factors = scales if isinstance(scales, Node) else g.constant(np.array(scales, np.float32))
    return _resized(at, x, factors, None, mode, "asymmetric", "floor")


@lowers("Resize")
def _resize(
    at: Context,
    x: Node,
    roi: Node | None = None,
    scales: Node | None = None,
    sizes: Node | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "",
    nearest_mode: str = "",
    cubic_coeff_a: float = 0.0,
    axes: Sequence[int] | None = None,
) -> Node:
    if at.opset < 11 and roi:
        return _upsample(at, x, roi, mode=mode)
    scales, sizes = (each if each and each.size != ZERO else None for each in (scales, sizes))
    how = mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a
    return _resized(at, x, scales, sizes, *how, axes)


def _resized(
    at: Context,
    x: Node,
    scales: Node | None,
    sizes: Node | None,
    mode: str,
    transformation: str,
    rounding: str,
    sharpness: float = 0.0,
    axes: Sequence[int] | None = None,
) -> Node:
    chosen, dtype = at.axes(range(x.rank) if axes is None else axes, x.rank), x.dtype
    targets: Sequence[Expr | float] = at.exprs(sizes)
    if scales:
        targets = [at.number(scale) for scale in at.scalars.elements(scales)]
    at.sizes.match(len(targets), len(chosen), "the numbers of sizes or scales and of axes")
    if mode != "nearest":
        x = g.widened(x) if dtype.is_float else g.cast(x, f64)
    for axis, target in zip(chosen, targets, strict=True):
        times = _whole_factor(x.shape[axis], target)
        if times == 1 or (times and mode == "nearest" and (transformation, rounding) in _REPEATS):
            shape = (*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :])
            x = g.view(x, shape, [Coord(a) // (times if a == axis else 1) for a in range(x.rank)])
            continue
        old = at.sizes.fixed(x.shape[axis])
        exact = at.sizes.fixed(target) if isinstance(target, Expr) else old * target
        if not 0 < exact < math.inf or not old:
            raise g.GraphError(f"an axis of {old} cannot be resized to {exact}")
        scale = exact / old if isinstance(target, Expr) else target
        places = _sources(old, int(exact), scale, transformation)
        x = _sampled(x, axis, *_taps(places, mode, rounding, sharpness))
    return g.cast(x, dtype)


def _whole_factor(size: Expr, target: Expr | float) -> int | None:
    if isinstance(target, Expr):
        target = (ix.exact_quotient(target, size) or as_expr(0)).constant or 0
    return int(target) if target >= 1 and float(target).is_integer() else None


def _sources(old: int, new: int, scale: float, transformation: str) -> Floats:
    """Where each new element lies among the old ones."""
    places = np.arange(new, dtype=np.float64)
    centered = (places + 0.5) / scale - 0.5
    match transformation:
        case "asymmetric":
            return places / scale
        case "half_pixel":
            return centered
        case "pytorch_half_pixel":
            return centered if new > 1 else places
        case "half_pixel_symmetric":
            return centered + (old - new / scale) / 2
        case "align_corners":
            return places * (old - 1) / max(new - 1, 1)
    raise unsupported("coordinate_transformation_mode", transformation)


def _taps(places: Floats, mode: str, rounding: str, a: float) -> tuple[Floats, Floats | None]:
    """For each tap, the old element that each new one takes, and its weight."""
    if mode == "nearest":
        if rounding not in _ROUNDINGS:
            raise unsupported("nearest_mode", rounding)
        return _ROUNDINGS[rounding](places)[None], None
    if mode not in ("linear", "cubic"):
        raise unsupported("mode", mode)
    taps = np.floor(places) + np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])[:, None]
    d = np.abs(taps - places)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return taps, 1 - d if mode == "linear" else np.where(d <= 1, near, far)


def _sampled(x: Node, axis: int, taps: Floats, weights: Floats | None) -> Node:
    inside: NDArray[Any] = np.clip(taps, 0, x.shape[axis].offset - 1).astype(np.int64)
    terms = [g.take(x, g.constant(places), axis) for places in inside]
    if weights is not None:
        factors = (along(g.constant(row.astype(x.dtype.numpy)), axis, x.rank) for row in weights)
        terms = list(map(operator.mul, terms, factors))
    return functools.reduce(operator.add, terms)
