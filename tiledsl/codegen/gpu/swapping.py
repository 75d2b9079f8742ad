"""Computes a product as the transpose of another, `a @ b` as `(b.T @ a.T).T`.

A matrix unit treats its factors differently: only the left one may come from registers or be
sparse, and it must have many rows, where the right one needs few columns.
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import Coord
from tiledsl.ir.simplify import permutation, simplify
from tiledsl.ir.traversal import (
    definitions,
    replace_values,
    rewrite,
    substitute,
    use_counts,
    walk,
)
from tiledsl.ir.types import Value

_TURN = {Coord(0): Coord(1), Coord(1): Coord(0)}


def can_mirror(grid: ops.Grid) -> bool:
    dots = [op for op in walk(grid.body) if isinstance(op, ops.Dot)]
    return all(op.result.rank == 2 and op.a.dtype is op.b.dtype and not op.sparse for op in dots)


def mirrored(grid: ops.Grid) -> ops.Grid:
    """Transposes every tile with two axes, which swaps the factors of every product.

    %a: [m, k] = load x[$0, $1]             %a: [k, m] = load x[$1, $0]
    %c: [m, n] = dot %a, %b, %acc     =>    %c: [n, m] = dot %b, %a, %acc
    """

    def rule(op: ops.Op) -> list[ops.Op]:
        match op:
            case ops.Load() | ops.Store() | ops.Atomic() if len(op.access.shape) == 2:
                access = substitute(op.access, _TURN)
                return [replace(op, access=replace(access, shape=access.shape[::-1]))]
            case ops.Index(result) | ops.Holds(result) if result.rank == 2:
                return [substitute(op, _TURN)]
            case ops.View(result, source, index):
                index = substitute(index, _TURN) if result.rank == 2 else index
                return [replace(op, index=index[::-1] if source.rank == 2 else index)]
            case ops.Reduce(_, tiles, axis) | ops.Scan(_, tiles, axis) if tiles[0].rank == 2:
                return [replace(op, axis=1 - axis)]
            case ops.Dot(_, a, b):
                return [replace(op, a=b, b=a)]
        return [op]

    body = rewrite(grid.body, rule)
    params = (p for op in walk(body) if isinstance(op, ops.Loop) for p in op.body.params)
    tiles = (value for value in (*definitions(body), *params) if value.rank == 2)
    turned = {tile: replace(tile, shape=tile.shape[::-1]) for tile in tiles}
    return replace(grid, body=replace_values(body, turned))


def carry_transposed(region: ops.Region) -> ops.Region:
    """Transposes a carried tile around its loop, not in each iteration.

    loop %acc = %0:                         loop %t = %0.T:
        %t = %acc.T                             %u = dot %w, %x, %t
        %u = dot %w, %x, %t           =>        yield %u
        yield %u.T                          (the result).T
    """

    def transposed(b: Builder, value: Value) -> Value:
        return b.view(value, value.shape[::-1], (Coord(1), Coord(0)))

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop):
            return None
        views = (v for v in op.body.ops if isinstance(v, ops.View) and v.result.rank == 2)
        turns = [view for view in views if permutation(view) == (1, 0)]
        into, out_of = {v.source: v for v in turns}, {v.result: v.source for v in turns}
        uses, before, after = use_counts(op.body), Builder(op.at), Builder(op.at)
        params, yields = list(op.body.params), list(op.body.yields)
        inits, made, dropped = list(op.inits), list(op.results), []
        for place, param in enumerate(op.body.params):
            if param in into and uses[param] == 1 and yields[place] in out_of:
                dropped.append(into[param])
                params[place], yields[place] = into[param].result, out_of[yields[place]]
                inits[place] = transposed(before, inits[place])
                made[place] = replace(params[place])
                after.add(ops.View(op.results[place], made[place], (Coord(1), Coord(0))))
        kept = tuple(inner for inner in op.body.ops if inner not in dropped)
        body = ops.Region(kept, tuple(params), tuple(yields))
        loop = replace(op, results=tuple(made), inits=tuple(inits), body=body)
        return [*before.ops, loop, *after.ops] if dropped else None

    return simplify(rewrite(region, rule))
