"""The ways in which the producer brings one tile into a ring's slot."""

from __future__ import annotations

import math
from dataclasses import replace

from tiledsl.codegen.gpu import memory
from tiledsl.codegen.gpu.accesses import contiguous_axis, vector_width
from tiledsl.codegen.gpu.builder import FALSE, integer
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.lanes import Address, Space
from tiledsl.codegen.gpu.layouts import access_layout
from tiledsl.codegen.gpu.shared import SWIZZLE_ROWS, VECTOR_BYTES, Swizzled, rounded_up
from tiledsl.codegen.gpu.staged import PaddedAccess
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia.tma import MAX_BOX, CopyEngine, coordinates
from tiledsl.ir.conditions import Compare
from tiledsl.ir.dtypes import i32
from tiledsl.ir.expr import Coord, Sym, as_expr
from tiledsl.ir.traversal import substitute

_REGISTERS_IN_FLIGHT = 32
"""What a producer's thread has to spare, where it copies a tile itself."""
_FIRST_ROW = Sym("fill#row")


def rows_in_use(ctx: Context, access: PaddedAccess, shared: Swizzled) -> int:
    """A matrix unit may have padded a thin tile far beyond what can ever exist of it."""
    row, rows = Coord(1 - shared.contiguous), shared.rows
    for condition in access.exists:
        slack = condition.slack if isinstance(condition, Compare) else None
        if slack is not None and not (slack + row).axes:
            rows = min(rows, rounded_up(ctx.indices.bounds.capacity(slack + row + 1), SWIZZLE_ROWS))
    return rows


def copy_in_bulk(
    ctx: Context, engine: CopyEngine, access: PaddedAccess, shared: Swizzled, full: Address
) -> None:
    b, box = ctx.b, engine.box(access, shared.contiguous, ctx.indices.bounds)
    assert box is not None
    used, corner = rows_in_use(ctx, access, shared), coordinates(ctx, box)
    step = math.gcd(used, SWIZZLE_ROWS)
    rows = max(n for n in range(step, MAX_BOX + 1, step) if used % n == 0)
    tensor_map = engine.tensor_map(access, box, shared, rows)
    for panel, column in enumerate(range(0, shared.shape[shared.contiguous], shared.columns)):
        for row in range(0, used, rows):
            destination = Address(
                Space.SHARED, shared.base, panel * shared.panel_bytes + row * shared.width
            )
            at = b.plus(corner[0], column), b.plus(corner[1], row), *corner[2:]
            b.add(nv.TmaLoad(destination, tensor_map, at, full))


def copy_asynchronously(ctx: Context, access: PaddedAccess, shared: Swizzled) -> None:
    """No data passes through registers, so a whole tile can be in flight, wherever its rows lie."""
    b, layout = ctx.b, ctx.layouts[access]
    elements, first = ctx.elements(layout, shared.shape), ctx.threads.is_first_copy(layout)
    runs = {
        run[0]: (source, flag)
        for run, source, flag in memory.Run(ctx, access, layout).runs(VECTOR_BYTES)
    }
    anywhere = Address(Space.GLOBAL, ctx.addresses[access.array.name]), FALSE
    width = elements.widest_run(
        shared.contiguous, vector_width(access, ctx.facts, ctx.indices.bounds)
    )
    size = width * shared.dtype.itemsize
    for point, *_ in elements.runs(shared.contiguous, width):
        source, flag = runs.get(point, anywhere)
        with b.when(b.every(first, elements.inside(point))):
            valid = b.select(flag, size, integer(0, i32))
            b.add(nv.CopyAsync(shared.address(b, elements.position, point), source, size, valid))


def copy_by_loads(ctx: Context, access: PaddedAccess, shared: Swizzled) -> None:
    """A loop over bands of the tile, so that the producer needs few registers."""
    b, threads = ctx.b, ctx.threads
    along = contiguous_axis(access, ctx.facts)
    across = 1 - (shared.contiguous if along is None else along)
    size, length = shared.shape[across], shared.shape[1 - across]
    packed = min(vector_width(access, ctx.facts, ctx.indices.bounds), 4 // shared.dtype.itemsize)
    budget = _REGISTERS_IN_FLIGHT * threads.count * max(packed, 1)
    height = max(
        n for n in range(1, size + 1) if size % n == 0 and (n == 1 or n * length <= budget)
    )
    band = substitute(access, {Coord(across): Coord(across) + _FIRST_ROW})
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
