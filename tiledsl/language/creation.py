"""Operations that make a tile from nothing."""

from __future__ import annotations

import numpy as np

from tiledsl.ir.dtypes import DType, f32, f64, i64
from tiledsl.ir.expr import Coord, Expr
from tiledsl.ir.types import Shape
from tiledsl.language.casts import astype, elements_as
from tiledsl.language.context import trace, tracing
from tiledsl.language.operands import (
    as_dtype,
    as_integer,
    as_shape,
    as_tile,
    must_fit,
    numbers,
    stretched,
)
from tiledsl.language.promotion import must_hold_literal
from tiledsl.language.slices import progression
from tiledsl.language.tile import Tile


def full(shape: object, value: object, dtype: object = None) -> Tile:
    """A tile of `value`. An entry of `shape` is a span, a dim or an integer."""
    tile = as_tile(value)
    natural = f32 if tile.weak and tile.dtype is f64 else tile.dtype
    dtype = as_dtype(natural if dtype is None else dtype)
    must_hold_literal(dtype, tile)
    return filled(as_shape(shape), tile, dtype)


def filled(shape: Shape, value: object, dtype: DType) -> Tile:
    tile = as_tile(value, quantized=True)
    must_fit(tile, shape, "the new tile")
    if not tracing():
        elements = np.broadcast_to(elements_as(tile, dtype), numbers(shape))
        return Tile(dtype, shape, elements, positional=tile.positional)
    if tile.number is not None and dtype.bits >= 8:
        return Tile.of(trace().constant(elements_as(tile, dtype).item(), dtype, shape))
    return Tile.of(stretched(astype(tile, dtype).value, shape))


def zeros(shape: object, dtype: object = f32) -> Tile:
    return full(shape, 0, dtype)


def ones(shape: object, dtype: object = f32) -> Tile:
    return full(shape, 1, dtype)


def zeros_like(t: object, dtype: object = None) -> Tile:
    tile = as_tile(t)
    return filled(tile.extents, 0, as_dtype(dtype or tile.dtype))


def arange(start: object, stop: object = None, step: object = 1, dtype: object = i64) -> Tile:
    """The integers of Python's `range`."""
    if stop is None:
        start, stop = 0, start
    run = progression(start, stop, as_integer(step))
    return astype(positions(run.start, run.extent, run.step), dtype)


def positions(start: Expr, extent: Expr, step: Expr | int = 1) -> Tile:
    """The `i64` tile of `extent` integers from `start` on."""
    if not tracing():
        stride = step.offset if isinstance(step, Expr) else step
        return Tile.holding(start.offset + stride * np.arange(extent.offset), i64, positional=True)
    return Tile.of(trace().index(start + Coord(0) * step, (extent,)))
