"""Stable sorts. They are written in the language, so that no backend has to know them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tiledsl.ir.conditions import at_most
from tiledsl.ir.dtypes import DTYPES, bool_, f32, i32, i64, integer_range, u8
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.types import Shape
from tiledsl.language import reductions
from tiledsl.language.casts import astype, view
from tiledsl.language.context import require, tracing
from tiledsl.language.creation import filled, positions
from tiledsl.language.elementwise import where
from tiledsl.language.helpers import func
from tiledsl.language.operands import as_axis, as_extent
from tiledsl.language.reductions import arithmetic, places_along
from tiledsl.language.shapes import along, expanded, reshape
from tiledsl.language.subscripts import take_inside
from tiledsl.language.tile import Tile

_FEW = 32
"""Up to this many of the greatest are found one by one, which is less work than a sort."""


def argsort(t: object, axis: object = -1) -> Tile:
    """The places that put `t` in ascending order. NaN comes last, and ties keep their order."""
    tile, each = _operand(t, axis, "argsort")
    if not tracing():
        return Tile.holding(np.argsort(_comparable(tile).elements, each, stable=True), i64)
    return astype(_bitonic_order(_keys(tile), each), i64)


def sort(t: object, axis: object = -1) -> Tile:
    tile, each = _operand(t, axis, "sort")
    return _taken(tile, argsort(tile, each), each)


def topk(t: object, k: object, axis: object = -1) -> tuple[Tile, Tile]:
    """The `k` greatest elements, descending, and their places. Ties keep their order."""
    tile, each = _operand(t, axis, "topk")
    count, extent = as_extent(k), tile.extents[each]
    message = f"`topk` cannot take {count} of {extent} elements"
    require(
        at_most(count, extent), "shape", message, f"promise it with where=[{count} <= {extent}]"
    )
    if not tracing():
        backward = np.argsort(np.flip(_comparable(tile).elements, each), each, stable=True)
        order = np.flip(extent.offset - 1 - backward, each)
        places = Tile.holding(np.take(order, np.arange(count.offset), each), i64)
    elif count.constant is not None and count.constant <= _FEW:
        places = astype(_greatest(_keys(tile), each, count), i64)
    else:
        order = _bitonic_order(~_keys(tile), each)
        places = astype(_taken(order, along(positions(ZERO, count), each, tile.ndim), each), i64)
    return _taken(tile, places, each), places


def _operand(t: object, axis: object, name: str) -> tuple[Tile, int]:
    tile = arithmetic(t, name)
    return (reshape(tile, -1), 0) if axis is None else (tile, as_axis(axis, tile.ndim))


def _resized(tile: Tile, axis: int, extent: Expr) -> Shape:
    return (*tile.extents[:axis], extent, *tile.extents[axis + 1 :])


def _taken(tile: Tile, places: Tile, axis: int) -> Tile:
    if not tracing():
        return Tile.holding(np.take_along_axis(tile.elements, places.elements, axis), tile.dtype)
    return take_inside(tile, places, axis, _resized(tile, axis, places.extents[axis]))


def _comparable(tile: Tile) -> Tile:
    return astype(
        tile, f32 if tile.dtype.is_narrow_float else u8 if tile.dtype is bool_ else tile.dtype
    )


def _keys(tile: Tile) -> Tile:
    """Integers in the order of the elements, equal for the two zeros and for all NaNs."""
    tile = _comparable(tile)
    if not tile.dtype.is_float:
        return tile
    bits = view(tile, DTYPES[f"i{tile.dtype.bits}"])
    greatest = integer_range(bits.dtype)[1]
    return where(tile != tile, greatest, where(bits < 0, -(bits & greatest), bits))


def _bitonic_order(keys: Tile, axis: int) -> Tile:
    """A key of up to 32 bits shares a word with its place, so that only one tile has to move."""
    places = expanded(places_along(keys, axis), keys.extents)
    if keys.dtype.bits > 32:
        return astype(_bitonic(keys, places, axis)[1], i32)
    # Unsigned keys must leave the sign alone.
    words = (astype(keys, i64) << 31) | astype(places, i64)
    return astype(_bitonic(words, None, axis)[0] & integer_range(i32)[1], i32)


@func
def _bitonic(keys: Tile, ties: Tile | None, axis: int) -> tuple[Tile, Any]:
    """A bitonic network in which every comparison points upward. Without `ties`, no keys are equal.

    So the elements that a power of two would add are never moved, and need not exist.
    """
    here, count = places_along(keys, axis), astype(keys.shape[axis], i32)
    run = 1
    while run < count:
        gap = run
        while gap > 0:
            there = here ^ (2 * run - 1 if gap == run else gap)
            there = where(there < count, there, here)
            others = _taken(keys, there, axis)
            if ties is None:
                swap = (others < keys) == (here < there)
            else:
                other_ties = _taken(ties, there, axis)
                swap = ((others < keys) | ((others == keys) & (other_ties < ties))) == (
                    here < there
                )
                ties = where(swap, other_ties, ties)
            keys = where(swap, others, keys)
            gap //= 2
        run *= 2
    return keys, ties


@func
def _greatest(keys: Tile, axis: int, count: Expr) -> Tile:
    """The places of the `count` greatest keys, one reduction after another."""
    here = places_along(keys, axis)
    order = filled(_resized(keys, axis, count), 0, i32)
    left = filled(keys.extents, True, bool_)
    for turn in range(count.offset):
        best = reductions.max(where(left, keys, integer_range(keys.dtype)[0]), axis, keepdims=True)
        candidates = where(left & (keys == best), here, integer_range(i32)[1])
        first = reductions.min(candidates, axis, keepdims=True)
        order = where(places_along(order, axis) == astype(turn, i32), first, order)
        left &= here != first
    return order
