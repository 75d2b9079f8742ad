"""Chooses the schedule of a whole kernel, grid by grid, and refuses what cannot fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tiledsl.capability import Target
from tiledsl.codegen.backend import Problem, outermost_grids
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.schedule.choices import GROUP_WARPS, GridSchedule, Schedule, shared_budget
from tiledsl.codegen.gpu.schedule.products import Candidate, candidates, quickest
from tiledsl.codegen.gpu.schedule.setting import Setting
from tiledsl.codegen.gpu.schedule.streaming import streaming_schedule
from tiledsl.codegen.gpu.schedule.work import work_of
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.errors import KernelError
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym
from tiledsl.schedule.pins import pinned_blocks, resource_error

_MOST_SPILLED = 2
"""Tiles may take this many times a core's registers. The rest spills to local memory."""
_SMALLER = "pin smaller blocks, or loop over `tile.blocks` of a long axis"


def choose_schedule(
    kernel: ops.Kernel, target: Target, problem: Problem, facts: Facts, pins: Mapping[str, int]
) -> Schedule:
    blocks, grids = pinned_blocks(kernel, target.name, pins), []
    for grid in outermost_grids(kernel.body):
        setting = Setting(kernel, work_of(grid), target, problem, facts, pins, dict(blocks))
        chosen, schedule = _choose(setting)
        blocks |= chosen
        grids.append(schedule)
    return Schedule(blocks, tuple(grids))


def ranked_pins(
    kernel: ops.Kernel, target: Target, problem: Problem, facts: Facts, pins: Mapping[str, int]
) -> list[dict[str, int]]:
    """Schedules worth timing, as pins, the most promising first. They vary the busiest grid."""
    fixed = pinned_blocks(kernel, target.name, pins)
    settings = [
        Setting(kernel, work_of(g), target, problem, facts, pins, fixed)
        for g in outermost_grids(kernel.body)
    ]
    found: list[tuple[dict[Sym, int], int]] = []
    if setting := next((each for each in settings if each.work.dots), None):
        ranked = sorted((c for c in candidates(setting) if c.fits), key=lambda c: c.seconds)
        found = [(c.blocks, c.schedule.warps) for c in ranked]
    elif settings:
        blocks, schedule = streaming_schedule(settings[0])
        scaled = [
            {**blocks, size: max(n * up // 2, 1)} for size, n in blocks.items() for up in (1, 4)
        ]
        warps = [
            w
            for w in (schedule.warps * up // 2 for up in (2, 1, 4))
            if 0 < w * target.warp_size <= target.threads_per_block
        ]
        found = [(sizes, count) for count in warps for sizes in (blocks, *scaled)]
    names = {block.size: block.name for block in kernel.blocks}
    options = (
        {**{names[s]: n for s, n in sizes.items()}, "warps": count, **pins}
        for sizes, count in found
    )
    return [dict(items) for items in dict.fromkeys(tuple(option.items()) for option in options)]


def _choose(setting: Setting) -> tuple[dict[Sym, int], GridSchedule]:
    target, work, warps = setting.target, setting.work, setting.pins.get("warps")
    step = GROUP_WARPS if any(isinstance(dot, UnitDot) for dot in work.dots) else 1
    most = target.threads_per_block // target.warp_size - (step if step > 1 else 0)
    if warps and (warps % step or warps > most):
        raise _refusal(
            setting,
            f"warps={warps} does not fit {target}",
            f"pin a multiple of {step} up to {most}",
        )

    smallest = setting.sized({block.size: block.multiple_of for block in setting.free})
    if (needed := 4 * smallest.held_words()) > (
        limit := 4 * _MOST_SPILLED * target.registers_per_core
    ):
        message = (
            f"its tiles need {needed} bytes at once, and a program on {target} can hold {limit}"
        )
        raise _refusal(setting, message, _SMALLER)
    if (needed := smallest.viewed_bytes()) > target.shared_memory:
        message = f"a view moves {needed} bytes through shared memory, "
        message += f"and {target} has {target.shared_memory}"
        raise _refusal(setting, message, _SMALLER)
    if not work.dots:
        return streaming_schedule(setting)
    if best := quickest(setting):
        return best.blocks, best.schedule
    raise _too_much_shared(
        setting, min(candidates(setting), key=lambda option: option.shared_bytes)
    )


def _too_much_shared(setting: Setting, least: Candidate) -> KernelError:
    target, advice = setting.target, _SMALLER
    for stages in range(least.schedule.stages - 1, 0, -1):
        fewer = replace(setting, pins={**setting.pins, "stages": stages})
        if any(option.fits for option in candidates(fewer)):
            advice = f"stages={stages} would fit, and so might smaller blocks"
            break
    resident = least.schedule.blocks_per_core
    message = f"its tiles need {least.shared_bytes} bytes of shared memory, "
    message += f"and {target} has {shared_budget(target, resident)}"
    message += f" for each of resident={resident} blocks" * (resident > 1)
    return _refusal(setting, message, advice)


def _refusal(setting: Setting, message: str, advice: str) -> KernelError:
    return resource_error(setting.kernel, setting.target.name, message, advice)
