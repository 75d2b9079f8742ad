"""Rings as slots of shared memory, each with a `full` and an `empty` mbarrier."""

from __future__ import annotations

import math
from dataclasses import replace

from tiledsl.codegen.gpu import lanes, memory
from tiledsl.codegen.gpu.builder import TRUE, LaneBuilder, integer
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.lanes import Address, Immediate, Operand, Register, Space
from tiledsl.codegen.gpu.layouts import access_layout
from tiledsl.codegen.gpu.masks import everywhere
from tiledsl.codegen.gpu.pipeline import contiguous_axis
from tiledsl.codegen.gpu.shared import (
    SWIZZLE_ALIGNMENT,
    SWIZZLE_ROWS,
    Allocator,
    Swizzled,
    rounded_up,
)
from tiledsl.codegen.gpu.staged import Acquire, Fill, PaddedAccess, Ring
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia.tma import MAX_BOX, CopyEngine, coordinates
from tiledsl.ir import primitives as prim
from tiledsl.ir.conditions import Condition, all_of
from tiledsl.ir.dtypes import i32
from tiledsl.ir.expr import Coord, Sym, as_expr
from tiledsl.ir.traversal import substitute
from tiledsl.ir.types import Shape

_BARRIER_BYTES = 8
_LOADS_IN_FLIGHT = 16
"""What a producer's thread has registers for, where it copies a tile itself."""
_FIRST_ROW = Sym("fill#row")


class Slots:
    """One ring's memory. Each role steps through it with its own copy of the cursors."""

    def __init__(self, b: LaneBuilder, ring: Ring, allocator: Allocator) -> None:
        self._b, self._ring, self._allocator = b, ring, allocator
        sizes = [rounded_up(buffer.bytes, SWIZZLE_ALIGNMENT) for buffer in ring.buffers]
        self._slot_bytes = sum(sizes)
        start = allocator.place(ring, self._slot_bytes * ring.slots)
        self._starts = [start + sum(sizes[:i]) for i in range(len(sizes))]
        self._slot, self._phase, self._oldest = b.variables([integer(0, i32)] * 3)

    def _barrier(self, slot: Operand, empty: bool) -> Address:
        start = self._allocator.place(self, 2 * self._ring.slots * _BARRIER_BYTES, _BARRIER_BYTES)
        offset = start + empty * self._ring.slots * _BARRIER_BYTES
        return Address(Space.SHARED, self._b.times(slot, _BARRIER_BYTES), offset)

    def initialize(self, producers: int, consumer_warps: int) -> None:
        for slot in (integer(number, i32) for number in range(self._ring.slots)):
            self._b.add(
                nv.MbarrierInit(self._barrier(slot, False), 1 if self._ring.bulk else producers)
            )
            self._b.add(nv.MbarrierInit(self._barrier(slot, True), consumer_warps))

    def _tiles(self) -> list[Swizzled]:
        base = self._b.times(self._slot, self._slot_bytes)
        pairs = zip(self._ring.buffers, self._starts, strict=True)
        return [Swizzled.of(buffer, self._b.plus(base, start)) for buffer, start in pairs]

    def _advance(self, slot: Register, phase: Register | None = None) -> None:
        b = self._b
        wraps = b.compute(prim.EQ, slot, self._ring.slots - 1)
        if phase:
            b.assign([phase], [b.compute(prim.XOR, phase, b.cast(wraps, i32))])
        b.assign(
            [slot],
            [b.select(wraps, 0, b.plus(slot, 1)) if self._ring.slots > 1 else integer(0, i32)],
        )

    def fill(self, ctx: Context, op: Fill, engine: CopyEngine, is_leader: Operand) -> None:
        b, full = self._b, self._barrier(self._slot, False)
        pairs = list(zip(op.accesses, self._tiles(), strict=True))
        with b.when(is_leader if self._ring.bulk else TRUE):
            b.add(
                nv.MbarrierWait(
                    self._barrier(self._slot, True), b.compute(prim.XOR, self._phase, 1)
                )
            )
            if self._ring.bulk:
                b.add(nv.MbarrierArrive(full, sum(buffer.bytes for buffer in self._ring.buffers)))
                for access, shared in pairs:
                    _copy_in_bulk(ctx, engine, access, shared, full)
            else:
                for access, shared in pairs:
                    _copy_by_threads(ctx, access, shared)
                b.add(nv.FenceAsyncProxy())
                b.add(nv.MbarrierArrive(full))
        self._advance(self._slot, self._phase)

    def acquire(self, ctx: Context, op: Acquire) -> None:
        self._b.add(nv.MbarrierWait(self._barrier(self._slot, False), self._phase))
        for result, shared, clips in zip(op.results, self._tiles(), op.clips, strict=True):
            ctx[result] = shared
            if clips:
                _clip(ctx, shared, result.shape, clips)
        self._advance(self._slot, self._phase)

    def release(self, ctx: Context, was_fetched: bool) -> None:
        if was_fetched:
            self._b.add(lanes.WarpBarrier())
        is_leader = self._b.compute(prim.EQ, ctx.threads.lane, 0)
        self._b.add(nv.MbarrierArrive(self._barrier(self._oldest, True), when=is_leader))
        self._advance(self._oldest)


