"""Scans and reductions by a function of the author's, which is associative but need not commute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import ONE, coords
from tiledsl.ir.primitives import SELECT, Elements
from tiledsl.ir.traversal import free_values, results
from tiledsl.ir.types import Value
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal, evident, trace, tracing
from tiledsl.language.creation import filled
from tiledsl.language.elementwise import where
from tiledsl.language.operands import (
    as_axis,
    as_entries,
    as_flag,
    as_tile,
    broadcast,
    describe,
    viewed,
)
from tiledsl.language.promotion import must_convert
from tiledsl.language.reductions import finished
from tiledsl.language.shapes import as_strong, expanded, flip
from tiledsl.language.tile import NotScalar, Tile

Combine = Callable[[Sequence[Tile], Sequence[Tile]], list[Tile]]


def scan(fn: Callable[..., Any], t: object, axis: object, reverse: object = False) -> Any:
    """The running results of `fn(accumulated, next)`. `t` may be a tuple of tiles."""
    tiles = _operands(t)
    each, backward = as_axis(axis, tiles[0].ndim), as_flag(reverse, "reverse")
    if backward:
        tiles = [flip(tile, each) for tile in tiles]
    tiles = _scan(_combiner(fn, t), tiles, each)
    return _like(t, [flip(tile, each) for tile in tiles] if backward else tiles)


def reduce(
    fn: Callable[..., Any], t: object, axis: object, identity: object, *, keepdims: object = False
) -> Any:
    """The last result of `scan`, or `identity` if there are no elements."""
    tiles, identities = _operands(t), [as_tile(entry) for entry in as_entries(identity)]
    if len(identities) != len(tiles):
        raise Refusal("syntax", f"{len(tiles)} tiles need as many identities")
    each = as_axis(axis, tiles[0].ndim)
    extent = tiles[0].extents[each]
    shape = (*tiles[0].extents[:each], ONE, *tiles[0].extents[each + 1 :])
    reduced = []
    for tile, start in zip(_scan(_combiner(fn, t), tiles, each), identities, strict=True):
        must_convert(start, tile.dtype, "an identity")
        if extent.constant == 0:
            last = filled(shape, start, tile.dtype)
        elif not tracing():
            last = Tile.holding(np.take(tile.elements, [-1], each), tile.dtype)
        else:
            last = viewed(
                tile, shape, [extent - 1 if c.axis == each else c for c in coords(tile.ndim)]
            )
            if not evident(less(0, extent)):
                last = where(Tile.scalar(extent) > 0, last, filled(shape, start, tile.dtype))
        reduced.append(finished(last, (each,), keepdims))
    return _like(t, reduced)


def _operands(t: object) -> list[Tile]:
    tiles = [as_strong(entry) for entry in as_entries(t)]
    if not tiles:
        raise Refusal("syntax", "a tile, or a tuple of tiles, is needed here")
    shape = broadcast(*(tile.extents for tile in tiles), tiles=tiles)
    return [expanded(tile, shape) for tile in tiles]


def _like(t: object, tiles: Sequence[Tile]) -> Tile | tuple[Tile, ...]:
    return tuple(tiles) if isinstance(t, tuple | list) else tiles[0]


def _combiner(fn: Callable[..., Any], t: object) -> Combine:
    """`fn` on lists of tiles, obliged to give what it was given."""

    def combine(accumulated: Sequence[Tile], following: Sequence[Tile]) -> list[Tile]:
        arguments = _like(t, accumulated), _like(t, following)
        given = trace().call(fn, *arguments) if tracing() else fn(*arguments)
        if len(as_entries(given)) != len(following):
            message = f"the function must give {len(following)} values, not {describe(given)}"
            raise Refusal("shape", message)
        combined = []
        for tile, model in zip(map(as_tile, as_entries(given)), following, strict=True):
            message = f"the function must give {model.dtype} as it was given, not {tile.type}"
            if tile.ndim > model.ndim:
                raise Refusal("shape", message, "it combines single elements")
            if tile.dtype is not model.dtype and not tile.weak:
                raise Refusal("dtype", message, f"convert with .astype({model.dtype})")
            must_convert(tile, model.dtype, "the function's result")
            combined.append(astype(tile, model.dtype))
        return combined

    return combine


def _scan(combine: Combine, tiles: Sequence[Tile], axis: int) -> list[Tile]:
    if not tracing():
        lines = [np.moveaxis(tile.elements, axis, 0).copy() for tile in tiles]
        try:
            _accumulate(combine, tiles, lines, ())
        except NotScalar:
            # The function branches, so it has to see one element at a time.
            for place in np.ndindex(lines[0].shape[1:]):
                _accumulate(combine, tiles, lines, place)
        moved = (np.moveaxis(line, 0, axis) for line in lines)
        return [Tile.holding(line, tile.dtype) for line, tile in zip(moved, tiles, strict=True)]
    params = tuple(Value(tile.dtype) for tile in (*tiles, *tiles))
    scalars = [Tile.of(param) for param in params]
    with trace().scope() as body:
        yields = [tile.value for tile in combine(scalars[: len(tiles)], scalars[len(tiles) :])]
    made = tuple(Value(tile.dtype, tile.extents) for tile in tiles)
    region = _straightened(ops.Region(tuple(body), params, tuple(yields)))
    trace().add(ops.Scan(made, tuple(tile.value for tile in tiles), axis, region))
    return [Tile.of(value) for value in made]


def _accumulate(
    combine: Combine, tiles: Sequence[Tile], lines: Sequence[Elements], place: tuple[int, ...]
) -> None:
    def at(step: int) -> list[Tile]:
        pairs = zip(lines, tiles, strict=True)
        return [Tile.holding(line[step, *place], tile.dtype) for line, tile in pairs]

    for step in range(1, len(lines[0])):
        for line, tile in zip(lines, combine(at(step - 1), at(step)), strict=True):
            line[step, *place] = tile.elements


def _straightened(region: ops.Region) -> ops.Region:
    """Branches become selects, and what does not depend on the elements moves out in front."""
    kept: list[ops.Op] = []
    varying = set(region.params)
    waiting = list(reversed(region.ops))
    while waiting:
        op = waiting.pop()
        if isinstance(op, ops.If):
            choices = zip(op.results, op.then.yields, op.otherwise.yields, strict=True)
            selects = [ops.Map(r, SELECT, (op.condition, a, b), at=op.at) for r, a, b in choices]
            waiting += reversed([*op.then.ops, *op.otherwise.ops, *selects])
        elif varying.isdisjoint(free_values(op)) and isinstance(
            op, ops.PureOp | ops.Bind | ops.Load
        ):
            trace().add(op)
        elif isinstance(op, ops.Map) and not op.result.shape:
            kept.append(op)
            varying.update(results(op))
        else:
            message = "the function of a scan or a reduction can only do arithmetic on its operands"
            raise Refusal("syntax", message, "move loops, loads and stores out of it")
    return replace(region, ops=tuple(kept))
