"""Reorders or drops axes in all of a grid's tiles of one rank at once, so that no data moves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tiledsl.ir import ops
from tiledsl.ir.expr import ZERO, Coord, Expr, coords
from tiledsl.ir.traversal import definitions, replace_values, rewrite, substitute, walk
from tiledsl.ir.types import Value

Item = TypeVar("Item")


def tiles_of(grid: ops.Grid, rank: int) -> list[Value]:
    params = (p for op in walk(grid.body) if isinstance(op, ops.Loop) for p in op.body.params)
    return [value for value in (*definitions(grid.body), *params) if value.rank == rank]


def with_axes(grid: ops.Grid, rank: int, axes: Sequence[int]) -> ops.Grid:
    """Axis `i` is what was `axes[i]`. One that is left out has extent 1, and is never reduced."""
    moves: dict[Coord, Expr] = dict.fromkeys(coords(rank), ZERO)
    moves |= {Coord(old): Coord(new) for new, old in enumerate(axes)}

    def picked(items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(items[axis] for axis in axes)

    def rule(op: ops.Op) -> list[ops.Op]:
        match op:
            case ops.Load() | ops.Store() | ops.Atomic() if len(op.access.shape) == rank:
                access = substitute(op.access, moves)
                return [replace(op, access=replace(access, shape=picked(access.shape)))]
            case ops.Index(result) | ops.Holds(result) if result.rank == rank:
                return [substitute(op, moves)]
            case ops.View(result, source, index):
                index = substitute(index, moves) if result.rank == rank else index
                return [replace(op, index=picked(index) if source.rank == rank else index)]
            case ops.Reduce(_, tiles, axis) | ops.Scan(_, tiles, axis) if tiles[0].rank == rank:
                return [replace(op, axis=axes.index(axis))]
            case ops.Dot(result, a, b) if result.rank == rank and axes[-1] < axes[-2]:
                return [replace(op, a=b, b=a)]
        return [op]

    changed = {tile: replace(tile, shape=picked(tile.shape)) for tile in tiles_of(grid, rank)}
    return replace(grid, body=replace_values(rewrite(grid.body, rule), changed))
