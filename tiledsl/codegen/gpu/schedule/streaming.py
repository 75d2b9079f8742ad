"""Schedules for grids without products, which memory bounds.

Tiles grow along adjacent elements first, until each thread has enough loads in flight, but not so
far that cores would stand idle.
"""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.schedule.choices import GridSchedule, thread_registers
from tiledsl.codegen.gpu.schedule.timing import streaming_time
from tiledsl.codegen.gpu.schedule.work import Setting, Sizing, Work
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Sym
from tiledsl.schedule.sizes import capacity_for

_LEAST_WARPS = 4
_ELEMENTS_PER_THREAD = 32
_OTHER_REGISTERS = 32
_SMALLEST_TILE = 1024
_MOST_RESIDENT = 8
_NARROWEST = 128


def streaming_schedule(setting: Setting) -> tuple[dict[Sym, int], GridSchedule]:
    target, work, pins = setting.target, setting.work, setting.pins
    blocks = {block.size: block.multiple_of for block in setting.free}
    adjacent, rereads = adjacent_blocks(setting), _rereads(work)
    in_grid = {
        over.size for grid in work.grids for over in grid.ranges if isinstance(over, ops.Spans)
    }

    def programs(sizing: Sizing) -> int:
        return sizing.count(over for grid in work.grids for over in grid.ranges)

    def may_double(size: Sym) -> bool:
        grown = setting.sized({**blocks, size: 2 * blocks[size]})
        # With one wide block on each core, fewer rows compete for the cache between their passes.
        widest = target.threads_per_block // target.warp_size
        idle = 8 * _LEAST_WARPS * target.cores // max(programs(grown), 1)
        looping = widest if rereads else min(max(idle, _LEAST_WARPS), widest)
        warps = pins.get("warps", _LEAST_WARPS if size in in_grid else looping)
        limit = max(warps * target.warp_size * _ELEMENTS_PER_THREAD, largest(setting, blocks))
        elements = largest(setting, {**blocks, size: 2 * blocks[size]})
        starves = (
            size in in_grid and elements > _SMALLEST_TILE and programs(grown) < 4 * target.cores
        )
        return elements <= limit and blocks[size] < _useful(setting, size) and not starves

    for sizes in (adjacent, list(reversed(blocks))):
        while growing := [size for size in sizes if may_double(size)]:
            blocks[min(growing, key=blocks.__getitem__)] *= 2

    sizing = setting.sized(blocks)
    warps = pins.get("warps") or _warps(setting, sizing.largest_tile(), rereads)
    # Tiles that are alive together seldom all are at full width: some are recomputed, or narrow.
    words = (sizing.held_words() + 2 * sizing.largest_tile()) // 3
    registers = -(-words // (warps * target.warp_size)) + _OTHER_REGISTERS
    counts = range(
        1, min(target.threads_per_core // (warps * target.warp_size), _MOST_RESIDENT) + 1
    )
    resident = max(
        (n for n in counts if thread_registers(target, n * warps) >= registers), default=1
    )
    prediction = streaming_time(setting, sizing)
    return blocks, GridSchedule(
        warps, pins.get("resident", resident), registers=registers, prediction=prediction
    )


def _warps(setting: Setting, elements: int, rereads: bool) -> int:
    target = setting.target
    wanted = -(-elements // (target.warp_size * _ELEMENTS_PER_THREAD))
    # Fewer, fuller threads leave room for a second block, which loads while the first computes.
    wanted = wanted // 2 if wanted == 4 * _LEAST_WARPS and not rereads else wanted
    return min(
        max(1 << wanted.bit_length() - 1, _LEAST_WARPS),
        target.threads_per_block // target.warp_size,
    )


def _rereads(work: Work) -> bool:
    """Whether two loops read one array."""
    reads = {
        (step.op.access.array.memory, step.loops)
        for step in work.steps
        if isinstance(step.op, ops.Load) and step.loops
    }
    return len({memory for memory, _ in reads}) < len(reads)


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

    def useful(length: int) -> int:
        size = capacity_for(length)
        even = length & -length
        return even if even >= _NARROWEST and length < 4 * _SMALLEST_TILE else size

    return max(
        useful(n.evaluate(known)) if n.symbols <= known.keys() else _SMALLEST_TILE for n in lengths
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
