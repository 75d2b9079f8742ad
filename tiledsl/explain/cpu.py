"""Explains a plan for a CPU."""

from __future__ import annotations

from collections.abc import Iterator

from tiledsl.capability import Target, matrix_unit
from tiledsl.codegen.backend import Plan, outermost_grids
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.choices import Choices
from tiledsl.codegen.cpu.dots import is_packed
from tiledsl.explain.model import GridReport, Remark, by_line
from tiledsl.explain.products import dense_fallbacks, no_unit
from tiledsl.ir import ops
from tiledsl.ir.expr import Expr
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import walk


def report(
    kernel: ops.Kernel, plan: Plan, target: Target
) -> tuple[dict[str, int], list[GridReport]]:
    assert isinstance(plan.choices, Choices)
    facts = {
        "threads": f"up to {target.cores}, fewer for little work",
        "vectors": f"{target.vector_registers} registers of {target.vector_bits} bits",
    }
    grids = [
        GridReport(grid.at, facts, by_line(_remarks(kernel, grid, plan.choices, target), grid.at))
        for grid in outermost_grids(plan.kernel.body)
    ]
    return dict(plan.choices.sizes), grids


def _remarks(
    kernel: ops.Kernel, grid: ops.Grid, choices: Choices, target: Target
) -> Iterator[Remark]:
    yield from dense_fallbacks(kernel, grid, target)
    for op in walk(prune(grid.body)):
        if isinstance(op, ops.Dot):
            yield _product(op, choices, target)
        elif isinstance(op, ops.Load | ops.Store) and op.access.shape:
            access, verb = op.access, type(op).__name__.lower()
            axis = dict(choices.unit_axes).get(access.array.name)
            along = None if axis is None else access.index[axis]
            if isinstance(along, Expr) and along.axes:
                yield Remark(op.at, f"{verb} {access.array.name}: along its axis of stride 1")
            else:
                reason = "the tile does not run along an axis of stride 1"
                yield Remark(op.at, f"{verb} {access.array.name}: element by element", reason)


def _product(dot: ops.Dot, choices: Choices, target: Target) -> Remark:
    if not is_packed(Chip(target), dot, dict(choices.thin)):
        return Remark(dot.at, "dot: vector multiply-adds for a few rows, with nothing packed")
    if unit := matrix_unit(dot, target):
        return Remark(dot.at, f"dot: {unit.instruction}")
    reason = no_unit(dot, target) if target.matrix_units else None
    return Remark(dot.at, "dot: vector multiply-adds on packed panels", reason)
