"""The bulk copy engine: which tiles it can move, and the stores that go through it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tiledsl.capability import ASYNC_COPY, TMA, Target
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.accesses import beyond_edges
from tiledsl.codegen.gpu.builder import TRUE, integer
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.facts import SMALL, Facts
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.codegen.gpu.masks import everywhere
from tiledsl.codegen.gpu.memory import store
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import PaddedAccess, sizes
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.conditions import all_of, at_most
from tiledsl.ir.dtypes import DType, i32
from tiledsl.ir.expr import ONE, Coord, Expr, Sym, as_expr, maximum, minimum
from tiledsl.ir.layout import Digit, Layout, Point

_MAX_RANK = 5
MAX_BOX = 256
WARP_ROWS = 16
"""The rows of an accumulator that one warp holds together."""
STORE_BYTES = WARP_ROWS * 128
"""What a warp hands to the engine at a time."""
_ACCUMULATOR_LANES = [Digit(4, 1, 2), Digit(8, 0, 1)]
_FIRST_ROW = Sym("store#row")


@dataclass(frozen=True)
class Box:
    """A tile that is a plain rectangle of its array."""

    axes: tuple[int, ...]
    """The array's axes: the one along the tile's rows, the one across them, then the rest."""
    corner: tuple[Expr, ...]


@dataclass
class CopyEngine:
    facts: Facts
    target: Target
    maps: list[TensorMap] = field(default_factory=list)

    @property
    def has_rings(self) -> bool:
        return self.target.has(ASYNC_COPY)

    @property
    def has_producer(self) -> bool:
        return self.target.has(TMA)

    def fence(self) -> nv.FenceAsyncProxy | None:
        """TMA and `wgmma` go through the async proxy, so ordinary stores need this first."""
        return nv.FenceAsyncProxy() if self.target.has(TMA) else None

    def reads_transposed(self, dtype: DType) -> bool:
        return dtype.bits == 16

    def is_box(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> bool:
        return self.box(access, contiguous, bounds) is not None

    def box(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> Box | None:
        found = self.box_or_refusal(access, contiguous, bounds)
        return found if isinstance(found, Box) else None

    def box_or_refusal(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> Box | str:
        array, storage = access.array, self.facts.arrays[access.array.name]
        index = [subscript for subscript in access.index if isinstance(subscript, Expr)]
        if not self.target.has(TMA):
            return f"{self.target} has none"
        if not storage.aligned:
            return f"the rows of {array.name} do not all start at multiples of {ALIGNMENT} bytes"
        if not storage.forward:
            return f"{array.name} is empty, or has a stride that is not positive"
        if not self.facts.small:
            return "a dim is 2**30 or more"
        if access.mask or len(index) != array.rank:
            return "it has a mask, or indices that are data"
        if array.rank > _MAX_RANK or len(access.shape) != 2:
            return f"the tile does not have 2 axes, or the array has more than {_MAX_RANK}"
        corner, axes = list(index), []
        for coord in (Coord(contiguous), Coord(1 - contiguous)):
            moving = [axis for axis, subscript in enumerate(index) if coord in subscript.variables]
            parts = index[moving[0]].split(coord) if len(moving) == 1 else None
            if parts is None or parts[0] != ONE or parts[1].axes:
                return "the tile is not a plain rectangle of its array"
            axes.append(moving[0])
            corner[moving[0]] = parts[1]
        if axes[0] != storage.unit_axis:
            return f"the tile has to be transposed, since another axis of {array.name} has stride 1"
        if bounds.divisor(corner[axes[0]]) * array.dtype.itemsize % ALIGNMENT:
            return f"the tile may not start at a multiple of {ALIGNMENT} bytes"
        axes += [axis for axis in reversed(range(array.rank)) if axis not in axes]
        return Box(tuple(axes), tuple(corner[axis] for axis in axes))

    def tensor_map(self, access: PaddedAccess, box: Box, shared: Swizzled, rows: int) -> int:
        extents = (shared.columns, rows, *[1] * (len(box.axes) - 2))
        wanted = TensorMap(access.array.name, box.axes, extents, shared.width)
        if wanted not in self.maps:
            self.maps.append(wanted)
        return self.maps.index(wanted)


def coordinates(ctx: Context, box: Box) -> list[Operand]:
    """The corner in 32 bits. One that is far outside its array stays outside."""
    far, values = SMALL + SMALL // 2, []
    for expr in box.corner:
        fits = (
            ctx.indices.bounds.exact(expr)
            and max(ctx.indices.bounds.upper(expr), ctx.indices.bounds.upper(-expr)) <= far
        )
        values.append(ctx.indices.value(expr if fits else maximum(minimum(expr, far), -far), i32))
    return values


def bulk_store(ctx: Context, engine: CopyEngine, op: ops.Store, buffers: int) -> bool:
    """Stores an accumulator, if it can. Each warp has its own buffers, and waits for no other."""
    access, layout, bounds = op.access, ctx.layouts[op], ctx.indices.bounds
    assert isinstance(access, PaddedAccess)
    box, itemsize = engine.box_or_refusal(access, 1, bounds), access.array.dtype.itemsize
    of_lane, of_warp = ctx.threads.split(layout)

    def refuse(reason: str) -> bool:
        ctx.journal.current.refusal = reason
        return False

    if of_lane != _ACCUMULATOR_LANES:
        return False
    if isinstance(box, str):
        return refuse(box)
    if itemsize not in (2, 4):
        return refuse("its elements do not have 2 or 4 bytes")
    if not buffers:
        return refuse("no shared memory is set aside for it")
    rows, columns = sizes(access.shape)
    whole = all(d.axis is None or d.stride % (WARP_ROWS, 64)[d.axis] == 0 for d in of_warp)
    whole = whole and all(
        size % (d.size * d.stride) == 0
        for d in of_warp
        for a, size in enumerate((rows, columns))
        if a == d.axis
    )
    # The engine writes whole units of 16 bytes, even at the end of a row.
    ends_evenly = bounds.divisor(access.array.shape[box.axes[0]]) * itemsize % ALIGNMENT == 0
    # It clips at the far edges of the array, but faults on a corner before the near ones.
    starts = [at_most(0, corner) for corner in box.corner if bounds.lower(corner) < 0]
    # A tile may end within the array, so each warp sees whether its own rows all exist.
    tops = [top for top in layout.offsets(0, rows) if top % WARP_ROWS == 0]
    height = tops[-1] + WARP_ROWS
    own_rows = bounds.within(_FIRST_ROW, 0, max(rows - height, 0), WARP_ROWS)
    tests = [
        everywhere(
            c.substitute({Coord(0): Coord(0) + _FIRST_ROW}),
            (as_expr(height), access.shape[1]),
            own_rows,
        )
        for c in beyond_edges(access, (*access.when, *access.exists), bounds)
    ]
    if not ends_evenly:
        return refuse(
            f"the rows of {access.array.name} are not multiples of {ALIGNMENT} bytes long"
        )
    if not (whole and all(tests)) or rows % WARP_ROWS or columns % 16:
        return refuse("the tile does not fall into whole pieces for each warp")

    b, tile = ctx.b, ctx.tile(op.value, layout) if op.value.shape == access.shape else None
    if tile is None:
        return False
    first_row, _ = ctx.threads.position(layout, 2, of_lanes=False)
    indices = ctx.indices.binding({_FIRST_ROW: first_row}, own_rows)
    interior = indices.test(all_of(*filter(None, tests), *starts))
    with b.when(interior), ctx.scope():
        _through_buffers(ctx, engine, access, box, tile, buffers)
    if interior != TRUE:
        with b.when(b.compute(prim.NOT, interior)), ctx.scope():
            store(ctx, access, tile)
    return True


def _through_buffers(
    ctx: Context, engine: CopyEngine, access: PaddedAccess, box: Box, tile: Tile, buffers: int
) -> None:
    b, threads, layout, dtype = ctx.b, ctx.threads, tile.layout, access.array.dtype
    start = ctx.memory.place(
        engine.__class__, threads.count // threads.warp_size * buffers * STORE_BYTES
    )
    base = b.plus(b.times(threads.warp, buffers * STORE_BYTES), start)
    held_columns = min(
        [tile.shape[1], *(d.stride for d in threads.split(layout)[1] if d.axis == 1)]
    )
    columns = Swizzled(base, dtype, (WARP_ROWS, held_columns), 1).columns
    first = Swizzled(base, dtype, (WARP_ROWS, columns), 1)
    tensor_map, corner = engine.tensor_map(access, box, first, WARP_ROWS), coordinates(ctx, box)
    row, column = threads.position(layout, 2, of_lanes=False)
    is_leader = b.every(b.compute(prim.EQ, threads.lane, 0), threads.is_first_copy(layout))

    pieces = [p for p in tile.registers if p[0] % WARP_ROWS == 0 and p[1] % columns == 0]
    for number, (top, left) in enumerate(pieces):
        shared = replace(first, base=b.plus(base, number % buffers * STORE_BYTES))
        if number == 0 or number >= buffers:
            b.add(nv.TmaStoreWait(buffers - 1 if number else 0))
            b.add(lanes.WarpBarrier())
        piece: dict[Point, Operand] = {
            (y, x): tile.registers[top + y, left + x]
            for y, x in Layout(tuple(_ACCUMULATOR_LANES)).registers(shared.shape)
        }
        write_fragments(ctx, shared, piece, [integer(0, i32)] * 2)
        b.add(nv.FenceAsyncProxy())
        b.add(lanes.WarpBarrier())
        with b.when(is_leader):
            at = b.plus(corner[0], b.plus(column, left)), b.plus(corner[1], b.plus(row, top))
            b.add(
                nv.TmaStore(
                    lanes.Address(lanes.Space.SHARED, shared.base), tensor_map, (*at, *corner[2:])
                )
            )
            b.add(nv.TmaStoreCommit())


def write_fragments(
    ctx: Context, shared: Swizzled, registers: dict[Point, Operand], origin: list[Operand]
) -> None:
    """Writes a warp's part of an accumulator, which starts at `origin`, in blocks of 16 by 16."""
    b, lane = ctx.b, ctx.threads.lane
    if shared.dtype.bits != 16:
        row, pair = b.divide(lane, 4)
        position = b.plus(origin[0], row), b.plus(origin[1], b.times(pair, 2))
        for y, x in (point for point in registers if point[1] % 2 == 0):
            b.add(
                lanes.Store(
                    shared.address(b, position, (y, x)), (registers[y, x], registers[y, x + 1])
                )
            )
        return
    # Each lane gives the address of one row of one of the four 8 by 8 matrices.
    half, row = b.divide(lane, WARP_ROWS)
    position = b.plus(origin[0], row), b.plus(origin[1], b.times(half, 8))
    for top, left in (point for point in registers if point[0] % 16 == 0 and point[1] % 16 == 0):
        corners = ((top + y, left + x) for x in (0, 8) for y in (0, 8))
        pairs = tuple(b.pack([registers[y, x], registers[y, x + 1]]) for y, x in corners)
        b.add(nv.StoreMatrix(shared.address(b, position, (top, left)), pairs))
