"""The loops that write a tile to a buffer or to an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
_Readers = Callable[[Point, Strip], list[ll.Value]]
_Writers = Callable[[Point, Strip, Sequence[ll.Value]], None]
_Axes = tuple[int | None, int | None]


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


def store(tiles: Tiles, stores: Sequence[ops.Store]) -> None:
    """They have one shape, and the same axis of it is adjacent in each array."""
    access = stores[0].access

    def read(point: Point, strip: Strip) -> list[ll.Value]:
        return [tiles.element(op.value, point, strip) for op in stores]

    def write(point: Point, strip: Strip, values: Sequence[ll.Value]) -> None:
        places = [tiles.locate(op.access, point, strip) for op in stores]
        for place, elements in zip(places, values, strict=True):
            tiles.arrays.store(place, elements)

    whole = (op.value for op in stores if op.value.shape == access.shape)
    axes = tiles.best_axis(*whole), tiles.arrays.adjacent_axis(access)
    used = (value for op in stores for value in operands(op))
    _copy_all(tiles, access.shape, read, write, axes, tiles.registers(used, stores))


def copy(
    tiles: Tiles, shape: Shape, read: Reader, write: Writer, axes: _Axes, registers: int
) -> None:
    """`axes` are those along which the source and the destination are best taken, if any."""

    def write_one(point: Point, strip: Strip, values: Sequence[ll.Value]) -> None:
        write(point, strip, values[0])

    _copy_all(tiles, shape, lambda *place: [read(*place)], write_one, axes, registers)


def _copy_all(
    tiles: Tiles, shape: Shape, read: _Readers, write: _Writers, axes: _Axes, registers: int
) -> None:
    source, destination = axes
    if source is not None and destination is not None and source != destination:
        _transpose(tiles, shape, read, write, source, destination)
        return
    axis = next((axis for axis in axes if axis is not None), last_axis(shape))
    for strip, point in tiles.nests.sweep(shape, axis, registers, prefetches=True):
        write(point, strip, read(point, strip))


def _transpose(
    tiles: Tiles, shape: Shape, read: _Readers, write: _Writers, along: int, across: int
) -> None:
    """Reads squares of elements with vectors `along` one axis, and writes them `across`."""
    f, nests, lanes = tiles.f, tiles.nests, tiles.nests.lanes

    def take(corner: Point, row: Expr | int, mask: ll.Value | None) -> list[ll.Value]:
        strip = Strip(lanes, corner[along], mask, prefetches=True)
        point = moved(moved(corner, along, strip.position), across, corner[across] + row)
        return [f.splat(value, lanes) for value in read(point, strip)]

    def put(
        corner: Point, column: Expr | int, mask: ll.Value | None, vectors: Sequence[ll.Value]
    ) -> None:
        strip = Strip(lanes, corner[across], mask, prefetches=True)
        point = moved(moved(corner, across, strip.position), along, corner[along] + column)
        write(point, strip, vectors)

    def whole(corner: Point) -> None:
        squares = zip(*(take(corner, row, None) for row in range(lanes)), strict=True)
        for column, vectors in enumerate(zip(*map(nests.transposed, squares), strict=True)):
            put(corner, column, None, vectors)

    def slot(square: ll.Value, number: Expr | int) -> ll.Value:
        return f.offset(square, tiles.symbols.emit(number * lanes), ll.I64)

    def partial(corner: Point) -> None:
        rows, columns = (minimum(shape[axis] - corner[axis], lanes) for axis in (across, along))
        # Through the stack, so that these loops can stay rolled.
        squares = {}
        with nests.counting(rows) as row:
            for vector in take(corner, row, nests.first(columns)):
                squares[square := f.alloca(ll.Array(ll.I64, lanes * lanes), 64)] = vector.type
                f.store(vector, slot(square, row), 8)
        for square, type_ in squares.items():
            vectors = [f.freeze(f.load(type_, slot(square, row), 8)) for row in range(lanes)]
            for place, transposed in enumerate(nests.transposed(vectors)):
                f.store(transposed, slot(square, place), 8)
        with nests.counting(columns) as column:
            vectors = [f.load(type_, slot(square, column), 8) for square, type_ in squares.items()]
            put(corner, column, nests.first(rows), vectors)

    with (
        nests.points(shape, but=[along, across]) as point,
        nests.counting(cdiv(shape[across], lanes)) as outer,
        nests.counting(cdiv(shape[along], lanes)) as inner,
    ):
        corner = moved(moved(point, across, outer * lanes), along, inner * lanes)
        inside = all_of(*(at_most(corner[axis] + lanes, shape[axis]) for axis in (along, across)))
        f.choose(tiles.symbols.holds(inside), lambda: whole(corner), lambda: partial(corner))
