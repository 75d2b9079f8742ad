"""Indexing a tile. Unlike an array's, a tile's slices clamp and its negative indices wrap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tiledsl.ir.conditions import all_of, at_most, less
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, maximum, minimum
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal, evident, require, running, trace, tracing
from tiledsl.language.creation import positions
from tiledsl.language.elementwise import where
from tiledsl.language.operands import as_axis, as_integer, as_tile, broadcast, fitted, viewed
from tiledsl.language.shapes import along, reshape
from tiledsl.language.slices import Progression, Selection, counted, is_backward, select
from tiledsl.language.tile import Tile


def subscript(t: object, index: object) -> Tile:
    """`t[index]`. An index that depends on array contents and is out of range reads 0."""
    tile = as_tile(t, quantized=True)
    selection = select(index, tile.extents, tile.type, _slice)
    if not tracing():
        return replace(_gather_elements(tile, selection), quantized=tile.quantized)
    entries, guards = [], []
    for (entry, axis), extent in zip(selection.entries, tile.extents, strict=True):
        if isinstance(entry, Progression):
            _must_lie_inside(entry, extent)
        elif not entry.extents and not trace().is_loaded(place := as_integer(entry)):
            entry = Tile.scalar(_wrapped(place, extent))
        else:
            entry, size = astype(entry, i64), Tile.scalar(extent)
            entry = where(entry < 0, entry + size, entry)
            inside = (entry >= 0) & (entry < size)
            trailing = (None,) * (len(selection.shape) - axis - 1)
            guards.append(inside[..., *trailing] if inside.extents and trailing else inside)
        entries.append((entry, axis))
    result = viewed(tile, selection.shape, replace(selection, entries=tuple(entries)).subscripts())
    for inside in guards:
        values = where(inside, astype(result, tile.dtype), astype(0, tile.dtype))
        result = replace(values, quantized=tile.quantized)
    return result


def _gather_elements(tile: Tile, selection: Selection) -> Tile:
    coordinates, inside = selection.coordinates(), np.array(True)
    indices = [entry for entry, _ in selection.entries if isinstance(entry, Tile)]
    run = running()
    for (entry, _), places, extent in zip(
        selection.entries, coordinates, tile.elements.shape, strict=True
    ):
        valid = (places >= -extent) & (places < extent)
        guarded = isinstance(entry, Tile) and (entry.extents or not entry.positional)
        if not (valid.all() or (run and not run.checked and (guarded or run.steered))):
            raise Refusal("bounds", f"the index {places[~valid].flat[0]} is outside {tile.type}")
        inside = inside & valid
    if inside.all():
        elements = tile.elements[tuple(coordinates)]
    else:
        elements = np.full(inside.shape, astype(0, tile.dtype).elements)
        elements[inside] = tile.elements[tuple(places[inside] for places in coordinates)]
    elements = np.reshape(elements, [extent.offset for extent in selection.shape])
    return Tile.holding(elements, tile.dtype, all(t.positional for t in (tile, *indices)))


def _must_lie_inside(entry: Progression, extent: Expr) -> None:
    """Slices have been clamped, so this is an obligation only for a span."""
    if isinstance(entry, _Clamped) or (entry.start, entry.extent) == (ZERO, extent):
        return
    inside = all_of(at_most(0, entry.start), at_most(entry.start + entry.extent, extent))
    require(inside, "bounds", f"the span must lie inside the tile's extent, {extent}")


def _wrapped(place: Expr, extent: Expr) -> Expr:
    inside = all_of(at_most(-extent, place), less(place, extent))
    if not evident(inside):
        require(inside, "bounds", f"the index {place} must lie inside the tile's extent, {extent}")
    if evident(at_most(0, place)):
        return place
    return place + extent if evident(less(place, 0)) else place % extent


class _Clamped(Progression):
    """A slice of a tile, which cannot leave it."""


def _slice(entry: slice, extent: Expr) -> Progression:
    step = ONE if entry.step is None else as_integer(entry.step)
    backward = is_backward(step)
    low, high = (as_expr(-1), extent - 1) if backward else (ZERO, extent)

    def clamp(end: object, default: Expr) -> Expr:
        if end is None:
            return default
        place = as_integer(end)
        if evident(less(place, 0)):
            place += extent
            return place if evident(at_most(low, place)) else maximum(place, low)
        if not evident(at_most(0, place)):
            message = (
                f"the end {place} of a tile's slice must be a negative constant, or at least 0"
            )
            require(at_most(0, place), "bounds", message, "limit it with max(..., 0)")
        return place if evident(at_most(place, high)) else minimum(place, high)

    start = clamp(entry.start, high if backward else low)
    found = counted(start, clamp(entry.stop, low if backward else high) - start, step)
    return _Clamped(found.start, found.extent, found.step)


def take_along_axis(t: object, indices: object, axis: object = -1) -> Tile:
    """The elements of `t` that `indices` names along `axis`. The other axes broadcast."""
    tile, places = as_tile(t), as_tile(indices)
    if axis is None:
        tile, axis = reshape(tile, -1), 0
    if tile.ndim != places.ndim:
        message = f"{tile.type} and its indices, {places.type}, must have one rank"
        raise Refusal("shape", message, "add an axis with [:, None], or reduce with keepdims=True")
    taken = as_axis(axis, tile.ndim)
    others = (*tile.extents[:taken], ONE, *tile.extents[taken + 1 :])
    shape = broadcast(others, places.extents, tiles=(tile, places))
    if not tracing() or not places.dtype.is_integer:
        index = [along(positions(ZERO, e), i, tile.ndim) for i, e in enumerate(tile.extents)]
        return subscript(tile, (*index[:taken], places, *index[taken + 1 :]))
    places, size = astype(places, i64), Tile.scalar(tile.extents[taken])
    places = where(places < 0, places + size, places)
    inside = (places >= 0) & (places < size)
    return where(inside, take_inside(tile, places, taken, shape), astype(0, tile.dtype))


def take_inside(tile: Tile, places: Tile, axis: int, shape: tuple[Expr, ...]) -> Tile:
    """`take_along_axis` while tracing, for places that are known to be in range."""
    index = [ZERO if extent == ONE else Coord(i) for i, extent in enumerate(tile.extents)]
    subscripts = fitted(astype(places, i64).value, shape)
    return viewed(tile, shape, (*index[:axis], subscripts, *index[axis + 1 :]))
