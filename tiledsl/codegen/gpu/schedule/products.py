"""Schedules for grids with products: every likely one is weighed by a model of the core."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tiledsl.capability import TMA
from tiledsl.codegen.gpu.schedule.choices import (
    GROUP_WARPS,
    GridSchedule,
    register_budget,
    shared_budget,
    thread_registers,
)  # fmt: skip
from tiledsl.codegen.gpu.schedule.work import Setting, Sizing, Step, Work
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym
from tiledsl.ir.primitives import Primitive
from tiledsl.ir.traversal import results
from tiledsl.numerics import Derived

_ROWS = (64, 128, 192, 256)
_COLUMNS = (32, 64, 96, 128, 176, 192, 256)
_SUMMED_BYTES = (128, 256)
_PLAIN_SIZES, _PLAIN_DEPTHS = (32, 64, 128), (16,)
_MAX_STAGES = 8
_OTHER_REGISTERS = 26
_STORE_BUFFER_BYTES = 2048
_BARRIER_BYTES = 256
_GROUP = 8

# In clocks of one core.
_LOAD_LATENCY = 1100
_ITERATION = 40
_PROGRAM = 900
_SHARED_BYTES_PER_CLOCK = 128
_CORE_BYTES_PER_CLOCK = 64


@dataclass(frozen=True)
class Candidate:
    blocks: dict[Sym, int]
    schedule: GridSchedule
    shared_bytes: int
    fits: bool
    clocks: float
    """The predicted time of the whole grid. Spilled registers count heavily."""


def candidates(setting: Setting) -> Iterator[Candidate]:
    options = {block.size: _sizes(setting.work, block) for block in setting.free}
    has_units = any(isinstance(op, UnitDot) for op in setting.work.dots)
    warps = (
        [setting.pins["warps"]]
        if "warps" in setting.pins
        else [4, 8, 12, 16]
        if has_units
        else [4, 8]
    )
    residents = [setting.pins["resident"]] if "resident" in setting.pins else [1, 2]
    for sizes in itertools.islice(itertools.product(*options.values()), 256):
        blocks = dict(zip(options, sizes, strict=True))
        program = _Program(setting, setting.sized(blocks))
        shared_out = [count for count in warps if program.divides_among(count)] or warps[:1]
        for count, resident in itertools.product(shared_out, residents):
            yield program.candidate(blocks, count, resident)


def quickest(setting: Setting) -> Candidate | None:
    return min((c for c in candidates(setting) if c.fits), key=lambda c: c.clocks, default=None)


def _sizes(work: Work, block: ops.Block) -> list[int]:
    lengths = {
        over.length
        for over in work.ranges
        if isinstance(over, ops.Spans) and over.size == block.size
    }
    found: tuple[int, ...] = (1,)
    for axis in ("summed", "columns", "rows"):
        for dot in work.dots:
            extent = {
                "rows": dot.a.shape[-2],
                "summed": dot.a.shape[-1],
                "columns": dot.b.shape[-1],
            }[axis]
            if not extent.symbols & lengths:
                continue
            if not isinstance(dot, UnitDot):
                found = _PLAIN_DEPTHS if axis == "summed" else _PLAIN_SIZES
            elif axis == "summed":
                found = tuple(size // dot.a.dtype.itemsize for size in _SUMMED_BYTES)
            else:
                found = _ROWS if axis == "rows" else _COLUMNS
    return sorted({-(-size // block.multiple_of) * block.multiple_of for size in found})


def _cost(primitive: Primitive) -> int:
    """Instructions for each element."""
    return 4 if isinstance(primitive, Derived) else 1


class _Program:
    """One program's needs and work, for one choice of block sizes."""

    def __init__(self, setting: Setting, sizing: Sizing) -> None:
        self._setting, self._sizing = setting, sizing
        work = setting.work
        self._units = [step for step in work.steps if isinstance(step.op, UnitDot)]
        self._loads = [step for step in work.steps if isinstance(step.op, ops.Load)]
        ringed = (
            [step for step in self._loads if step.op in work.factor_loads] if self._units else []
        )
        looped = [step for step in ringed if step.loops] or ringed
        self._slot_bytes = sum(map(self._bytes, looped))
        self._outer_bytes = sum(map(self._bytes, ringed)) - self._slot_bytes
        self._in_bulk = all(
            setting.facts.arrays[op.access.array.name].aligned for op in work.factor_loads
        )
        self._programs = sizing.count(over for grid in work.grids for over in grid.ranges)

        # Both factors of a plain product pass through shared memory.
        self._scratch = sizing.viewed_bytes() + max(
            (
                (sizing.elements(d.a.shape) + sizing.elements(d.b.shape))
                * d.result.dtype.itemsize
                * 5
                // 4
                for d in work.dots
                if not isinstance(d, UnitDot)
            ),
            default=0,
        )
        self._words = sizing.held_words()
        self._is_rotated = len({s.loops for s in self._units}) < len(self._units) and any(
            not work.is_loaded(s.op.a) for s in self._units if isinstance(s.op, UnitDot)
        )
        for dot in (step.op for step in self._units if isinstance(step.op, UnitDot)):
            self._scratch += 0 if work.is_loaded(dot.b) else sizing.bytes(dot.b)
            self._words += (
                0 if work.is_loaded(dot.a) or not self._is_rotated else sizing.bytes(dot.a) // 4
            )

        self._vector = {True: 0.0, False: 0.0}
        for step in work.steps:
            match step.op:
                case ops.Map(result, primitive):
                    self._vector[bool(step.loops)] += (
                        self._trips(step) * sizing.elements(result.shape) * _cost(primitive)
                    )
                case ops.Reduce(_, (tile, *_)) | ops.Store(_, tile):
                    self._vector[bool(step.loops)] += self._trips(step) * sizing.elements(
                        tile.shape
                    )
                case ops.Dot(result, a) if not isinstance(step.op, UnitDot):
                    rows, columns = map(sizing.extent, result.shape[-2:])
                    loading = 1 + 24 * (1 / rows + 1 / columns)
                    self._vector[bool(step.loops)] += (
                        self._trips(step) * sizing.elements(a.shape) * columns * loading
                    )

    def _bytes(self, step: Step) -> int:
        return sum(map(self._sizing.bytes, results(step.op)))

    def _trips(self, step: Step) -> int:
        return self._sizing.count(step.loops)

    def _split(self, dot: UnitDot, warps: int) -> tuple[int, int]:
        """Among how many groups of warps the rows of a product are shared out, and its columns."""
        rows, columns = map(self._sizing.extent, dot.result.shape)
        down = math.gcd(rows // dot.unit.m, warps // GROUP_WARPS)
        return down, math.gcd(
            columns // 64, warps // GROUP_WARPS // down
        ) if columns % 64 == 0 else 1

    def divides_among(self, warps: int) -> bool:
        dots = [step.op for step in self._units if isinstance(step.op, UnitDot)]
        splits = [self._split(dot, warps) for dot in dots]
        # Splitting columns would leave a computed left factor in the wrong threads.
        return all(
            down * (1 if self._is_rotated else across) * GROUP_WARPS == warps
            for down, across in splits
        )

    def candidate(self, blocks: dict[Sym, int], warps: int, resident: int) -> Candidate:
        setting, target = self._setting, self._setting.target
        registers = -(-self._words // (warps * target.warp_size)) + _OTHER_REGISTERS
        schedule = GridSchedule(
            warps,
            resident,
            registers=registers,
            order=setting.work.order(setting.pins.get("group", _GROUP)),
        )
        needed, budget = (
            self._scratch + self._outer_bytes + _BARRIER_BYTES,
            shared_budget(target, resident),
        )
        allowed = thread_registers(target, warps * resident)
        if self._slot_bytes:
            allowed = register_budget(target, warps, resident, self._in_bulk, registers).consumer
            storing = warps * _STORE_BUFFER_BYTES * target.has(TMA)
            stages = setting.pins.get("stages") or max(
                min((budget - needed - storing) // self._slot_bytes, _MAX_STAGES), 2
            )
            if stages > 2 and self._is_rotated and "stages" not in setting.pins:
                stages = min(stages, 3)
            needed += stages * self._slot_bytes
            buffers = min(max(budget - needed, 0) // storing, 2) if storing else 0
            needed += buffers * storing
            outer = 2 if self._outer_bytes and needed + self._outer_bytes <= budget else 1
            even = not schedule.order.uneven
            schedule = replace(
                schedule, stages=stages, outer_stages=outer, store_buffers=buffers, persistent=even
            )
        threads = (warps + GROUP_WARPS * bool(self._slot_bytes)) * target.warp_size
        fits = (
            needed <= budget
            and threads <= target.threads_per_block
            and threads * resident <= target.threads_per_core
        )
        spill = 1 + max(registers - allowed, 0)
        return Candidate(blocks, schedule, needed, fits, self._clocks(schedule) * spill)

    def _clocks(self, schedule: GridSchedule) -> float:
        target, sizing = self._setting.target, self._sizing
        each = -(-self._programs // target.cores)
        together = min(schedule.blocks_per_core, each)
        tensor = 0.0
        for step in self._units:
            dot = step.op
            assert isinstance(dot, UnitDot)
            operations = 2 * sizing.elements(dot.a.shape) * sizing.extent(dot.b.shape[1])
            down, across = self._split(dot, schedule.warps)
            # Each instruction reads its own copy of the right factor, and of a loaded left one.
            read = sizing.bytes(dot.b) * sizing.extent(dot.a.shape[0]) // dot.unit.m
            read += sizing.bytes(dot.a) * across * self._setting.work.is_loaded(dot.a)
            copies = schedule.warps // GROUP_WARPS // (down * across)
            tensor += self._trips(step) * (
                copies * _overlapped(operations / dot.unit.rate, read / _SHARED_BYTES_PER_CLOCK)
                + _ITERATION
            )

        rate = min(
            target.cache_bandwidth / target.clock / max(min(self._programs, target.cores), 1),
            _CORE_BYTES_PER_CLOCK,
        )
        if self._slot_bytes:
            ahead = schedule.stages - (0.5 if self._is_rotated else 1.5)
            rate = min(rate, max(ahead, 0.5) * self._slot_bytes * together / _LOAD_LATENCY)
        loading = sum(self._trips(step) * self._bytes(step) for step in self._loads) / rate
        lanes = target.vector_rate / 2
        inner, outer = self._vector[True] / lanes, self._vector[False] / lanes
        # One warp for each scheduler cannot hide its own latencies.
        groups = schedule.warps // GROUP_WARPS * together or 1
        inner *= 1 + 1 / groups**2
        steady = _overlapped(_overlapped(tensor, inner), loading)
        edges = outer * 1.5 + _PROGRAM
        return (
            each * (steady + edges if together == 1 else _overlapped(steady, edges + inner))
            + _LOAD_LATENCY
        )


def _overlapped(a: float, b: float) -> float:
    """Two kinds of work that run side by side, but get in each other's way when both are near."""
    return float((a**4 + b**4) ** 0.25)