def _copy_in_bulk(
    ctx: Context, engine: CopyEngine, access: PaddedAccess, shared: Swizzled, full: Address
) -> None:
    b, box = ctx.b, engine.box(access, shared.contiguous, ctx.indices.bounds)
    assert box is not None
    rows = max(n for n in range(SWIZZLE_ROWS, MAX_BOX + 1, SWIZZLE_ROWS) if shared.rows % n == 0)
    tensor_map, corner = engine.tensor_map(access, box, shared, rows), coordinates(ctx, box)
    for panel, column in enumerate(range(0, shared.shape[shared.contiguous], shared.columns)):
        for row in range(0, shared.rows, rows):
            destination = Address(
                Space.SHARED, shared.base, panel * shared.panel_bytes + row * shared.width
            )
            at = b.plus(corner[0], column), b.plus(corner[1], row), *corner[2:]
            b.add(nv.TmaLoad(destination, tensor_map, at, full))


def _copy_by_threads(ctx: Context, access: PaddedAccess, shared: Swizzled) -> None:
    """A loop over bands of the tile, so that the producer needs few registers."""
    b, threads = ctx.b, ctx.threads
    along = contiguous_axis(access, ctx.facts)
    across = 1 - (shared.contiguous if along is None else along)
    size, length = shared.shape[across], shared.shape[1 - across]
    budget = _LOADS_IN_FLIGHT * threads.count * max(memory.vector_width(ctx, access) // 2, 1)
    height = max(
        n for n in range(1, size + 1) if size % n == 0 and (n == 1 or n * length <= budget)
    )
    shift = {Coord(across): Coord(across) + _FIRST_ROW}
    band = substitute(access, shift)
    band = replace(
        band, shape=tuple(as_expr(height if axis == across else length) for axis in range(2))
    )
    layout = access_layout(band, ctx.facts, threads.count, threads.warp_size)
    with b.counting(integer(0, i32), size, height) as first, ctx.scope():
        bounds = ctx.indices.bounds.within(_FIRST_ROW, 0, size - height, height)
        ctx.indices = ctx.indices.binding({_FIRST_ROW: first}, bounds)
        tile = memory.load(ctx, band, None, layout, read_only=True)
        origin = [first if axis == across else integer(0, i32) for axis in range(2)]
        shared.store(
            ctx.elements(layout, tile.shape), tile.registers, threads.is_first_copy(layout), origin
        )


def _clip(ctx: Context, shared: Swizzled, shape: Shape, clips: tuple[Condition, ...]) -> None:
    """The engine stops at the array's edge. What lies past a span's end is zeroed here."""
    b, bounds = ctx.b, ctx.indices.bounds
    whole = all_of(*filter(None, (everywhere(clip, shape, bounds) for clip in clips)))
    with b.when(ctx.indices.test(whole.negated())):
        with b.counting(ctx.threads.index, math.prod(shared.shape), ctx.threads.count) as number:
            position = b.divide(number, shared.shape[1])
            element = ctx.indices.binding(
                {Coord(0): position[0], Coord(1): position[1]}, bounds.over(shape)
            )
            is_past = element.test(all_of(*clips).negated())
            b.add(
                lanes.Store(
                    shared.address(b, position, (0, 0)), (Immediate(shared.dtype, 0),), is_past
                )
            )
        b.add(nv.FenceAsyncProxy())
        ctx.threads.barrier()
