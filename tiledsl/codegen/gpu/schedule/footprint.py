"""What one program of a grid with products holds, and the schedule that this leaves room for."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from tiledsl.capability import ASYNC_COPY, TMA, Home
from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.layouts import product_split
from tiledsl.codegen.gpu.pipeline import is_word_for_each_row
from tiledsl.codegen.gpu.prefetch import chains
from tiledsl.codegen.gpu.programs import Order
from tiledsl.codegen.gpu.schedule.choices import (
    GROUP_WARPS,
    GridSchedule,
    register_budget,
    shared_budget,
    thread_registers,
)  # fmt: skip
from tiledsl.codegen.gpu.schedule.setting import Setting, Sizing
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Expr
from tiledsl.ir.traversal import results
from tiledsl.ir.types import Value

_MAX_STAGES, _MAX_ROTATED_STAGES = 10, 3
_MAX_OWN_STAGES = 4
"""Without a producer, a program starts by filling them, so more would only delay it."""
_OTHER_REGISTERS = 26
_STORE_BUFFER_BYTES = 2048
_BARRIER_BYTES = 256
_LONG_LOOP = 40
_EPILOGUE_REGISTERS = 24
_PRODUCER_STEP_BYTES = 2048
_ADDRESS_REGISTERS = 32
"""For the places of the factors, where the consumers load them."""
_FRAGMENT_REGISTERS, _OPERAND_REGISTERS = 40, 6
_LEAN_REGISTERS = 48
_FULL_ENOUGH = 0.9
_ROWS_OF_A_WAVE = 4
"""With fewer, the programs that run together would load too much from memory."""
_STRIPS = (64, 32)


@frozen()
class Fit:
    schedule: GridSchedule
    shared_bytes: int
    fits: bool
    spilled: int
    """The registers that each thread is expected to lack."""


class Footprint:
    def __init__(self, setting: Setting, sizing: Sizing) -> None:
        self.setting, self.sizing = setting, sizing
        work = setting.work
        self.units = [dot for dot in work.dots if isinstance(dot, UnitDot)]
        self.programs = sizing.count(over for grid in work.grids for over in grid.ranges)
        self.has_producer = setting.target.has(TMA)
        loaded = sum(sizing.bytes(load.result) for load in work.factor_loads)
        ringed = self._ringed_bytes() if setting.target.has(ASYNC_COPY) else []
        deepest = max((depth for depth, _ in ringed), default=0)
        self.slot_bytes = sum(size for depth, size in ringed if depth == deepest)
        self._outer_bytes = sum(size for _, size in ringed) - self.slot_bytes
        self.in_bulk = self.has_producer and all(
            setting.facts.arrays[load.access.array.name].aligned
            and all(isinstance(s, Expr) for s in load.access.index)
            for load in work.factor_loads
        )

        # A producer that gathers keeps a place in the array for each of its vectors.
        gathered = (
            load
            for load in work.factor_loads
            if any(isinstance(s, Value) for s in load.access.index)
        )
        vectors = max(
            (sizing.bytes(load.result) // _PRODUCER_STEP_BYTES for load in gathered), default=0
        )
        self._producer_registers = 32 + 3 * vectors if vectors else 0

        packed = [dot.a for dot in self.units if dot in work.packed]
        self.is_chained = bool(packed) and (len(packed) < len(self.units) or bool(work.feeding))
        """One product feeds another, so that the second can be put off by an iteration."""
        self.widens = bool(packed) and not self.is_chained
        self.is_asynchronous = all(Home.SHARED in dot.unit.b_homes for dot in self.units)
        self._words = sizing.held_words()
        # Each thread holds a quarter of a vector that runs along a product's columns.
        columns = {dot.result.shape[1] for dot in self.units}
        lines = [
            s.op.result
            for s in work.steps
            if isinstance(s.op, ops.Load) and s.loops and s.op not in work.factor_loads
        ]
        if not self.is_chained and any(is_word_for_each_row(v, self.units) for v in lines):
            self.in_bulk = False
        self._column_registers = sum(
            sizing.elements(v.shape) // 4
            for v in lines
            if v.dtype.is_float and len(along := {*v.shape} - {ONE}) == 1 and along <= columns
        )
        outside = (step.op for step in work.steps if not step.loops)
        if (
            any(
                isinstance(op, ops.Load) and op.result.shape and op not in work.factor_loads
                for op in outside
            )
            and not packed
        ):
            self._column_registers += _EPILOGUE_REGISTERS
        # A factor that is packed before its product's loop is among the tiles that are held.
        depths = work.depths
        fresh = (d.a for d in self.units if d.a in packed and depths.get(d.a) == depths[d.result])
        self._packed_words = sum(map(sizing.bytes, fresh)) // 4
        turned = (dot.a for dot in self.units if dot in work.turned)
        computed = (dot.b for dot in self.units if not work.is_loaded(dot.b))
        staged = sum(map(sizing.bytes, (*turned, *computed)))
        self._staged_words = staged // 4 if self.widens else 0
        self.widens_in_registers = self.widens and not staged
        plain = [self._widened_factors(dot) for dot in work.dots if dot not in self.units]
        self._scratch = staged + (0 if ringed else loaded) + max([sizing.viewed_bytes(), *plain])
        if lone := work.lone_plain_dot:
            self._words += sum(map(sizing.bytes, (lone.a, lone.b))) // 4
        self._prefetches = bool(self.units) and not setting.target.has(ASYNC_COPY)
        if self._prefetches:
            self._scratch += sum(map(self._moved_left_factor, self.units))
            # The next iteration's factors wait in registers.
            ahead = (s.op for s in work.steps if s.loops and s.op in work.factor_loads)
            self._words += sum(sizing.bytes(*results(load)) for load in ahead) // 4

    def _ringed_bytes(self) -> list[tuple[int, int]]:
        """The depth of each loop, and what it loads. With a producer, like loops share rings."""
        work, sizing = self.setting.work, self.sizing

        def form(load: ops.Load) -> Hashable:
            along = contiguous_axis(load.access, self.setting.facts)
            return load.result.dtype, along, *map(sizing.extent, load.result.shape)

        found: dict[Hashable, tuple[int, int]] = {}
        for loops, loads in work.factor_loads_by_loop.items():
            key = (len(loops), *map(form, loads)) if self.has_producer else loops
            found[key] = len(loops), sum(sizing.bytes(load.result) for load in loads)
        return list(found.values())

    def _moved_left_factor(self, dot: UnitDot) -> int:
        """A computed one passes through shared memory, unless it is already in place."""
        work = self.setting.work
        stays = chains(dot.unit) and not isinstance(work.made.get(dot.a), ops.View)
        return 0 if stays or dot not in work.packed else self.sizing.bytes(dot.a)

    def _widened_factors(self, dot: ops.Dot) -> int:
        """Both pass through shared memory, with a gap after each row."""
        elements = self.sizing.elements(dot.a.shape) + self.sizing.elements(dot.b.shape)
        return elements * dot.result.dtype.itemsize * 5 // 4

    def split(self, dot: UnitDot, warps: int) -> tuple[int, int, int]:
        rows, columns = map(self.sizing.extent, dot.result.shape)
        threads = warps * self.setting.target.warp_size
        return product_split(dot.unit, rows, columns, threads, self.is_chained)

    def divides_among(self, warps: int) -> bool:
        splits = {dot: self.split(dot, warps) for dot in self.units}
        if not self.is_chained:
            return all(idle == 1 for _, _, idle in splits.values())
        # Splitting columns would leave the next product's left factor in the wrong threads.
        # So groups that share out the columns of a wide sum each repeat the products before it.
        work, wide = self.setting.work, [dot for dot in self.units if self._is_wide(dot)]
        # A product that reads a turned tile from shared memory, and feeds none, is free of that.
        in_rows = (dot for dot in self.units if dot in work.feeding or dot not in work.turned)
        return all(splits[dot][2] == 1 for dot in wide or self.units) and all(
            splits[dot][1] == 1 for dot in in_rows if dot not in wide
        )

    def _is_wide(self, dot: UnitDot) -> bool:
        """Whether whole rows of its result would take most of a thread's registers."""
        assert dot.unit.acc_fragment
        elements = dot.unit.m * self.sizing.extent(dot.result.shape[1])
        share = elements // dot.unit.acc_fragment.threads.threads
        return 2 * (share - 1) > self.setting.target.registers_per_thread

    @cached_property
    def _order(self) -> Order:
        """Programs that run together load least where they cover a square."""
        order, ranges = self.setting.order, self.setting.work.grids[-1].ranges
        sides = [self.sizing.extent(over.length) for over in ranges if isinstance(over, ops.Spans)]
        if order.uneven or len(sides) < 2:
            return order
        if self._shares_lines(ranges[order.axis]):
            return replace(order, group=1)
        return replace(order, group=order.group * min(max(sides[-1] // sides[-2], 1), 2))

    def _shares_lines(self, over: ops.Range) -> bool:
        """Whether neighbours along a short axis had best run together, since their tiles overlap.

        Tiles that start within a sector ask the cache for twice the lines, which then bounds them.
        """
        setting = self.setting
        accesses = (load.access for load in setting.work.factor_loads)
        return self.sizing.count([over]) * _ROWS_OF_A_WAVE <= setting.target.cores and any(
            access.array.name in setting.straddling
            and (along := contiguous_axis(access, setting.facts)) is not None
            and access.shape[along] in over.symbols
            for access in accesses
        )

    def _registers(self, words: int, threads: int) -> int:
        held = -(-words // threads) + self._column_registers
        fragments = 0 if self.is_asynchronous else _FRAGMENT_REGISTERS
        fragments += _ADDRESS_REGISTERS * (bool(self.units) and not self.has_producer)
        if lone := self.setting.work.lone_plain_dot:
            # A thread's rows and columns of both factors, for a vector's depth.
            fragments += _OPERAND_REGISTERS * math.isqrt(
                self.sizing.bytes(lone.result) // 4 // threads
            )
        return held + fragments + max(_OTHER_REGISTERS, held // 6)

    def _cut(self, warps: int, allowed: int) -> tuple[int, int] | None:
        """The widest strips in which the epilogue fits, or the narrowest, and their registers."""
        sums, threads = self.setting.work.cut_sums, warps * self.setting.target.warp_size
        if not (sums and self.units and self.is_asynchronous) or self._packed_words:
            return None
        if self.split(self.units[0], warps)[1:] != (1, 1):
            return None
        kept, columns = sum(map(self.sizing.bytes, sums)) // 4, self.sizing.extent(sums[0].shape[1])
        found, looping = None, self.sizing.held_words(self.setting.work.without_epilogue)
        if looping >= self._words:
            return None
        for width in (width for width in _STRIPS if columns % width == 0 and columns > width):
            # The next strip is loaded meanwhile.
            words = kept + (self._words - kept) * 3 * width // (2 * columns)
            found = width, self._registers(max(words, looping), threads)
            if found[1] <= allowed:
                break
        return found

    def fit(self, warps: int, resident: int) -> Fit:
        setting, target = self.setting, self.setting.target
        threads, budget = warps * target.warp_size, shared_budget(target, resident)
        # Groups that a product does not divide among hold copies.
        copies = {dot: self.split(dot, warps)[2] for dot in self.units}
        least = min(copies.values(), default=1)
        holders = threads // least
        repeated = (self.sizing.bytes(dot.result) * (n // least - 1) for dot, n in copies.items())
        words = self._words + sum(repeated) // 4
        # A factor is packed, or staged, while part of what it comes from is still needed.
        registers = self._registers(words + (self._packed_words + self._staged_words) // 2, holders)
        if self.is_chained and self.slot_bytes and not self.has_producer:
            # ptxas then loads and packs each fragment just before its product.
            registers = -(-words // holders) + self._column_registers + _LEAN_REGISTERS
        schedule = GridSchedule(warps, resident, registers=registers, order=self._order)
        needed = self._scratch + self._outer_bytes + _BARRIER_BYTES
        spilled = max(registers - thread_registers(target, warps * resident), 0)
        if self.slot_bytes and not self.has_producer:
            fitting = min((budget - needed) // self.slot_bytes, _MAX_OWN_STAGES)
            # The rings of chained products take turns, so each needs only one slot.
            stages = setting.pins.get("stages") or (1 if self.is_chained else max(fitting, 2))
            schedule, needed = replace(schedule, stages=stages), needed + stages * self.slot_bytes
        elif self.slot_bytes:
            rotating = self._registers(words + self._packed_words, holders)
            allowed = register_budget(target, warps, resident, self.in_bulk, rotating)
            if self.is_chained and self.is_asynchronous and rotating <= allowed.consumer:
                schedule = replace(schedule, rotates=True, registers=rotating)
            elif registers > allowed.consumer and (cut := self._cut(warps, allowed.consumer)):
                strip, registers = cut
                schedule = replace(schedule, strip=strip, registers=registers)
            spilled = max(registers - allowed.consumer, 0) + max(
                self._producer_registers - allowed.producer, 0
            )
            schedule, needed = self._ringed(schedule, needed, budget)
            threads += GROUP_WARPS * target.warp_size
        has_room = threads <= min(target.threads_per_block, target.threads_per_core // resident)
        return Fit(schedule, needed, needed <= budget and has_room, spilled)

    def _ringed(self, schedule: GridSchedule, needed: int, budget: int) -> tuple[GridSchedule, int]:
        """Spends what shared memory is left: on stages, buffers for stores and the outer rings."""
        setting = self.setting
        storing = schedule.warps * _STORE_BUFFER_BYTES
        most = _MAX_ROTATED_STAGES if self.is_chained else _MAX_STAGES
        stages = setting.pins.get("stages") or max(
            min((budget - needed - storing) // self.slot_bytes, most), 2
        )
        needed += stages * self.slot_bytes
        buffers = min(max(budget - needed, 0) // storing, 2)
        needed += buffers * storing
        outer = 2 if self._outer_bytes and needed + self._outer_bytes <= budget else 1
        schedule = replace(
            schedule, stages=stages, outer_stages=outer, store_buffers=buffers, persistent=True
        )
        if schedule.order.uneven:
            paired = self._pairs_evenly(schedule)
            order = replace(schedule.order, paired=True, group=1) if paired else schedule.order
            schedule = replace(schedule, order=order, persistent=paired)
        return schedule, needed + (outer - 1) * self._outer_bytes

    def _pairs_evenly(self, schedule: GridSchedule) -> bool:
        """Whether pairs are plentiful. Otherwise the hardware deals programs out as blocks end."""
        if len(self.setting.work.grids) > 1:
            return True
        columns = max(
            self.sizing.count([self.setting.work.grids[0].ranges[schedule.order.axis]]), 1
        )
        pairs = self.programs // columns * -(-columns // 2)
        slots = self.setting.target.cores * schedule.blocks_per_core
        # Without rotation, groups that start each program together never get out of step.
        is_steady = schedule.rotates or not self.is_chained
        # A long program hides the start of its block.
        is_short = (
            max(self.sizing.count(step.loops) for step in self.setting.work.steps) < _LONG_LOOP
        )
        return (
            is_steady
            and is_short
            and self.programs >= _FULL_ENOUGH * 2 * -(-pairs // slots) * slots
        )
