"""Decides, for the sizes at hand, which loops to flatten, products to swap and sums to split."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tiledsl.capability import Target
from tiledsl.codegen.backend import Problem, outermost_grids
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.rows import in_one_block
from tiledsl.codegen.gpu.scaling import scale_sums
from tiledsl.codegen.gpu.schedule.products import quickest
from tiledsl.codegen.gpu.schedule.setting import Setting
from tiledsl.codegen.gpu.schedule.streaming import adjacent_blocks, rereads, streaming_schedule
from tiledsl.codegen.gpu.schedule.timing import LAUNCH_SECONDS
from tiledsl.codegen.gpu.schedule.work import work_of
from tiledsl.codegen.gpu.splitting import split_sum
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.codegen.gpu.swapping import can_mirror, mirrored
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym
from tiledsl.ir.traversal import map_regions, rewrite
from tiledsl.schedule.pins import pinned_blocks

_TYPICAL_BLOCK = 128
_MOST_PARTS = 32
_FEW_ROWS = 64
_REREAD_ROW, _ROW = 5 / 16, 1 / 8
"""The share of a core's registers that a row may take. A second block must fit, to load while the
first computes, and a row that is read only once gains nothing by crowding out more."""
_STREAMS_PER_CORE, _MOST_STREAMS = 4, 128
_SHARE, _WORTH_A_LAUNCH = 32 * 1024, 256 * 1024
"""In bytes: the least that a part loads, and what one core loads while a second grid starts."""


@frozen()
class Structure:
    whole: tuple[Sym, ...] = ()
    """The block sizes whose loops run once, over their whole range."""
    parts: tuple[int, int] | None = None
    """A grid, by its place in the kernel's body, and how many parts its sum is cut into."""
    swapped: tuple[int, ...] = ()
    """The grids, by their number among the outermost, whose products have their factors swapped."""
    scaled: tuple[int, ...] = ()
    """Those whose quantized factors are scaled after the product."""
    pinned: tuple[tuple[Sym, int], ...] = ()
    """The block sizes that the user has pinned, if `scaled` depends on them."""


@lru_cache(maxsize=256)
def restructured(kernel: ops.Kernel, structure: Structure) -> ops.Kernel | None:
    """None if a sum cannot be split, or scaled."""
    if structure.swapped or structure.scaled:
        grids = {}
        for number, old in enumerate(outermost_grids(kernel.body)):
            new = scale_sums(old, dict(structure.pinned)) if number in structure.scaled else old
            if new is None:
                return None
            grids[old] = mirrored(new) if number in structure.swapped else new
        kernel = replace(kernel, body=_with_grids(kernel.body, grids))
        return restructured(kernel, replace(structure, swapped=(), scaled=()))
    if structure.parts and isinstance(grid := kernel.body.ops[structure.parts[0]], ops.Grid):
        split = split_sum(kernel, grid, structure.parts[1])
        return split and restructured(split, replace(structure, parts=None))
    if not structure.whole:
        return kernel

    def rule(op: ops.Op) -> list[ops.Op] | None:
        return [in_one_block(op, structure.whole)] if isinstance(op, ops.Grid) else None

    return replace(kernel, body=rewrite(kernel.body, rule))


def _with_grids(region: ops.Region, grids: Mapping[Any, ops.Grid]) -> ops.Region:
    each = (grids.get(op) or map_regions(op, lambda r: _with_grids(r, grids)) for op in region.ops)
    return replace(region, ops=tuple(each))


def choose_structure(
    kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
) -> Structure:
    if problem.general:
        return Structure()
    fixed = pinned_blocks(kernel, target.name, pins)

    def settings(variant: ops.Kernel) -> list[Setting]:
        facts = Facts.of(variant, problem)
        return [
            Setting(variant, work_of(g), target, problem, facts, pins, fixed)
            for g in outermost_grids(variant.body)
        ]

    plain, structure = settings(kernel), Structure()
    for number, setting in enumerate(plain):
        if short := _short_rows(setting, plain):
            wider = Structure((*structure.whole, *short))
            flat = settings(restructured(kernel, wider) or kernel)[number]
            least = flat.sized({block.size: block.multiple_of for block in flat.free})
            structure = (
                wider if least.held_words() <= target.registers_per_core * 0.6 else structure
            )

    for number, setting in enumerate(plain):
        if _might_swap(setting):
            option = replace(structure, swapped=(*structure.swapped, number))
            scaled = replace(option, scaled=(*option.scaled, number), pinned=tuple(fixed.items()))
            if _is_thin(setting) and restructured(kernel, scaled):
                option = scaled
            turned = settings(restructured(kernel, option) or kernel)[number]
            # A computed right factor would have to go back to shared memory.
            is_computed = not any(setting.work.is_loaded(dot.b) for dot in setting.work.dots)
            limit = math.inf if is_computed else _seconds(setting)
            if "swapped" in pins or _seconds(turned) < limit:
                structure, plain[number] = option, turned

    for number, setting in enumerate(plain):
        looped = {over.size for over in setting.work.ranges if isinstance(over, ops.Spans)}
        grid = outermost_grids(kernel.body)[number]
        if grid not in kernel.body.ops or looped.intersection(structure.whole):
            continue
        if not setting.work.dots:
            option = replace(structure, parts=(kernel.body.ops.index(grid), _streams(setting)))
            if _streams(setting) > 1 and restructured(kernel, option):
                return option
            continue
        times: dict[Structure, float] = {}
        for parts in _likely_parts(setting):
            if "splits" not in pins and _seconds(setting) < _least_if_split(setting, parts):
                continue
            option = replace(structure, parts=(kernel.body.ops.index(grid), parts))
            if variant := restructured(kernel, option):
                times[option] = _seconds(settings(variant)[number]) + _fix_up_seconds(
                    setting, parts
                )
        if times and ("splits" in pins or min(times.values()) < _seconds(setting)):
            return min(times, key=times.__getitem__)
    return structure


