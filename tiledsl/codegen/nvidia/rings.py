"""Rings as slots of shared memory, and how their fillers and readers wait for one another."""

from __future__ import annotations

import math

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import TRUE, LaneBuilder, integer
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.lanes import Address, Immediate, Operand, Register, Space
from tiledsl.codegen.gpu.masks import everywhere
from tiledsl.codegen.gpu.shared import (
    SWIZZLE_ALIGNMENT,
    Allocator,
    Swizzled,
    rounded_up,
)
from tiledsl.codegen.gpu.staged import Acquire, Fill, Filler, Ring
from tiledsl.codegen.nvidia import fills
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia.tma import CopyEngine
from tiledsl.ir import primitives as prim
from tiledsl.ir.conditions import Condition, all_of
from tiledsl.ir.dtypes import bool_, i32
from tiledsl.ir.expr import Coord, coords
from tiledsl.ir.types import Shape

_BARRIER_BYTES = 8


class Slots:
    """A ring that its readers fill themselves. `lookahead` has placed the waits."""

    def __init__(self, b: LaneBuilder, ring: Ring, allocator: Allocator) -> None:
        self._b, self._ring, self._allocator = b, ring, allocator
        sizes = [rounded_up(buffer.bytes, SWIZZLE_ALIGNMENT) for buffer in ring.buffers]
        self._slot_bytes = sum(sizes)
        start = allocator.place(ring, self._slot_bytes * ring.slots)
        self._starts = [start + sum(sizes[:i]) for i in range(len(sizes))]
        self._filling, self._slot = b.variables([integer(0, i32)] * 2)

    def _tiles(self, slot: Register) -> list[Swizzled]:
        base = self._b.times(slot, self._slot_bytes)
        pairs = zip(self._ring.buffers, self._starts, strict=True)
        return [Swizzled.of(buffer, self._b.plus(base, start)) for buffer, start in pairs]

    def _advance(self, slot: Register, phase: Register | None = None) -> None:
        b = self._b
        wraps = b.compute(prim.EQ, slot, self._ring.slots - 1)
        if phase:
            b.assign([phase], [b.compute(prim.XOR, phase, b.cast(wraps, i32))])
        following = b.select(wraps, 0, b.plus(slot, 1))
        b.assign([slot], [following if self._ring.slots > 1 else integer(0, i32)])

    def _copy_by_threads(self, ctx: Context, op: Fill) -> None:
        is_async = self._ring.filler is Filler.ASYNC_COPIES
        for access, shared in zip(op.accesses, self._tiles(self._filling), strict=True):
            (fills.copy_asynchronously if is_async else fills.copy_by_loads)(ctx, access, shared)

    def fill(self, ctx: Context, op: Fill) -> None:
        self._copy_by_threads(ctx, op)
        self._advance(self._filling)

    def acquire(self, ctx: Context, op: Acquire, is_read_by_unit: bool) -> None:
        for result, shared in zip(op.results, self._tiles(self._slot), strict=True):
            ctx[result] = shared
        self._advance(self._slot)

    def release(self, ctx: Context, was_fetched: bool) -> None:
        """The barrier before the next fill frees the slot."""


