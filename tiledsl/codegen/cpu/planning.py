"""Turns a kernel and the sizes of a call into a plan.

The plan's kernel binds each choice to a symbol before the grids, which capture it like any other:

    grid m in blocks(M, size=m.size):    =>    bind m.size = 96; bind <threads 0> = 4; ...
        ...                                    grid m in blocks(M, size=m.size): ...
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tiledsl.codegen.backend import Placement, Plan, Problem, outermost_grids
from tiledsl.codegen.cpu.blocks import LONGEST_BLOCK, Sizer
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.choices import Choices, GridSymbols
from tiledsl.codegen.cpu.survey import Survey, shapes, with_sizes
from tiledsl.codegen.cpu.thin import FEW_ROWS
from tiledsl.codegen.cpu.workspace import capacity
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import all_of, at_most
from tiledsl.ir.expr import Expr, Sym, as_expr
from tiledsl.ir.traversal import definitions, free_symbols, map_regions, operands, regions, walk
from tiledsl.ir.types import Value
from tiledsl.schedule.pins import pinned_blocks, resource_error
from tiledsl.schedule.sizes import shaping_symbols

MAX_TILE_ELEMENTS = 1 << 26
_WORK_PER_THREAD = 1 << 14
"""In vector instructions: about what it costs to wake a thread."""
_SIZE_BITS = 5
"""The leading bits of a loop's length that a plan depends on."""
_PANEL_CACHES = 8
"""A thread keeps packed panels up to this many times its own cache."""


@frozen()
class _Size:
    """The values of a dim or `int` argument that a plan serves, and the one that it is made for."""

    symbol: Sym
    low: int
    high: int
    typical: int


def make_plan(kernel: ops.Kernel, chip: Chip, problem: Problem, pins: Mapping[str, int]) -> Plan:
    pinned = pinned_blocks(kernel, chip.target.name, pins)
    unit_axes = _unit_axes(kernel, problem)
    return _plan(kernel, chip, _served(kernel, problem), (*pinned.items(),), (*unit_axes.items(),))


def _served(kernel: ops.Kernel, problem: Problem) -> tuple[_Size, ...]:
    """Close lengths of a loop share a plan, so that a growing sequence is seldom planned again."""
    if problem.general:
        limits = problem.limits(kernel).items()
        return tuple(_Size(symbol, 0, limit, problem.sizes[symbol]) for symbol, limit in limits)
    shaping, served = shaping_symbols(kernel), []
    for symbol, size in problem.sizes.items():
        step = 1 if symbol in shaping else 1 << max((size - 1).bit_length() - _SIZE_BITS, 0)
        high = -(-size // step) * step
        served.append(_Size(symbol, high - step + 1, high, high))
    return tuple(served)


@functools.lru_cache(maxsize=1024)
def _plan(
    kernel: ops.Kernel,
    chip: Chip,
    served: tuple[_Size, ...],
    pinned: tuple[tuple[Sym, int], ...],
    unit_axes: tuple[tuple[str, int], ...],
) -> Plan:
    sizes = {size.symbol: size.typical for size in served} | dict(pinned)
    uncertain = {size.symbol for size in served if size.low != size.high}
    longest = {block.size: LONGEST_BLOCK for block in kernel.blocks}
    chosen: dict[Sym, int] = {}
    needs: dict[ops.Grid, list[Sym]] = {}
    thin: dict[Expr, int] = {}
    for number, grid in enumerate(outermost_grids(kernel.body)):
        bounds = _bounds_at(grid, kernel, served)
        rough = Survey(grid, bounds, longest | sizes)
        threads = min(rough.work // chip.lanes // _WORK_PER_THREAD, chip.target.cores)
        sizes |= Sizer(grid, rough, sizes, kernel.blocks, chip).choose(dict(unit_axes), threads)
        certain = {s: n for s, n in sizes.items() if s not in uncertain}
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
        unit_axes,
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


def _bounds_at(grid: ops.Grid, kernel: ops.Kernel, served: Sequence[_Size]) -> Bounds:
    """What the loops around a grid say of its symbols."""
    sizes, outside = {size.symbol: size.low for size in served if size.low == size.high}, Bounds()
    for size in (size for size in served if size.symbol not in sizes):
        outside = outside.within(size.symbol, size.low, size.high)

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
    grids = (op for op in (grid, *walk(grid.body)) if isinstance(op, ops.Grid))
    ranges = [over for op in grids for over in op.ranges]
    programs, slots = math.prod(map(survey.count, ranges)), 1
    for dot, loops in _dots(grid.body, ()):
        symbols = _symbols_behind(dot.b, grid)
        sharing = math.prod(survey.count(r) for r in ranges if symbols.isdisjoint(r.symbols))
        steps = math.prod(survey.count(r) for r in loops if not symbols.isdisjoint(r.symbols))
        size = 4 * math.prod(survey.capacities[extent] for extent in dot.b.shape[-2:])
        if min(sharing, programs // threads) > 1:
            slots = max(slots, min(steps, _PANEL_CACHES * chip.own_cache // size))
    return slots


def _dots(
    region: ops.Region, loops: tuple[ops.Range, ...]
) -> Iterator[tuple[ops.Dot, tuple[ops.Range, ...]]]:
    """Each with the loops around it."""
    for op in region.ops:
        if isinstance(op, ops.Dot):
            yield op, loops
        for inner in regions(op):
            yield from _dots(
                inner, (*loops, op.range) if isinstance(op, ops.Loop) and op.range else loops
            )


@functools.lru_cache(maxsize=256)
def _symbols_behind(value: Value, grid: ops.Grid) -> frozenset[Sym]:
    made, seen, pending = definitions(grid.body), set[ops.Op](), [value]
    while pending:
        if (op := made.get(pending.pop())) and op not in seen:
            seen.add(op)
            pending += operands(op)
    return frozenset(symbol for op in seen for symbol in free_symbols(op))


def _capturing(region: ops.Region, needs: Mapping[ops.Grid, list[Sym]]) -> ops.Region:
    """Makes each grid mention the symbols that only its lowering uses, so that it is given them."""

    def change(op: ops.Op) -> ops.Op:
        if not isinstance(op, ops.Grid):
            return map_regions(op, lambda inner: _capturing(inner, needs))
        mention = ops.Assume(all_of(*(at_most(0, symbol) for symbol in needs[op])))
        return replace(op, body=replace(op.body, ops=(mention, *op.body.ops)))

    return replace(region, ops=tuple(map(change, region.ops)))
