"""Computes a product as the transpose of another, `a @ b` as `(b.T @ a.T).T`.

A matrix unit treats its factors differently: only the left one may come from registers or be
sparse, and it must have many rows, where the right one needs few columns.
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.codegen.gpu.axes import with_axes
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import Coord
from tiledsl.ir.primitives import ADD
from tiledsl.ir.simplify import permutation, simplify
from tiledsl.ir.traversal import (
    definitions,
    rewrite,
    use_counts,
    walk,
)
from tiledsl.ir.types import Value


def can_mirror(grid: ops.Grid) -> bool:
    dots = [op for op in walk(grid.body) if isinstance(op, ops.Dot)]
    return all(op.result.rank == 2 and op.a.dtype is op.b.dtype and not op.sparse for op in dots)


def mirrored(grid: ops.Grid) -> ops.Grid:
    """Transposes every tile with two axes, which swaps the factors of every product.

    %a: [m, k] = load x[$0, $1]             %a: [k, m] = load x[$1, $0]
    %c: [m, n] = dot %a, %b, %acc     =>    %c: [n, m] = dot %b, %a, %acc
    """
    return with_axes(grid, 2, (1, 0))


def carry_transposed(region: ops.Region) -> ops.Region:
    """Transposes a carried tile around its loop, not in each iteration.

    loop %acc = %0:                         loop %t = %0.T:
        %t = %acc.T                             %u = dot %w, %x, %t
        %u = dot %w, %x, %t           =>        yield %u
        yield %u.T                          (the result).T
    """

    def transposed(b: Builder, value: Value) -> Value:
        return b.view(value, value.shape[::-1], (Coord(1), Coord(0)))

    made_by = definitions(region)

    def addition(op: ops.Op) -> list[ops.Op] | None:
        """`acc + product.T` as `(acc.T + product).T`, which `simplify` makes one product."""
        if not isinstance(op, ops.Map) or op.primitive is not ADD or op.result.rank != 2:
            return None
        for acc, term in (op.operands, op.operands[::-1]):
            view = made_by.get(term)
            if (
                isinstance(view, ops.View)
                and permutation(view) == (1, 0)
                and isinstance(made_by.get(view.source), ops.Dot)
                and acc.shape == term.shape
            ):
                b = Builder(op.at)
                total = b.map(ADD, transposed(b, acc), view.source)
                return b.defining(op.result, transposed(b, total))
        return None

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

    return simplify(rewrite(simplify(rewrite(region, addition)), rule))