def _short_rows(setting: Setting, every: list[Setting]) -> list[Sym]:
    """The block sizes of loops along adjacent elements that one block might well cover."""
    share = _REREAD_ROW if rereads(setting.work) else _ROW
    known, limit = setting.problem.sizes, setting.target.registers_per_core * share
    others = [over for each in every for over in each.work.ranges if isinstance(over, ops.Spans)]
    in_grids = [over for each in every for grid in each.work.grids for over in grid.ranges]

    def is_short(over: ops.Spans) -> bool:
        length = over.distance
        return (
            over not in in_grids and isinstance(length, Sym) and 1 <= known.get(length, 0) <= limit
        )

    sizes = [] if setting.work.dots else adjacent_blocks(setting)
    return [size for size in sizes if all(is_short(over) for over in others if over.size == size)]


def _might_swap(setting: Setting) -> bool:
    """Whether the right factors would be better off on the left: computed, wide or turned ones."""
    work = setting.work
    dots = [dot for dot in work.dots if isinstance(dot, UnitDot)]
    if not dots or not can_mirror(work.grids[0]):
        return False
    if "swapped" in setting.pins:
        return bool(setting.pins["swapped"])
    if not all(work.is_loaded(dot.a) for dot in dots):
        return False
    is_awkward = (not work.is_loaded(dot.b) or setting.lies_across(dot, 1) for dot in dots)
    return all(is_awkward) or _is_thin(setting)


def _is_thin(setting: Setting) -> bool:
    rows = (setting.length_of(dot.result.shape[0]) for dot in setting.work.dots)
    return all(n and n <= _FEW_ROWS for n in rows)


def _likely_parts(setting: Setting) -> list[int]:
    if "splits" in setting.pins:
        return [setting.pins["splits"]] if setting.pins["splits"] > 1 else []
    sizing = setting.sized({block.size: _TYPICAL_BLOCK for block in setting.free})
    fill = setting.target.cores // max(sizing.count(setting.work.grids[0].ranges), 1)
    steps = max(sizing.count(step.loops) for step in setting.work.steps)
    return [
        parts
        for parts in dict.fromkeys((fill // 2, fill, 2 * fill))
        if 1 < parts <= min(steps // 2, _MOST_PARTS)
    ]


def _streams(setting: Setting) -> int:
    """Into how many parts to cut a loop without products, so that all cores load."""
    if "splits" in setting.pins or not any(step.loops for step in setting.work.steps):
        return setting.pins.get("splits", 1)
    predicted, cores = streaming_schedule(setting)[1].prediction, setting.target.cores
    programs = max(predicted.programs, 1)
    moved = int(predicted.moved_bytes / programs)
    if moved < _WORTH_A_LAUNCH or programs >= cores:
        return 1
    # One program merges all the parts. Powers of two keep the plans of many lengths few.
    useful = max(min(moved // _SHARE, math.isqrt(moved // max(_carried_bytes(setting), 1))), 1)
    return min(_STREAMS_PER_CORE * cores // programs, 1 << useful.bit_length() - 1, _MOST_STREAMS)


def _seconds(setting: Setting) -> float:
    best = quickest(setting)
    return best.seconds if best else float("inf")


def _least_if_split(setting: Setting, parts: int) -> float:
    """No split beats this, so it need not be searched."""
    best = quickest(setting)
    if best is None:
        return 0
    predicted, target = best.schedule.prediction, setting.target
    rate = max((dot.unit.rate for dot in setting.work.dots if isinstance(dot, UnitDot)), default=0)
    multiplying = predicted.operations / (rate or target.vector_rate) / target.cores / target.clock
    busy = max(multiplying, predicted.parts["memory"])
    return LAUNCH_SECONDS + busy + _fix_up_seconds(setting, parts)


def _carried_bytes(setting: Setting) -> int:
    """What the loops carry for each position of the grid."""
    sizes, dims = setting.problem.sizes, {*setting.kernel.dims}
    carried = (v for s in setting.work.steps if isinstance(s.op, ops.Loop) for v in s.op.results)
    return sum(
        v.dtype.itemsize * math.prod(n.evaluate(sizes) for n in v.shape if n.symbols <= dims)
        for v in carried
    )


def _fix_up_seconds(setting: Setting, parts: int) -> float:
    sizes = defaultdict(int, setting.problem.sizes)
    positions = math.prod(r.positions.evaluate(sizes) for r in setting.work.grids[0].ranges)
    moved = parts * positions * _carried_bytes(setting)
    return LAUNCH_SECONDS + moved / setting.target.cache_bandwidth
