"""Schedules for grids without products, which memory bounds.

Tiles grow along adjacent elements first, until each thread has enough loads in flight, but not so
far that cores would stand idle, registers spill or the code grow long.
"""

from __future__ import annotations

from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.atomics import may_tally
from tiledsl.codegen.gpu.layouts import is_across
from tiledsl.codegen.gpu.schedule.choices import GridSchedule, thread_registers
from tiledsl.codegen.gpu.schedule.setting import Setting, Sizing
from tiledsl.codegen.gpu.schedule.timing import streaming_time
from tiledsl.codegen.gpu.schedule.work import Work
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Sym
from tiledsl.numerics import Derived

_LEAST_WARPS, _MOST_RESIDENT = 4, 8
_BUSY_WARPS = 32
"""So many keep a core's share of the memory busy."""
_OTHER_REGISTERS = 32
_ENLARGED = 4
"""How many times larger programs may be, to use whole lines, or to share a tally's few lines."""
_FEWEST_ROWS = 32
"""Blocks of fewer would save little, and need code of their own."""
_SMALLEST_TILE, _NARROWEST = 1024, 64
_LONG_BLOCK, _MOST_PADDING = 4096, 0.125

# For each thread.
_ELEMENTS, _VECTOR = 32, 8
_HELD_WORDS = 72
_INSTRUCTIONS = 1200
_DERIVED_INSTRUCTIONS = 12


