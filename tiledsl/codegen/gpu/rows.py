"""Passes over kernels that walk along a row several times."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import partial

from tiledsl.codegen.gpu.staged import PaddedAccess
from tiledsl.ir import ops
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.simplify import simplify, written_memory
from tiledsl.ir.traversal import clone, map_regions, replace_values, rewrite, substitute, walk
from tiledsl.ir.types import Value


def in_one_block(grid: ops.Grid, sizes: Container[Expr]) -> ops.Grid:
    """Replaces each loop with one of these block sizes by its body, run once over its whole range.

    The range must not be empty. Equal loads then merge, so that the row is read only once.

        loop n: s += sum(x[m, n])               row = x[m, :]
        loop n: y[m, n] = x[m, n] / s     =>    y[m, :] = row / (0 + sum(row))
    """

    def flattened(region: ops.Region) -> ops.Region:
        kept: list[ops.Op] = []
        renamed: dict[Value, Value] = {}
        for op in region.ops:
            op = map_regions(replace_values(op, renamed), flattened)
            if (
                isinstance(op, ops.Loop)
                and isinstance(over := op.range, ops.Spans)
                and over.size in sizes
            ):
                whole = {over.number: ZERO, over.start: over.low, over.length: over.distance}
                body = clone(
                    replace(op.body, params=()),
                    dict(zip(op.body.params, op.inits, strict=True)),
                    whole,
                )
                kept += body.ops
                renamed.update(zip(op.results, body.yields, strict=False))
            else:
                kept.append(op)
        return ops.Region(tuple(kept), region.params, replace_values(region.yields, renamed))

    (simplified,) = simplify(flattened(ops.Region((grid,)))).ops
    assert isinstance(simplified, ops.Grid)
    return simplified


def back_and_forth(region: ops.Region, ordered: Container[str]) -> ops.Region:
    """Reverses a loop that reads again what the one before it read, if its order cannot matter.

    It then starts with what the cache is most likely still to hold. Loops must count from zero.
    """
    kept: list[ops.Op] = []
    recent: set[str] = set()
    for op in region.ops:
        op = map_regions(op, lambda inner: back_and_forth(inner, ordered))
        if isinstance(op, ops.Loop) and isinstance(over := op.range, ops.Steps):
            inside = list(walk(op.body))
            read = {inner.access.array.memory for inner in inside if isinstance(inner, ops.Load)}
            is_free = not op.body.yields and not any(
                isinstance(inner, ops.Atomic) for inner in inside
            )
            if (
                read & recent
                and is_free
                and not any(memory in ordered for memory in written_memory(op.body))
            ):
                op = replace(
                    op, body=substitute(op.body, {over.symbol: over.stop - 1 - over.symbol})
                )
                op = replace(op, body=rewrite(op.body, partial(_last_use, read & recent)))
                read = set()
            recent = read
        kept.append(op)
    return replace(region, ops=tuple(kept))


def _last_use(reread: set[str], op: ops.Op) -> list[ops.Op] | None:
    """Keeps a second pass from pushing out of the cache what it has yet to read."""
    if isinstance(op, ops.Store) or (isinstance(op, ops.Load) and op.access.array.memory in reread):
        assert isinstance(op.access, PaddedAccess)
        return [replace(op, access=replace(op.access, streaming=True))]
    return None
