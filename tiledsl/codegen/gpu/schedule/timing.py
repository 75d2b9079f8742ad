"""Predicts how long a grid takes, from its work and the rates in the target's table."""

from __future__ import annotations

import math
from collections import defaultdict

from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.schedule.choices import GROUP_WARPS, GridSchedule, Prediction
from tiledsl.codegen.gpu.schedule.footprint import Footprint
from tiledsl.codegen.gpu.schedule.setting import Setting, Sizing
from tiledsl.codegen.gpu.shared import BANK_BYTES, BANKS
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.ir import ops
from tiledsl.numerics import Derived

# The constants are fitted to timings of products and attention, under many schedules.
LAUNCH_SECONDS = 6e-6
"""From the start of a launch to its first program, and from its last to the end."""
_SUSTAINED = 0.86
"""The share of their peak that memory and, under its power limit, the matrix unit keep up."""
_COALESCED = 2.2
"""Cores that load the same tile at about the same time share one read of the cache."""
_LINE_BYTES = BANKS * BANK_BYTES
_STRADDLING, _STRADDLED_LINES = 1.55, 2
"""A row of 128 bytes that starts within a sector touches five, in two lines."""
_DERIVED_INSTRUCTIONS = 3
_STAGING = 10
"""The instructions that bring one element of a factor to its multiply-adds."""
_UNROLLED_DEPTH, _IN_STEPS = 16, 1.05
"""Multiply-adds over a longer block wait for shared memory more than once."""
_UNPACKING_INSTRUCTIONS = 0.7
"""The shifts and casts that widen codes merge, and often serve two at once."""
_SHARED_BYTES_PER_CLOCK, CORE_BYTES_PER_CLOCK = 128, 64
_COLD_BYTES_PER_CLOCK = 40
"""What reaches a core while all of them fill their first slots."""
_BAND_ELEMENTS, _WARP_ROWS = 4096, 16
_ISSUE_STALLS = 1.25
_ALONE, _IN_STEP, _TWO_BLOCKS = 1.3, 1.15, 1.15
"""What it costs to have one group of warps, groups that move together, or two blocks on a core."""
_IN_TURN = 1.5
"""How little a factor's widening overlaps the products that wait for it."""
_AT_BARRIERS, _ONE_AHEAD = 1.12, 1.04
"""Without a producer: what it costs to have one block on a core, or only two stages."""

# In clocks of one core.
LOAD_LATENCY = 750
_PRODUCT, _CHAINED_ITERATION, _THIRD_GROUP = 20, 850, 170
_SECOND_BAND, _WIDENING_ITERATION = 1100, 130
_STRIP, _BOX_ROW = 300, 1.7
_PROGRAM, _CHAINED_PROGRAM, _NEW_BLOCK, _CLIPPED = 600, 3600, 2500, 2500


def _overlapped(a: float, b: float, sharpness: float = 4) -> float:
    """Two kinds of work that run side by side, but get in each other's way when both are near."""
    return float((a**sharpness + b**sharpness) ** (1 / sharpness))


def _memory_bytes(setting: Setting, sizing: Sizing, programs: int) -> float:
    """What must cross the memory bus: each array once, or less if the grid touches less."""
    touched: dict[str, float] = defaultdict(float)
    whole: dict[str, float] = {}
    for step in setting.work.steps:
        if isinstance(step.op, ops.Load | ops.Store | ops.Atomic):
            array, key = (
                step.op.access.array,
                f"{step.op.access.array.name} {isinstance(step.op, ops.Load)}",
            )
            touched[key] += (
                programs
                * sizing.count(step.loops)
                * sizing.elements(step.op.access.shape)
                * array.dtype.itemsize
            )
            sizes = (
                extent.evaluate(defaultdict(lambda: 1, setting.problem.sizes))
                for extent in array.shape
            )
            whole[key] = math.prod(sizes) * array.dtype.itemsize
    return sum(min(touched[key], whole[key]) for key in touched)


def _vector_clocks(setting: Setting, sizing: Sizing, looped: bool) -> float:
    """For one program's arithmetic outside the matrix unit, in its loops or out of them."""
    instructions = 0.0
    for step in (step for step in setting.work.steps if bool(step.loops) == looped):
        match step.op:
            case ops.Map(result) if result in setting.work.unpacking:
                each = sizing.elements(result.shape) * _UNPACKING_INSTRUCTIONS
            case ops.Map(result, primitive):
                each = sizing.elements(result.shape) * (
                    _DERIVED_INSTRUCTIONS if isinstance(primitive, Derived) else 1.0
                )
            case ops.Reduce(_, (tile, *_)) | ops.Store(_, tile):
                each = sizing.elements(tile.shape)
            case ops.Dot(result, a) if not isinstance(step.op, UnitDot):
                rows, columns = map(sizing.extent, result.shape[-2:])
                each = (
                    sizing.elements(a.shape) * columns * (1 + _STAGING * (1 / rows + 1 / columns))
                )
            case _:
                each = 0
        instructions += sizing.count(step.loops) * each
    return instructions / (setting.target.vector_rate / 2)


