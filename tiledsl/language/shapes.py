"""Operations that move elements about, and change none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiledsl.ir.conditions import equal, less
from tiledsl.ir.dtypes import f32
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, coords
from tiledsl.ir.primitives import SELECT, Elements
from tiledsl.ir.types import Shape
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal, require, trace, tracing
from tiledsl.language.operands import (
    agree,
    as_axes,
    as_axis,
    as_entries,
    as_extent,
    as_shape,
    as_tile,
    describe,
    must_fit,
    numbers,
    stretched,
    viewed,
)
from tiledsl.language.promotion import common_dtype
from tiledsl.language.tile import Tile


def _moved(tile: Tile, elements: Elements) -> Tile:
    return replace(Tile.holding(elements, tile.dtype, tile.positional), quantized=tile.quantized)


def as_strong(t: object, quantized: bool = False) -> Tile:
    """An operand that meets no other, so that a Python number has to choose its own dtype."""
    tile = as_tile(t, quantized)
    return astype(tile, f32 if tile.dtype.is_float else tile.dtype) if tile.weak else tile


def permute(t: object, axes: object = None) -> Tile:
    """Axis `i` of the result is axis `axes[i]` of `t`. Left out, the axes are reversed."""
    tile = as_strong(t, quantized=True)
    order = as_axes(axes, tile.ndim)[:: -1 if axes is None else 1]
    if len(order) != tile.ndim:
        raise Refusal("shape", f"the axes {axes} are not a permutation of those of {tile.type}")
    if not tracing():
        return _moved(tile, np.transpose(tile.elements, order))
    shape = tuple(tile.extents[axis] for axis in order)
    return viewed(tile, shape, [Coord(order.index(axis)) for axis in range(tile.ndim)])


def flip(t: object, axis: object = None) -> Tile:
    """Reverses the order of the elements along `axis`."""
    tile = as_strong(t)
    axes = as_axes(axis, tile.ndim)
    if not tracing():
        return _moved(tile, np.flip(tile.elements, axes))
    index = [e - 1 - Coord(i) if i in axes else Coord(i) for i, e in enumerate(tile.extents)]
    return viewed(tile, tile.extents, index)


def broadcast_to(t: object, shape: object) -> Tile:
    return expanded(as_strong(t), as_shape(shape))


def expanded(tile: Tile, shape: Shape) -> Tile:
    must_fit(tile, shape, "the result")
    if not tracing():
        return _moved(tile, np.broadcast_to(tile.elements, numbers(shape)))
    sparse = None if tile.sparse is None else tile.sparse + len(shape) - tile.ndim
    return replace(Tile.of(stretched(tile.value, shape)), sparse=sparse)


def along(vector: Tile, axis: int, rank: int) -> Tile:
    """A tile of rank 1, laid along one axis of a greater rank."""
    return reshaped(vector, (ONE,) * axis + vector.extents + (ONE,) * (rank - axis - 1))


def reshape(t: object, shape: object) -> Tile:
    """The same elements, in row-major order, in another shape. One entry may be -1."""
    tile, entries = as_strong(t), as_entries(shape)
    extents = [None if isinstance(e, int) and e == -1 else as_extent(e) for e in entries]
    if extents.count(None) > 1:
        raise Refusal("shape", "only one entry of a shape can be -1")
    old, new = list(tile.extents), [extent for extent in extents if extent is not None]
    # Common factors are taken out, which most often leaves an obligation that is linear.
    for extent in tuple(new):
        if extent in old and (extent != ZERO or None in extents):
            old.remove(extent)
            new.remove(extent)
    have, want = math.prod(old, start=ONE), math.prod(new, start=ONE)
    missing = divided(have, want) if None in extents else ONE
    wanted = ", ".join("-1" if extent is None else str(extent) for extent in extents)
    if have != want * missing:
        message = f"{tile.type} cannot be reshaped to [{wanted}]: the sizes must be equal"
        require(equal(have, want * missing), "shape", message)
    return reshaped(tile, tuple(missing if extent is None else extent for extent in extents))


def divided(extent: Expr, divisor: Expr | int) -> Expr:
    """`extent // divisor`, cancelled where the divisor is a plain factor."""
    number = as_expr(divisor).constant
    if not number or any(factor % number for _, factor in extent.terms):
        return extent // divisor
    terms = (math.prod(atoms, start=as_expr(factor // number)) for atoms, factor in extent.terms)
    return sum(terms, ZERO)


def reshaped(tile: Tile, shape: Shape) -> Tile:
    """`reshape`, for a shape that is known to have as many elements."""
    if shape == tile.extents:
        return tile
    if not tracing():
        return _moved(tile, tile.elements.reshape(numbers(shape)))
    old, new = ([i for i, e in enumerate(each) if e != ONE] for each in (tile.extents, shape))
    index: list[Expr] = [ZERO] * tile.ndim
    for end in (0, -1):
        while old and new and tile.extents[old[end]] == shape[new[end]]:
            index[old.pop(end)] = Coord(new.pop(end))
    flat = ZERO
    for axis in new:
        flat = flat * shape[axis] + Coord(axis)
    for axis in reversed(old):
        index[axis] = flat if axis == old[0] else flat % tile.extents[axis]
        flat //= tile.extents[axis]
    return viewed(tile, shape, index)


def _alike(tiles: object) -> list[Tile]:
    """The operands of a join, in their common dtype."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise Refusal("syntax", f"a tuple of tiles is needed here, not {describe(tiles)}")
    parts = [as_tile(tile) for tile in tiles]
    if len({part.ndim for part in parts}) > 1:
        raise Refusal("shape", f"{_listed(parts)} must have one rank")
    dtype = common_dtype(list(map(as_strong, parts)) if all(p.weak for p in parts) else parts)
    return [astype(part, dtype) for part in parts]


def _listed(tiles: Sequence[Tile]) -> str:
    return " and ".join(tile.type for tile in tiles)


def concatenate(tiles: object, axis: object = 0) -> Tile:
    """Joins tiles along an axis that they have."""
    parts = _alike(tiles)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    joined = as_axis(axis, parts[0].ndim)
    extents = list(parts[0].extents)
    message = f"{_listed(parts)} must have equal extents, other than along axis {joined}"
    for part in parts[1:]:
        for i, extent in enumerate(part.extents):
            extents[i] = extents[i] + extent if i == joined else agree(extents[i], extent, message)
    if not tracing():
        elements = np.concatenate([part.elements for part in parts], joined)
        return Tile.holding(elements, parts[0].dtype, all(part.positional for part in parts))
    shape, start, result = tuple(extents), ZERO, None
    line = tuple(extent if i == joined else ONE for i, extent in enumerate(shape))
    for part in parts:
        index = [c - start if c.axis == joined else c for c in coords(len(shape))]
        placed = trace().view(part.value, shape, index)
        if result is not None:
            placed = trace().map(
                SELECT, trace().holds(less(Coord(joined), start), line), result, placed
            )
        result, start = placed, start + part.extents[joined]
    return Tile.of(placed)


def stack(tiles: object, axis: object = 0) -> Tile:
    """Joins tiles of one shape along a new axis."""
    parts = _alike(tiles)
    new = as_axis(axis, parts[0].ndim + 1)
    return concatenate([reshaped(p, (*p.extents[:new], ONE, *p.extents[new:])) for p in parts], new)
