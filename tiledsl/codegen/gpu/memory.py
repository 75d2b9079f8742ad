"""Loads and stores on global memory, by the threads that hold the elements."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.accesses import SECTOR_BYTES, contiguous_axis, vector_width
from tiledsl.codegen.gpu.builder import FALSE
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.lanes import Address, Immediate, Operand, Register, Space
from tiledsl.codegen.gpu.layouts import access_layout
from tiledsl.codegen.gpu.shared import predicate
from tiledsl.codegen.gpu.staged import PaddedAccess, sizes
from tiledsl.codegen.gpu.threads import Positions
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32, i64
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym
from tiledsl.ir.layout import Layout, Point
from tiledsl.ir.types import Array, Value

_WORTH_EXCHANGING = 1024
"""Fewer elements than this are cheaper to access badly than to pass through shared memory."""
_FEW_LOADS = 16
"""So many for each thread are soon served by the cache, however they are scattered."""


def stride_symbol(array: Array, axis: int) -> Sym:
    return Sym(f"{array.name}#stride{axis}")


class Run:
    """Walks an access in runs of neighbouring elements, each of which is one instruction."""

    def __init__(self, ctx: Context, access: ops.Access, layout: Layout) -> None:
        assert isinstance(access, PaddedAccess)
        self._ctx, self._access = ctx, access
        self._storage = ctx.facts.arrays[access.array.name]
        self._elements = ctx.elements(layout, sizes(access.shape))
        self._positions = Positions(ctx.indices, self._elements)
        self._loaded = {
            a: ctx.fitting(s, layout) for a, s in enumerate(access.index) if isinstance(s, Value)
        }
        self._mask = access.mask and ctx.fitting(access.mask, layout)
        self._strides = [
            ONE if axis == self._storage.unit_axis else stride_symbol(access.array, axis)
            for axis in range(access.array.rank)
        ]
        terms = zip(access.index, self._strides, strict=True)
        self._offset = sum((s * stride for s, stride in terms if isinstance(s, Expr)), ZERO)

    def runs(self, limit: int) -> Iterator[tuple[list[Point], Address, Operand]]:
        """Each run, its address, and whether it takes part."""
        axis = contiguous_axis(self._access, self._ctx.facts)
        width = self._elements.widest_run(
            axis,
            math.gcd(limit, vector_width(self._access, self._ctx.facts, self._ctx.indices.bounds)),
        )
        for run in self._elements.runs(axis, width):
            if (flag := self._takes_part(run[0])) != FALSE:
                yield run, self._address(run[0]), flag

    def _takes_part(self, point: Point) -> Operand:
        access, b = self._access, self._ctx.b
        flags = [self._positions.test(c, point) for c in (*access.when, *access.exists)]
        for axis in access.guarded:
            size = self._ctx.indices.value(access.array.shape[axis], i64)
            index = (
                self._loaded[axis].at(point)
                if axis in self._loaded
                else self._positions.value(_expr(access.index[axis]), point, i64)
            )
            flags += [b.compute(prim.LE, 0, index), b.compute(prim.LT, index, size)]
        flags += [self._mask.at(point)] if self._mask else []
        return b.every(self._elements.inside(point), *flags)

    def _address(self, point: Point) -> Address:
        b, array = self._ctx.b, self._access.array
        dtype = i32 if self._storage.compact else i64
        offset, number = self._positions.parts(self._offset, point, dtype)
        if abs(number) >> 20:
            offset, number = b.plus(offset, number), 0
        for axis, tile in self._loaded.items():
            stride = self._ctx.indices.value(self._strides[axis], dtype)
            offset = b.plus(offset, b.times(b.cast(tile.at(point), dtype), stride))
        start = b.plus(
            self._ctx.addresses[array.name], b.times(b.cast(offset, i64), array.dtype.itemsize)
        )
        return Address(Space.GLOBAL, start, number * array.dtype.itemsize)


def _expr(subscript: ops.Subscript) -> Expr:
    assert isinstance(subscript, Expr)
    return subscript


def _suitable(ctx: Context, access: ops.Access, layout: Layout, is_load: bool) -> Layout:
    """`layout`, unless each instruction would touch only small pieces of memory."""
    least = SECTOR_BYTES // 2 if is_load else SECTOR_BYTES
    assert isinstance(access, PaddedAccess)
    axis, shape = contiguous_axis(access, ctx.facts), sizes(access.shape)
    if axis is None or math.prod(shape) < _WORTH_EXCHANGING:
        return layout
    if is_load and len(layout.registers(shape)) <= _FEW_LOADS:
        return layout

    def piece(candidate: Layout) -> int:
        run = reach = candidate.run(axis, shape[axis])
        for digit in sorted(ctx.threads.split(candidate)[0], key=lambda digit: digit.stride):
            reach *= digit.size if (digit.axis, digit.stride) == (axis, reach) else 1
        return (
            reach
            // run
            * min(run, vector_width(access, ctx.facts, ctx.indices.bounds))
            * access.array.dtype.itemsize
        )

    own = access_layout(access, ctx.facts, ctx.threads.count, ctx.threads.warp_size)
    has_room = ctx.can_exchange(shape, access.array.dtype.itemsize, (layout, own))
    return own if has_room and piece(layout) < min(least, piece(own)) else layout


def load(
    ctx: Context, access: ops.Access, fill: Tile | None, layout: Layout, read_only: bool
) -> Tile:
    assert isinstance(access, PaddedAccess)
    shape, dtype = sizes(access.shape), access.array.dtype
    zero = Immediate(dtype, 0)
    values = {point: fill.at(point) if fill else zero for point in layout.registers(shape)}
    for run, address, flag in Run(ctx, access, layout).runs(ALIGNMENT):
        made = tuple(Register(dtype) for _ in run)
        ctx.b.add(lanes.Load(made, address, predicate(flag), read_only, access.streaming))
        for point, register in zip(run, made, strict=True):
            values[point] = ctx.b.select(flag, register, values[point]) if fill else register
    return Tile(layout, shape, values)


def lower_load(ctx: Context, op: ops.Load, read_only: bool, zero_fill: bool) -> None:
    wanted = ctx.layouts[op.result]
    layout = _suitable(ctx, op.access, wanted, is_load=True)
    tile = load(
        ctx, op.access, None if zero_fill else ctx.fitting(op.fill, layout), layout, read_only
    )
    ctx[op.result] = tile if layout == wanted else ctx.exchange(tile, wanted)


def store(ctx: Context, access: PaddedAccess, tile: Tile, layout: Layout | None = None) -> None:
    """`tile` is broadcast to `layout`, if that is not its own."""
    layout = layout or tile.layout
    first = ctx.threads.is_first_copy(layout)
    for run, address, flag in Run(ctx, access, layout).runs(ALIGNMENT):
        when = predicate(ctx.b.every(first, flag))
        ctx.b.add(lanes.Store(address, tuple(map(tile.at, run)), when, access.streaming))


def lower_store(ctx: Context, op: ops.Store) -> None:
    assert isinstance(op.access, PaddedAccess)
    layout = _suitable(ctx, op.access, ctx.layouts[op], is_load=False)
    store(ctx, op.access, ctx.fitting(op.value, layout), layout)
