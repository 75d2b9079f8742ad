"""The loops that write a tile to a buffer or to an array."""

from __future__ import annotations

from collections.abc import Callable

from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Point, Strip, moved
from tiledsl.codegen.cpu.tiles import MOST_REGISTERS, Tiles
from tiledsl.codegen.cpu.workspace import last_axis
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops
from tiledsl.ir.conditions import all_of, at_most
from tiledsl.ir.expr import Expr, cdiv, minimum
from tiledsl.ir.traversal import operands
from tiledsl.ir.types import Shape, Value

Reader = Callable[[Point, Strip], ll.Value]
Writer = Callable[[Point, Strip, ll.Value], None]


def fill(tiles: Tiles, buffer: Memory, value: Value) -> None:
    """Writes `value` to a buffer of its shape, cast to the buffer's dtype."""

    def read(point: Point, strip: Strip) -> ll.Value:
        return tiles.arithmetic.cast(tiles.element(value, point, strip), value.dtype, buffer.dtype)

    def write(point: Point, strip: Strip, elements: ll.Value) -> None:
        tiles.write(buffer, point, strip, elements)

    axes = tiles.best_axis(value), buffer.axis
    copy(tiles, value.shape, read, write, axes, tiles.registers([value]))


def clear(tiles: Tiles, buffer: Memory, shape: Shape) -> None:
    for strip, point in tiles.nests.sweep(shape, buffer.axis, MOST_REGISTERS):
        tiles.write(buffer, point, strip, ll.zero(ll.held_as(buffer.dtype)))


def store(tiles: Tiles, op: ops.Store) -> None:
    access = op.access

    def write(point: Point, strip: Strip, elements: ll.Value) -> None:
        tiles.arrays.store(tiles.locate(access, point, strip), elements)

    def read(point: Point, strip: Strip) -> ll.Value:
        return tiles.element(op.value, point, strip)

    whole = op.value.shape == access.shape
    axes = tiles.best_axis(op.value) if whole else None, tiles.arrays.adjacent_axis(access)
    copy(tiles, access.shape, read, write, axes, tiles.registers(operands(op), op))


def copy(
    tiles: Tiles,
    shape: Shape,
    read: Reader,
    write: Writer,
    axes: tuple[int | None, int | None],
    registers: int,
) -> None:
    """`axes` are those along which the source and the destination are best taken, if any."""
    source, destination = axes
    if source is not None and destination is not None and source != destination:
        _transpose(tiles, shape, read, write, source, destination)
        return
    axis = next((axis for axis in axes if axis is not None), last_axis(shape))
    for strip, point in tiles.nests.sweep(shape, axis, registers, prefetches=True):
        write(point, strip, read(point, strip))


def _transpose(
    tiles: Tiles, shape: Shape, read: Reader, write: Writer, along: int, across: int
) -> None:
    """Reads squares of elements with vectors `along` one axis, and writes them `across`."""
    f, nests, lanes = tiles.f, tiles.nests, tiles.nests.lanes

    def take(corner: Point, row: Expr | int, mask: ll.Value | None) -> ll.Value:
        strip = Strip(lanes, corner[along], mask, prefetches=True)
        point = moved(moved(corner, along, strip.position), across, corner[across] + row)
        return f.splat(read(point, strip), lanes)

    def put(corner: Point, column: Expr | int, mask: ll.Value | None, vector: ll.Value) -> None:
        strip = Strip(lanes, corner[across], mask, prefetches=True)
        point = moved(moved(corner, across, strip.position), along, corner[along] + column)
        write(point, strip, vector)

    def whole(corner: Point) -> None:
        columns = nests.transposed([take(corner, row, None) for row in range(lanes)])
        for column, vector in enumerate(columns):
            put(corner, column, None, vector)

    def partial(corner: Point) -> None:
        rows, columns = (minimum(shape[axis] - corner[axis], lanes) for axis in (across, along))
        # Through the stack, so that these loops can stay rolled.
        square = f.alloca(ll.Array(ll.I64, lanes * lanes), 64)

        def slot(number: Expr | int) -> ll.Value:
            return f.offset(square, tiles.symbols.emit(number * lanes), ll.I64)

        with nests.counting(rows) as row:
            vector = take(corner, row, nests.first(columns))
            f.store(vector, slot(row), 8)
        vectors = [f.freeze(f.load(vector.type, slot(row), 8)) for row in range(lanes)]
        for place, transposed in enumerate(nests.transposed(vectors)):
            f.store(transposed, slot(place), 8)
        with nests.counting(columns) as column:
            put(corner, column, nests.first(rows), f.load(vector.type, slot(column), 8))

    with (
        nests.points(shape, but=[along, across]) as point,
        nests.counting(cdiv(shape[across], lanes)) as outer,
        nests.counting(cdiv(shape[along], lanes)) as inner,
    ):
        corner = moved(moved(point, across, outer * lanes), along, inner * lanes)
        inside = all_of(*(at_most(corner[axis] + lanes, shape[axis]) for axis in (along, across)))
        f.choose(tiles.symbols.holds(inside), lambda: whole(corner), lambda: partial(corner))
