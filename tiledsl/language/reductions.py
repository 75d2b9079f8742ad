"""Reductions and sums along an axis, by the built-in operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import combiner
from tiledsl.ir.dtypes import DType, Kind, bool_, f32, i32, i64, integer_range, u64
from tiledsl.ir.expr import ONE, ZERO
from tiledsl.ir.primitives import Primitive
from tiledsl.ir.types import Value
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal, trace, tracing
from tiledsl.language.creation import positions
from tiledsl.language.elementwise import truth, where
from tiledsl.language.operands import as_axes, as_axis, as_flag
from tiledsl.language.promotion import is_storage
from tiledsl.language.shapes import along, as_strong, reshape, reshaped
from tiledsl.language.tile import Tile


def _reduce(
    primitive: Primitive, identity: ops.Number, tile: Tile, axis: object, keepdims: object
) -> Tile:
    axes = as_axes(axis, tile.ndim)
    if not tracing():
        ufunc: np.ufunc = primitive.meaning  # type: ignore[assignment]
        with np.errstate(all="ignore"):
            elements = ufunc.reduce(tile.elements, axes, keepdims=True, initial=identity)
        return finished(Tile.holding(elements, tile.dtype), axes, keepdims)
    value = tile.value
    for each in sorted(axes, reverse=True):
        value = trace().reduce(primitive, value, each, identity)
    return finished(Tile.of(value), axes, keepdims)


def finished(tile: Tile, axes: Sequence[int], keepdims: object) -> Tile:
    """A reduction's result, without the reduced axes unless they are to be kept."""
    if as_flag(keepdims, "keepdims"):
        return tile
    return reshaped(tile, tuple(e for i, e in enumerate(tile.extents) if i not in axes))


def arithmetic(t: object, name: str) -> Tile:
    tile = as_strong(t)
    if is_storage(tile.dtype):
        message = f"`{name}` does not take {tile.dtype}, which is for storage"
        raise Refusal(
            "dtype", message, f"convert with .astype({f32 if tile.dtype.is_float else i32})"
        )
    return tile


def _accumulating(t: object, dtype: object) -> tuple[Tile, DType]:
    """The operand of a sum in the dtype that it is added up in, and the dtype of the result."""
    tile = as_strong(t) if dtype is None else arithmetic(astype(t, dtype), "sum")
    wide = f32 if tile.dtype.is_narrow_float else tile.dtype
    if wide is bool_ or (dtype is None and wide.is_integer):
        wide = u64 if wide.kind is Kind.UNSIGNED else i64
    return astype(tile, wide), wide if dtype is None else tile.dtype


def sum(t: object, axis: object = None, dtype: object = None, *, keepdims: object = False) -> Tile:
    """Narrow floats give `f32`, and integers and bools 64 bits, unless `dtype` is given."""
    tile, result = _accumulating(t, dtype)
    zero = 0.0 if tile.dtype.is_float else 0
    return astype(_reduce(primitives.ADD, zero, tile, axis, keepdims), result)


def prod(t: object, axis: object = None, dtype: object = None, *, keepdims: object = False) -> Tile:
    """Integers and bools give 64 bits, unless `dtype` is given."""
    source = arithmetic(t, "prod")
    tile, result = _accumulating(source, dtype or (source.dtype if source.dtype.is_float else None))
    one = 1.0 if tile.dtype.is_float else 1
    return astype(_reduce(primitives.MUL, one, tile, axis, keepdims), result)


def max(t: object, axis: object = None, *, keepdims: object = False) -> Tile:
    """NaN if there is one. Of no elements, the least value of the dtype."""
    tile = arithmetic(t, "max")
    if tile.dtype is bool_:
        return any(tile, axis, keepdims=keepdims)
    return _reduce(primitives.MAXIMUM, _limits(tile.dtype)[0], tile, axis, keepdims)


def min(t: object, axis: object = None, *, keepdims: object = False) -> Tile:
    """NaN if there is one. Of no elements, the greatest value of the dtype."""
    tile = arithmetic(t, "min")
    if tile.dtype is bool_:
        return all(tile, axis, keepdims=keepdims)
    return _reduce(primitives.MINIMUM, _limits(tile.dtype)[1], tile, axis, keepdims)


def _limits(dtype: DType) -> tuple[ops.Number, ops.Number]:
    return (-math.inf, math.inf) if dtype.is_float else integer_range(dtype)


def any(t: object, axis: object = None, *, keepdims: object = False) -> Tile:
    return _reduce(primitives.OR, False, truth(as_strong(t)), axis, keepdims)


def all(t: object, axis: object = None, *, keepdims: object = False) -> Tile:
    return _reduce(primitives.AND, True, truth(as_strong(t)), axis, keepdims)


def argmax(t: object, axis: object = None, *, keepdims: object = False) -> Tile:
    """The place of the first NaN, or else of the first greatest element. Of no elements, 0."""
    return _place_of_extreme(arithmetic(t, "argmax"), axis, keepdims, greatest=True)


def argmin(t: object, axis: object = None, *, keepdims: object = False) -> Tile:
    """The place of the first NaN, or else of the first least element. Of no elements, 0."""
    return _place_of_extreme(arithmetic(t, "argmin"), axis, keepdims, greatest=False)


def _place_of_extreme(tile: Tile, axis: object, keepdims: object, greatest: bool) -> Tile:
    if axis is None:
        place = _place_of_extreme(reshape(tile, -1), 0, False, greatest)
        return reshaped(place, (ONE,) * tile.ndim) if as_flag(keepdims, "keepdims") else place
    each = as_axis(axis, tile.ndim)
    if not tracing():
        elements = tile.elements.astype(np.float32) if tile.dtype.is_narrow_float else tile.elements
        if tile.extents[each] == ZERO:
            elements = np.pad(elements, [(0, int(i == each)) for i in range(tile.ndim)])
        places = (np.argmax if greatest else np.argmin)(elements, each, keepdims=True)
        return finished(Tile.holding(places, i64), (each,), keepdims)
    found = tile == (max if greatest else min)(tile, each, keepdims=True)
    if tile.dtype.is_float:
        found |= tile != tile
    none = integer_range(i32)[1]
    first = min(where(found, places_along(tile, each), none), each, keepdims=keepdims)
    return astype(where(first == none, 0, first), i64)


def places_along(tile: Tile, axis: int) -> Tile:
    """Each element's place along `axis`. No tile is too long for these to be `i32`."""
    return along(astype(positions(ZERO, tile.extents[axis]), i32), axis, tile.ndim)


def cumsum(t: object, axis: object = None, dtype: object = None) -> Tile:
    """The running sums, in the dtype that `sum` gives."""
    tile, result = _accumulating(t, dtype)
    if axis is None:
        tile, axis = reshape(tile, -1), 0
    each = as_axis(axis, tile.ndim)
    if not tracing():
        with np.errstate(all="ignore"):
            sums = np.cumsum(tile.elements, each, tile.dtype.numpy)
        return astype(Tile.holding(sums, tile.dtype), result)
    value = Value(tile.dtype, tile.extents)
    trace().add(ops.Scan((value,), (tile.value,), each, combiner(primitives.ADD, tile.dtype)))
    return astype(Tile.of(value), result)
