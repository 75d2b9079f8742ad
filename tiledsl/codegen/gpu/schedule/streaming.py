"""Schedules for grids without products, which memory bounds.

Tiles grow along adjacent elements first, until each thread has enough loads in flight, but not so
far that cores would stand idle.
"""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.codegen.gpu.pipeline import contiguous_axis
from tiledsl.codegen.gpu.schedule.choices import GridSchedule, thread_registers
from tiledsl.codegen.gpu.schedule.work import Setting, Sizing
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Sym
from tiledsl.schedule.sizes import capacity_for

_LEAST_WARPS = 4
_ELEMENTS_PER_THREAD = 32
_OTHER_REGISTERS = 32
_SMALLEST_TILE = 1024


def streaming_schedule(setting: Setting) -> tuple[dict[Sym, int], GridSchedule]:
    target, work, pins = setting.target, setting.work, setting.pins
    blocks = {block.size: block.multiple_of for block in setting.free}
    adjacent = adjacent_blocks(setting)
    in_grid = {
        over.size for grid in work.grids for over in grid.ranges if isinstance(over, ops.Spans)
    }

    def programs(sizing: Sizing) -> int:
        return sizing.count(over for grid in work.grids for over in grid.ranges)

    def may_double(size: Sym) -> bool:
        grown = setting.sized({**blocks, size: 2 * blocks[size]})
        # A few long programs are better served by wider blocks.
        scarce = programs(grown) < 8 * target.cores and size not in in_grid
        warps = pins.get("warps", _LEAST_WARPS * (4 if scarce else 1))
        limit = max(warps * target.warp_size * _ELEMENTS_PER_THREAD, largest(setting, blocks))
        elements = largest(setting, {**blocks, size: 2 * blocks[size]})
        starves = (
            size in in_grid and elements > _SMALLEST_TILE and programs(grown) < 4 * target.cores
        )
        return elements <= limit and blocks[size] < _useful(setting, size) and not starves

    for sizes in (adjacent, list(reversed(blocks))):
        while growing := [size for size in sizes if may_double(size)]:
            blocks[min(growing, key=blocks.__getitem__)] *= 2

    held = setting.sized(blocks).held_words()
    wanted = -(-largest(setting, blocks) // (target.warp_size * _ELEMENTS_PER_THREAD))
    most = target.threads_per_block // target.warp_size
    warps = pins.get("warps") or min(max(1 << wanted.bit_length() - 1, _LEAST_WARPS), most)
    registers = -(-held // (warps * target.warp_size)) + _OTHER_REGISTERS
    resident = [
        n
        for n in range(1, target.threads_per_core // (warps * target.warp_size) + 1)
        if thread_registers(target, n * warps) >= registers
    ]
    return blocks, GridSchedule(
        warps,
        blocks_per_core=pins.get("resident") or min(max(resident, default=1), 4),
        registers=registers,
    )


def largest(setting: Setting, blocks: Mapping[Sym, int]) -> int:
    return setting.sized(blocks).largest_tile()


def _useful(setting: Setting, size: Sym) -> int:
    """The block size past which more would be only padding."""
    lengths = [
        over.high - over.low
        for over in setting.work.ranges
        if isinstance(over, ops.Spans) and over.size == size
    ]
    known = setting.problem.sizes
    return max(
        capacity_for(n.evaluate(known)) if n.symbols <= known.keys() else _SMALLEST_TILE
        for n in lengths
    )


def adjacent_blocks(setting: Setting) -> list[Sym]:
    """The free block sizes that run along adjacent elements of some array."""
    lengths: set[Sym] = set()
    for op in (step.op for step in setting.work.steps):
        if (
            isinstance(op, ops.Load | ops.Store | ops.Atomic)
            and sum(n != ONE for n in op.access.shape) == setting.work.rank
        ):
            axis = contiguous_axis(op.access, setting.facts)
            lengths |= set() if axis is None else op.access.shape[axis].symbols
    spans = [
        over
        for over in setting.work.ranges
        if isinstance(over, ops.Spans) and over.length in lengths
    ]
    return [block.size for block in setting.free if any(over.size == block.size for over in spans)]