class SignalledSlots(Slots):
    """A ring that a producer fills. Each slot has a `full` and an `empty` mbarrier.

    Each role steps through it with its own copy of the cursors.
    """

    def __init__(
        self, b: LaneBuilder, ring: Ring, allocator: Allocator, engine: CopyEngine
    ) -> None:
        super().__init__(b, ring, allocator)
        self._engine = engine
        self._phase, self._oldest = b.variables([integer(0, i32)] * 2)

    def _barrier(self, slot: Operand, empty: bool) -> Address:
        start = self._allocator.place(self, 2 * self._ring.slots * _BARRIER_BYTES, _BARRIER_BYTES)
        offset = start + empty * self._ring.slots * _BARRIER_BYTES
        return Address(Space.SHARED, self._b.times(slot, _BARRIER_BYTES), offset)

    def initialize(self, producers: int, consumer_warps: int) -> None:
        fillers = 1 if self._ring.filler is Filler.ENGINE else producers
        for slot in (integer(number, i32) for number in range(self._ring.slots)):
            self._b.add(nv.MbarrierInit(self._barrier(slot, False), fillers))
            self._b.add(nv.MbarrierInit(self._barrier(slot, True), consumer_warps))

    def fill(self, ctx: Context, op: Fill) -> None:
        b, full = self._b, self._barrier(self._filling, False)
        is_first = b.compute(prim.EQ, ctx.threads.warp, 0)
        with b.when(is_first if self._ring.filler is Filler.ENGINE else TRUE), ctx.scope():
            parity = b.compute(prim.XOR, self._phase, 1)
            b.add(nv.MbarrierWait(self._barrier(self._filling, True), parity))
            match self._ring.filler:
                case Filler.ENGINE:
                    pairs = list(zip(op.accesses, self._tiles(self._filling), strict=True))
                    sizes = (
                        fills.rows_in_use(ctx, a, s) * s.shape[s.contiguous] * s.dtype.itemsize
                        for a, s in pairs
                    )
                    # The whole warp has waited. Lanes that ran ahead would delay every copy.
                    b.add(nv.Elect(is_elected := Register(bool_)))
                    with b.when(is_elected), ctx.scope():
                        b.add(nv.MbarrierArrive(full, sum(sizes)))
                        for access, shared in pairs:
                            fills.copy_in_bulk(ctx, self._engine, access, shared, full)
                case Filler.ASYNC_COPIES:
                    self._copy_by_threads(ctx, op)
                    b.add(nv.CopyAsyncArrive(full))
                case Filler.LOADS:
                    self._copy_by_threads(ctx, op)
                    b.add(self._engine.fence())
                    b.add(nv.MbarrierArrive(full))
        self._advance(self._filling, self._phase)

    def acquire(self, ctx: Context, op: Acquire, is_read_by_unit: bool) -> None:
        self._b.add(nv.MbarrierWait(self._barrier(self._slot, False), self._phase))
        if self._ring.filler is Filler.ASYNC_COPIES and is_read_by_unit:
            # The producer did not wait for its copies, so it could not fence them.
            self._b.add(self._engine.fence())
        for result, shared, clips in zip(
            op.results, self._tiles(self._slot), op.clips, strict=True
        ):
            ctx[result] = shared
            if clips:
                _clip(ctx, shared, result.shape, clips)
        self._advance(self._slot, self._phase)

    def release(self, ctx: Context, was_fetched: bool) -> None:
        if was_fetched:
            # Without this fence, TMA can overwrite the slot while ordinary loads still read it.
            self._b.add(self._engine.fence() if self._ring.filler is Filler.ENGINE else None)
            self._b.add(lanes.WarpBarrier())
        is_leader = self._b.compute(prim.EQ, ctx.threads.lane, 0)
        self._b.add(nv.MbarrierArrive(self._barrier(self._oldest, True), when=is_leader))
        self._advance(self._oldest)


def _clip(ctx: Context, shared: Swizzled, shape: Shape, clips: tuple[Condition, ...]) -> None:
    """The engine stops at the array's edge. What lies past a span's end is zeroed here."""
    b, bounds = ctx.b, ctx.indices.bounds
    whole = all_of(*filter(None, (everywhere(clip, shape, bounds) for clip in clips)))
    along = shared.contiguous
    width = 1 if any(Coord(along) in clip.variables for clip in clips) else shared.vector
    with b.when(ctx.indices.test(whole.negated())):
        with b.counting(
            ctx.threads.index, math.prod(shared.shape) // width, ctx.threads.count
        ) as number:
            row, run = b.divide(number, shared.shape[along] // width)
            position = [row, b.times(run, width)][:: 1 if along else -1]
            element = ctx.indices.binding(
                dict(zip(coords(2), position, strict=True)), bounds.over(shape)
            )
            zeros, is_past = (
                (Immediate(shared.dtype, 0),) * width,
                element.test(all_of(*clips).negated()),
            )
            b.add(lanes.Store(shared.address(b, position, (0, 0)), zeros, is_past))
        b.add(nv.FenceAsyncProxy())
        ctx.threads.barrier()