def _prediction(
    setting: Setting, sizing: Sizing, programs: int, clocks: float, parts: dict[str, float]
) -> Prediction:
    target, moved = setting.target, _memory_bytes(setting, sizing, programs)
    seconds = {name: part / target.clock for name, part in parts.items()}
    seconds["memory"] = moved / target.bandwidth / _SUSTAINED
    operations = sum(
        2
        * programs
        * sizing.count(step.loops)
        * sizing.elements(step.op.b.shape)
        * sizing.extent(step.op.a.shape[-2])
        for step in setting.work.steps
        if isinstance(step.op, ops.Dot)
    )
    total = _overlapped(clocks / target.clock, seconds["memory"]) + LAUNCH_SECONDS
    return Prediction(total, seconds, programs, operations, moved)


def streaming_time(setting: Setting, sizing: Sizing) -> Prediction:
    programs = sizing.count(over for grid in setting.work.grids for over in grid.ranges)
    each = -(-programs // setting.target.cores)
    clocks = each * sum(_vector_clocks(setting, sizing, looped) for looped in (True, False))
    return _prediction(setting, sizing, programs, clocks, {"arithmetic": clocks})


def _matrix_clocks(footprint: Footprint, schedule: GridSchedule) -> float:
    sizing, work, clocks = footprint.sizing, footprint.setting.work, 0.0
    for step in work.steps:
        if isinstance(dot := step.op, UnitDot):
            operations = 2 * sizing.elements(dot.b.shape) * sizing.extent(dot.a.shape[0])
            down, across, idle = footprint.split(dot, schedule.warps)
            is_read = dot not in work.packed
            # Each instruction, or else each warp, reads its own copy of a factor in shared memory.
            readers = (
                sizing.extent(dot.a.shape[0]) // dot.unit.m if footprint.is_asynchronous else down
            )
            read = sizing.bytes(dot.b) * readers + sizing.bytes(dot.a) * across * is_read
            multiplying, reading = (
                operations / dot.unit.rate / _SUSTAINED,
                read / _SHARED_BYTES_PER_CLOCK,
            )
            busy = _overlapped(multiplying, reading, 8 if footprint.is_asynchronous else 2)
            clocks += sizing.count(step.loops) * (idle * busy + _PRODUCT)
    return clocks


def _loading_clocks(footprint: Footprint, schedule: GridSchedule, together: int) -> float:
    setting, target, sizing = footprint.setting, footprint.setting.target, footprint.sizing
    busy_cores = max(min(footprint.programs, target.cores), 1)
    rate = min(
        _COALESCED * target.cache_bandwidth / target.clock / busy_cores, CORE_BYTES_PER_CLOCK
    )
    if footprint.slot_bytes:
        # The consumers hold a slot, and most of a second, as they take turns or run ahead.
        holds_two = footprint.is_asynchronous and not footprint.is_chained
        ahead = max(schedule.stages - (1.7 if holds_two else 0.5), 0.25)
        rate = min(rate, ahead * footprint.slot_bytes * together / LOAD_LATENCY)
    loads = [(s.loops, s.op) for s in setting.work.steps if isinstance(s.op, ops.Load)]
    moved = sum(
        sizing.count(loops)
        * sizing.accessed_bytes(load.access)
        * (_STRADDLING if load.access.array.name in setting.straddling else 1)
        for loops, load in loads
    )
    # Where rows are not aligned or must be turned, the producer waits for each band that it loads.
    turned = {dot.b for dot in footprint.units if setting.lies_across(dot, 1)}
    elements = sum(
        sizing.count(loops) * sizing.elements(load.result.shape)
        for loops, load in loads
        if load in setting.work.factor_loads
        and (load.result in turned or setting.facts.vector(load.access.array) == 1)
    )
    # The copy engine takes as long over a narrow row of a box as over a full one.
    rows = sum(
        sizing.count(loops)
        * _box_rows(setting, sizing, load.access)
        * (_STRADDLED_LINES if load.access.array.name in setting.straddling else 1)
        for loops, load in loads
        if footprint.in_bulk and load in setting.work.factor_loads
    )
    return max(moved / rate, rows * _BOX_ROW) + elements / _BAND_ELEMENTS * LOAD_LATENCY / together


def _box_rows(setting: Setting, sizing: Sizing, access: ops.Access) -> int:
    """A tile is cut into panels whose width divides both its own and that of all the banks."""
    along = contiguous_axis(access, setting.facts) or 0
    length = sizing.extent(access.shape[along]) * access.array.dtype.itemsize
    return sizing.accessed_bytes(access) // math.gcd(length, _LINE_BYTES)


def _edge_clocks(footprint: Footprint, schedule: GridSchedule, iteration: float) -> float:
    """What a program costs beside its loops' steady state. `iteration` is one's arithmetic."""
    setting, sizing = footprint.setting, footprint.sizing
    outside = _vector_clocks(setting, sizing, looped=False) * (1 if schedule.store_buffers else 4)
    clocks = outside + _PROGRAM + _NEW_BLOCK * (not schedule.persistent)
    clocks += LOAD_LATENCY * sum(map(sizing.count, setting.work.waiting_loops))
    if schedule.strip:
        clocks += sizing.extent(footprint.units[0].result.shape[1]) // schedule.strip * _STRIP
    if not footprint.is_chained:
        # A result that is no whole number of lines wide is stored in narrow panels.
        stores = (step.op.access for step in setting.work.steps if isinstance(step.op, ops.Store))
        return clocks + _BOX_ROW * sum(
            _box_rows(setting, sizing, access) - sizing.accessed_bytes(access) // _LINE_BYTES
            for access in stores
            if schedule.store_buffers and len(access.shape) == 2
        )
    is_ragged = sizing.has_ragged_loop
    is_clipped = is_ragged and schedule.order.uneven
    return clocks + _CHAINED_PROGRAM + is_ragged * 2 * iteration + is_clipped * _CLIPPED


def product_time(footprint: Footprint, schedule: GridSchedule) -> Prediction:
    setting, sizing, programs = footprint.setting, footprint.sizing, footprint.programs
    share = programs / setting.target.cores
    # Uneven programs start longest first, so the last wave is short.
    each = share + 0.5 if schedule.order.uneven and not schedule.persistent else math.ceil(share)
    together = max(min(schedule.blocks_per_core, math.ceil(share)), 1)
    groups = max(schedule.warps // GROUP_WARPS * together, 1)
    iterations = max(map(sizing.count, setting.work.multiplying_loops))

    matrix = _matrix_clocks(footprint, schedule)
    vector = _vector_clocks(setting, sizing, looped=True) * _ISSUE_STALLS
    if footprint.widens:
        # Each group waits for its ring and fetches its scales, however many rows it has.
        vector += iterations * _WIDENING_ITERATION * schedule.warps / GROUP_WARPS
    loading = _loading_clocks(footprint, schedule, together)
    busy = _overlapped(matrix, vector, _IN_TURN if footprint.widens_in_registers else 4)
    busy *= _ALONE if groups == 1 else 1
    if dot := setting.work.lone_plain_dot:
        # Its factors are loaded one iteration ahead, so a short iteration still waits for them.
        busy *= _IN_STEPS if sizing.extent(dot.a.shape[-1]) > _UNROLLED_DEPTH else 1
        busy = _overlapped(busy, iterations * 2 * LOAD_LATENCY / together)
    elif not footprint.slot_bytes:
        # With no producer, each iteration waits for its loads, unless another block fills in.
        busy += iterations * LOAD_LATENCY / together**2
    if footprint.is_chained:
        # A group does its products and its arithmetic mostly in turn. The others fill the gaps.
        turns = (matrix * (0.7 if schedule.rotates else 1) + vector) / groups
        turns += iterations * _CHAINED_ITERATION / together
        busy = _overlapped(
            busy, turns * (_IN_STEP if schedule.persistent and not schedule.rotates else 1)
        )
        rows = max(sizing.extent(dot.result.shape[0]) for dot in footprint.units)
        bands = rows // (schedule.warps * _WARP_ROWS) if footprint.is_asynchronous else 1
        busy += iterations * (_THIRD_GROUP * (groups > 2) + _SECOND_BAND * (bands > 1))
        busy += iterations * _THIRD_GROUP * (not footprint.is_asynchronous)
    steady = _overlapped(busy, loading, 8)
    edges = _edge_clocks(footprint, schedule, vector / max(iterations, 1))
    program = steady + edges if together == 1 else _overlapped(steady, edges, 2)
    if footprint.slot_bytes and not footprint.has_producer:
        # All of a block's warps stand at its barriers together, unless another block fills in.
        program *= 1 if together > 1 else _AT_BARRIERS ** (1 + footprint.is_chained)
        program *= _ONE_AHEAD if schedule.stages == 2 else 1
    elif footprint.widens:
        # Each group widens and then multiplies, and those of one block do so in step.
        is_hidden = footprint.widens_in_registers and vector < matrix
        program *= 1 if together > 1 or is_hidden else _IN_STEP
    elif together > 1 and not setting.work.lone_plain_dot:
        program *= _TWO_BLOCKS
    parts = {"matrix unit": each * matrix, "arithmetic": each * vector, "cache": each * loading}
    first_slot = LOAD_LATENCY + footprint.slot_bytes * together / _COLD_BYTES_PER_CLOCK
    return _prediction(setting, sizing, programs, each * program + first_slot, parts)