def streaming_schedule(setting: Setting) -> tuple[dict[Sym, int], GridSchedule]:
    target, pins = setting.target, setting.pins
    blocks = {block.size: block.multiple_of for block in setting.free}
    for sizes in (adjacent_blocks(setting), list(reversed(blocks))):
        while growing := [size for size in sizes if _may_double(setting, blocks, size)]:
            blocks[min(growing, key=blocks.__getitem__)] *= 2

    sizing = setting.sized(blocks)
    warps = pins.get("warps") or _warps(setting, sizing)
    threads = warps * target.warp_size
    # Tiles that are alive together seldom all are at full width: some are recomputed, or narrow.
    words = (sizing.held_words() + 2 * sizing.largest_tile()) // 3
    registers = -(-max(words, _streamed_words(setting.work, sizing)) // threads) + _OTHER_REGISTERS
    counts = range(1, min(target.threads_per_core // threads, _MOST_RESIDENT) + 1)
    fitting = (n for n in counts if thread_registers(target, n * warps) >= registers * 9 // 8)
    # A second block, which loads while the first computes, is worth a few spills.
    has_room = 4 * sizing.largest_tile() <= target.registers_per_core and 2 in counts
    has_room &= thread_registers(target, 2 * warps) > _OTHER_REGISTERS
    resident = pins.get("resident") or max([1 + has_room, *fitting])
    prediction = streaming_time(setting, sizing)
    return blocks, GridSchedule(warps, resident, registers=registers, prediction=prediction)


def _streamed_words(work: Work, sizing: Sizing) -> int:
    """A grid that only maps has all its loads in flight at once."""
    loads = (step.op.result for step in work.steps if isinstance(step.op, ops.Load))
    return sum(map(sizing.bytes, loads)) // 4 if _only_maps(work) else 0


def _only_maps(work: Work) -> bool:
    others = ops.View | ops.Reduce | ops.Scan | ops.Loop
    return not any(isinstance(step.op, others) for step in work.steps)


def _threads_wanted(setting: Setting, sizing: Sizing) -> int:
    """How many threads it takes to keep each one's share within bounds."""
    work, tile = setting.work, sizing.largest_tile()
    instructions = sum(
        sizing.elements(op.result.shape)
        * (_DERIVED_INSTRUCTIONS if isinstance(op.primitive, Derived) else 1)
        for op in (step.op for step in work.steps)
        if isinstance(op, ops.Map)
    )
    busy = instructions // _INSTRUCTIONS
    if _only_maps(work):
        # Whole vectors are worth longer code, and their elements often share some of it.
        busy = min(busy, max(tile // _VECTOR, busy // 4))
    return max(tile // _ELEMENTS, sizing.held_words() // _HELD_WORDS, busy, 1)


def _may_double(setting: Setting, blocks: dict[Sym, int], size: Sym) -> bool:
    target, work = setting.target, setting.work
    grown = setting.sized({**blocks, size: 2 * blocks[size]})
    ranges = [over for grid in work.grids for over in grid.ranges]
    programs, warps = grown.count(ranges), _LEAST_WARPS
    if any(isinstance(over, ops.Spans) and over.size == size for over in ranges):
        # A loop's block can still grow, so there a narrow program is no small one.
        can_grow = any(step.loops for step in work.steps) and blocks[size] >= _NARROWEST
        if programs < 4 * target.cores and (can_grow or grown.largest_tile() > _SMALLEST_TILE):
            return False
        is_narrow = blocks[size] < _NARROWEST and size in adjacent_blocks(setting)
        warps *= _ENLARGED if is_narrow or _tallies(work) else 1
    elif not _scans_across(work):
        widest = target.threads_per_block // target.warp_size
        if _crowds_cache(
            setting, setting.sized({s: min(n, blocks[size]) for s, n in blocks.items()})
        ):
            warps = widest
        elif _pads_more(setting, size, blocks[size]):
            return False
        else:
            idle = widest if rereads(work) else _BUSY_WARPS * target.cores // max(programs, 1)
            warps = min(max(idle, _LEAST_WARPS), widest // 2)
    limit = max(
        setting.pins.get("warps", warps) * target.warp_size,
        _threads_wanted(setting, setting.sized(blocks)),
    )
    return _threads_wanted(setting, grown) <= limit and blocks[size] < _useful(setting, size)


def _crowds_cache(setting: Setting, sizing: Sizing) -> bool:
    """Whether the blocks that run together push one another's rows out between two passes.

    Wider blocks are fewer. A program reads about half of what it moves.
    """
    if not rereads(setting.work):
        return False
    predicted, target = streaming_time(setting, sizing), setting.target
    together = target.cores * _BUSY_WARPS * target.warp_size // _threads_wanted(setting, sizing)
    read = predicted.moved_bytes / 2 * min(together / max(predicted.programs, 1), 1)
    return read > max(target.caches, default=0)


def _pads_more(setting: Setting, size: Sym, block: int) -> bool:
    """Whether doubling a loop's long block would add many elements that do not exist."""
    spans = (over for over in setting.work.ranges if isinstance(over, ops.Spans))
    lengths = (setting.length_of(over.length) or 0 for over in spans if over.size == size)
    return block >= _LONG_BLOCK and any(
        -n % (2 * block) - -n % block > n * _MOST_PADDING for n in lengths
    )


def _warps(setting: Setting, sizing: Sizing) -> int:
    target = setting.target
    wanted = -(-_threads_wanted(setting, sizing) // target.warp_size)
    is_one_pass = not any(step.loops for step in setting.work.steps)
    rounded = 1 << (wanted.bit_length() - 1 if is_one_pass else (wanted - 1).bit_length())
    # Fewer, fuller threads leave room for a second block.
    rounded //= (
        2 if is_one_pass and rounded == 4 * _LEAST_WARPS and not _tallies(setting.work) else 1
    )
    if not is_one_pass and not _scans_across(setting.work):
        # Few programs take a vector for each thread, so that a loop can load far ahead.
        programs = sizing.count(over for grid in setting.work.grids for over in grid.ranges)
        idle = _BUSY_WARPS * target.cores // max(programs, 1)
        spare = min(idle, sizing.largest_tile() // (_VECTOR * target.warp_size), 4 * _LEAST_WARPS)
        rounded = max(rounded, 1 << max(spare, 1).bit_length() - 1)
    return min(max(rounded, _LEAST_WARPS), target.threads_per_block // target.warp_size)


def _scans_across(work: Work) -> bool:
    return any(isinstance(step.op, ops.Scan) and is_across(step.op) for step in work.steps)


def _tallies(work: Work) -> bool:
    return any(isinstance(step.op, ops.Atomic) and may_tally(step.op) for step in work.steps)


def rereads(work: Work) -> bool:
    """Whether two loops read one array."""
    looped = [step for step in work.steps if step.loops]
    reads = {(s.op.access.array.memory, s.loops) for s in looped if isinstance(s.op, ops.Load)}
    return len({memory for memory, _ in reads}) < len(reads)


def _useful(setting: Setting, size: Sym) -> int:
    """The block size past which more would be only padding."""
    spans = [over for over in setting.work.ranges if isinstance(over, ops.Spans)]
    lengths, known = (
        [over.distance for over in spans if over.size == size],
        setting.problem.sizes,
    )

    def useful(length: int) -> int:
        even = length & -length
        if even >= _NARROWEST and length < 4 * _SMALLEST_TILE:
            return even
        return max(length, _FEWEST_ROWS)

    # A part's share of a split sum depends on which part it is.
    grids = setting.work.grids
    steps = (over for grid in grids for over in grid.ranges if isinstance(over, ops.Steps))
    middles = {o.symbol: o.stop.offset // 2 for o in steps if o.stop.constant}
    known = {size: 1, **middles, **known}
    return max(
        useful(n.evaluate(known)) if n.symbols <= known.keys() else _SMALLEST_TILE for n in lengths
    )


def adjacent_blocks(setting: Setting) -> list[Sym]:
    """The free block sizes that run along adjacent elements of some array."""
    lengths: set[Sym] = set()
    accesses = (
        s.op.access
        for s in setting.work.steps
        if isinstance(s.op, ops.Load | ops.Store | ops.Atomic)
    )
    for access in accesses:
        axis = contiguous_axis(access, setting.facts)
        if axis is not None and sum(n != ONE for n in access.shape) == setting.work.rank:
            lengths |= access.shape[axis].symbols
    spans = [over for over in setting.work.ranges if isinstance(over, ops.Spans)]
    sizes = {over.size for over in spans if over.length in lengths}
    return [block.size for block in setting.free if block.size in sizes]
