"""Turns a kernel and the sizes of a call into a plan.

The plan's kernel binds each choice to a symbol before the grids, which capture it like any other:

    grid m in blocks(M, size=m.size):    =>    bind m.size = 96; bind <threads 0> = 4; ...
        ...                                    grid m in blocks(M, size=m.size): ...
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from tiledsl.codegen.backend import Placement, Plan, Problem, outermost_grids
from tiledsl.codegen.cpu.blocks import LONGEST_BLOCK, Sizer
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.choices import Choices, GridSymbols
from tiledsl.codegen.cpu.survey import Survey, shapes, with_sizes
from tiledsl.codegen.cpu.thin import FEW_ROWS
from tiledsl.codegen.cpu.workspace import capacity
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import all_of, at_most
from tiledsl.ir.expr import Expr, Sym, as_expr
from tiledsl.ir.traversal import map_regions, regions, walk
from tiledsl.schedule.pins import pinned_blocks, resource_error

MAX_TILE_ELEMENTS = 1 << 26
_WORK_PER_THREAD = 1 << 14
"""In vector instructions: about what it costs to wake a thread."""
_PANEL_CACHES = 8
"""A thread keeps packed panels up to this many times its own cache."""


def make_plan(kernel: ops.Kernel, chip: Chip, problem: Problem, pins: Mapping[str, int]) -> Plan:
    unit_axes = _unit_axes(kernel, problem)
    sizes = {**problem.sizes, **pinned_blocks(kernel, chip.target.name, pins)}
    longest = {block.size: LONGEST_BLOCK for block in kernel.blocks}
    chosen: dict[Sym, int] = {}
    needs: dict[ops.Grid, list[Sym]] = {}
    thin: dict[Expr, int] = {}
    for number, grid in enumerate(outermost_grids(kernel.body)):
        bounds = _bounds_at(grid, kernel, problem)
        rough = Survey(grid, bounds, longest | sizes)
        threads = min(rough.work // chip.lanes // _WORK_PER_THREAD, chip.target.cores)
        sizes |= Sizer(grid, rough, sizes, kernel.blocks, chip).choose(unit_axes, threads)
        certain = {s: n for s, n in sizes.items() if not (problem.general and s in problem.sizes)}
        survey = Survey(grid, bounds, longest | certain)
        _refuse_huge_tiles(kernel, chip, grid, survey)
        own = _grid_choices(grid, survey, GridSymbols.of(number), threads, chip)
        for extent, most in survey.capacities.items():
            if isinstance(symbol := capacity(extent), Sym):
                own[symbol] = max(most, chosen.get(symbol, 1))
        chosen |= own
        needs[grid] = list(own)
    for dot in (op for op in walk(kernel.body) if isinstance(op, ops.Dot)):
        for extent in dot.result.shape[-2:]:
            if (most := capacity(extent).evaluate(chosen)) <= FEW_ROWS:
                thin[extent] = 1 if most == 1 else FEW_ROWS

    build = Builder(kernel.at)
    blocks = {block: sizes.get(block.size, block.multiple_of) for block in kernel.blocks}
    for symbol, value in (chosen | {block.size: size for block, size in blocks.items()}).items():
        build.bind(symbol, as_expr(value))
    body = _capturing(kernel.body, needs)
    choices = Choices(
        tuple(unit_axes.items()),
        tuple(thin.items()),
        {block.name: size for block, size in blocks.items()},
    )
    return Plan(
        replace(kernel, blocks=(), body=replace(body, ops=(*build.ops, *body.ops))), choices
    )


def _unit_axes(kernel: ops.Kernel, problem: Problem) -> dict[str, int]:
    found = {name: _unit_axis(placement) for name, placement in problem.arrays.items()}
    scratch = (op.array for op in walk(kernel.body) if isinstance(op, ops.Scratch))
    found |= {array.name: array.rank - 1 for array in scratch if array.rank}
    return {name: axis for name, axis in sorted(found.items()) if axis is not None}


def _unit_axis(placement: Placement) -> int | None:
    """The stride of an axis that has one element is never used, so it may as well be 1."""
    axes = list(enumerate(zip(placement.shape, placement.strides, strict=True)))
    adjacent = [axis for axis, (_, stride) in axes if stride == 1]
    return max(adjacent or [axis for axis, (size, _) in axes if size <= 1], default=None)


def _bounds_at(grid: ops.Grid, kernel: ops.Kernel, problem: Problem) -> Bounds:
    """What the loops around a grid say of its symbols."""
    sizes, outside = {} if problem.general else problem.sizes, Bounds()
    for symbol, limit in problem.limits(kernel).items() if problem.general else ():
        outside = outside.within(symbol, 0, limit)

    def search(region: ops.Region, bounds: Bounds) -> Bounds | None:
        for op in region.ops:
            if op is grid:
                return bounds
            shell = with_sizes(map_regions(op, lambda _: ops.Region()), sizes)
            for inner in () if isinstance(op, ops.Grid) else regions(op):
                if found := search(inner, bounds.entering(shell)):
                    return found
            bounds = bounds.after(shell)
        return None

    return search(kernel.body, outside) or outside


def _refuse_huge_tiles(kernel: ops.Kernel, chip: Chip, grid: ops.Grid, survey: Survey) -> None:
    for op in walk(grid.body):
        for shape in shapes(op):
            sizes = [survey.capacities[extent] for extent in shape]
            if math.prod(sizes) > MAX_TILE_ELEMENTS:
                message = (
                    f"a tile may have {' by '.join(map(str, sizes))} elements, "
                    f"but a thread of {chip.target} holds at most {MAX_TILE_ELEMENTS} in one"
                )
                advice = "loop over the long axis with tile.blocks, or pin a smaller block size"
                raise resource_error(replace(kernel, at=op.at), chip.target.name, message, advice)


def _grid_choices(
    grid: ops.Grid, survey: Survey, symbols: GridSymbols, threads: int, chip: Chip
) -> dict[Sym, int]:
    programs = math.prod(map(survey.count, grid.ranges))
    # One iteration of the outer grid may have most of the work, unless there are very many.
    shards = 2 * threads if threads > 1 and programs < 64 * threads else 1
    return {
        symbols.threads: threads,
        symbols.shards: shards,
        symbols.panels: _panel_slots(grid, survey, max(threads, 1), chip),
    }


def _panel_slots(grid: ops.Grid, survey: Survey, threads: int, chip: Chip) -> int:
    """More than one only if a thread will multiply several blocks of rows by the same panels."""
    inside = list(walk(grid.body))
    ranges = [over for op in (grid, *inside) if isinstance(op, ops.Grid) for over in op.ranges]
    programs, slots = math.prod(map(survey.count, ranges)), 1
    for loop in (op for op in inside if isinstance(op, ops.Loop) and op.range):
        for dot in (op for op in loop.body.ops if isinstance(op, ops.Dot)):
            rows = dot.result.shape[-2].symbols
            sharing = math.prod(survey.count(r) for r in ranges if rows.intersection(r.symbols))
            size = 4 * math.prod(survey.capacities[extent] for extent in dot.b.shape[-2:])
            if loop.range and min(sharing, programs // threads) > 1:
                fitting = _PANEL_CACHES * chip.own_cache // size
                slots = max(slots, min(survey.count(loop.range), fitting))
    return slots


def _capturing(region: ops.Region, needs: Mapping[ops.Grid, list[Sym]]) -> ops.Region:
    """Makes each grid mention the symbols that only its lowering uses, so that it is given them."""

    def change(op: ops.Op) -> ops.Op:
        if not isinstance(op, ops.Grid):
            return map_regions(op, lambda inner: _capturing(inner, needs))
        mention = ops.Assume(all_of(*(at_most(0, symbol) for symbol in needs[op])))
        return replace(op, body=replace(op.body, ops=(mention, *op.body.ops)))

    return replace(region, ops=tuple(map(change, region.ops)))
