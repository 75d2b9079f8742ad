"""Products over packed panels.

`b` is copied into panels, each as wide as an engine's registers, that stay in the core's own cache
while every band of rows of `a` passes over them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tiledsl.codegen.cpu.copies import copy
from tiledsl.codegen.cpu.engines import Band, Engine, Geometry
from tiledsl.codegen.cpu.lookahead import Cursor, Rows
from tiledsl.codegen.cpu.matrices import Matrix, zero_tail
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Point, Strip
from tiledsl.codegen.cpu.symbols import LANE
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.workspace import capacity
from tiledsl.codegen.llvm import types as ll
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import equal
from tiledsl.ir.dtypes import u32
from tiledsl.ir.expr import ONE, ZERO, Expr, as_expr, cdiv, minimum

_UNHURRIED_ROWS, _FASTEST_PACE = 96, 4


@frozen()
class Reuse:
    """Lets a thread keep what it packed for its next programs."""

    key: tuple[Expr, ...]
    """All that the elements of `b` depend on during one launch."""
    slots: Expr
    slot: Expr
    """Which of the `slots` this iteration's panels go to."""
    fresh: ll.Value
    """Whether the thread has just come to this launch."""
    source: Rows | None
    """What the next panels will be packed from."""
    destination: Rows | None
    """Where the program will store a tile of the product's shape."""


def packed_product(
    engine: Engine, a: Matrix, b: Matrix, c: Memory, accumulate: ll.Value, reuse: Reuse | None
) -> None:
    tiles, (height, depth), width = a.tiles, a.shape, b.shape[1]
    geometry, ahead = engine.geometry, Cursor(tiles.f)
    # Fewer rows leave less time for each panel.
    pace = minimum(cdiv(_UNHURRIED_ROWS, height), _FASTEST_PACE)
    with _panels(geometry, b, reuse, ahead, pace) as panels:
        if geometry.depth_multiple == 1 and (rows := a.as_rows()):
            engine.multiply(Band(rows, panels, c, height, depth, width, accumulate, ahead))
            return
        padded = cdiv(capacity(depth), geometry.depth_multiple) * geometry.depth_multiple
        staged = tiles.workspace.matrix(a.dtype, geometry.band, padded)
        with tiles.nests.counting(height, step=geometry.band) as first:
            count = tiles.symbols.computed(minimum(height - first, geometry.band))
            a.copy_rows(staged, first, count)
            _pad_rows(tiles, staged, count, depth, geometry.depth_multiple)
            band = replace(c, base=tiles.accesses.address(c, c.offset((first, ZERO))))
            engine.multiply(Band(staged, panels, band, count, depth, width, accumulate, ahead))
        tiles.workspace.release(staged.base)


def _pad_rows(tiles: Tiles, rows: Memory, count: Expr, depth: Expr, multiple: int) -> None:
    """Fills each row with zeros, from its last vector to a multiple of `multiple`."""
    lanes = tiles.nests.lanes
    if multiple > lanes:
        start, stop = cdiv(depth, lanes) * lanes, cdiv(depth, multiple) * multiple
        with tiles.nests.counting(stop, start, lanes) as k, tiles.nests.counting(count) as row:
            tiles.write(rows, (row, k + LANE), Strip(lanes), ll.zero(ll.held_as(rows.dtype)))


@contextmanager
def _panels(
    geometry: Geometry, b: Matrix, reuse: Reuse | None, ahead: Cursor, pace: Expr
) -> Iterator[Memory]:
    tiles, (depth, width) = b.tiles, b.shape
    workspace, dtype = tiles.workspace, b.dtype if geometry.group == 1 else u32
    # The spare word keeps the same row of all panels from falling into one set of the cache.
    stride = (_words(geometry, capacity(depth)) + 1) * geometry.width
    size = cdiv(capacity(width), geometry.width) * stride
    strides = workspace.fixed(stride), as_expr(geometry.width), ONE
    if reuse is None:
        panels = Memory(workspace.take(size * dtype.itemsize), dtype, strides, size)
        _pack(geometry, b, panels)
        ahead.aim(tiles, Rows(panels.base, ZERO, count=ZERO))
        yield panels
        workspace.release(panels.base)
        return
    slots = Memory(workspace.reserve(reuse.slots * size * dtype.itemsize), dtype, strides, size)
    panels = replace(slots, base=tiles.accesses.address(slots, reuse.slot * size))
    following = Rows(tiles.accesses.address(panels, size), size * dtype.itemsize)
    ahead.aim(tiles, replace(following, count=reuse.slots - 1 - reuse.slot))
    if reuse.destination:
        with tiles.f.when(tiles.symbols.holds(equal(reuse.slot, reuse.slots - 1))):
            ahead.aim(tiles, reuse.destination)
    with _unless_packed(tiles, reuse):
        _pack(geometry, b, panels)
        if reuse.source:
            ahead.aim(tiles, reuse.source, pace)
    yield panels


def _words(geometry: Geometry, depth: Expr) -> Expr:
    return cdiv(depth, geometry.depth_multiple) * (geometry.depth_multiple // geometry.group)


@contextmanager
def _unless_packed(tiles: Tiles, reuse: Reuse) -> Iterator[None]:
    """Each slot has a tag: a 1 to say that it is in use, then the key of what it holds."""
    f, emit, key = tiles.f, tiles.symbols.emit, (ONE, *reuse.key)
    size = reuse.slots * 8 * len(key)
    tags = tiles.workspace.reserve(size)
    with f.inside(f.entry):
        cleared = f.select(reuse.fresh, emit(size), 0)
        arguments = tags, ll.constant(ll.I8, 0), cleared, ll.constant(ll.I1, False)
        f.intrinsic("memset", ll.VOID, *arguments, overloads=[ll.PTR, ll.I64])
    words = [
        (f.offset(tags, emit(reuse.slot * len(key) + place), ll.I64), emit(part))
        for place, part in enumerate(key)
    ]
    differences = (f.compare("ne", f.load(ll.I64, place), part) for place, part in words)
    with f.when(functools.reduce(functools.partial(f.binary, "or"), differences)):
        yield
        for place, part in words:
            f.store(part, place)


def _pack(geometry: Geometry, b: Matrix, panels: Memory) -> None:
    tiles, (depth, width) = b.tiles, b.shape

    def write(point: Point, strip: Strip, words: ll.Value) -> None:
        place = strip.start // geometry.width, point[0], strip.start % geometry.width + LANE
        tiles.write(panels, place, strip, zero_tail(tiles, strip, words))

    read = b.read if geometry.group == 1 else functools.partial(_read_words, b, geometry.group)
    registers = min(geometry.width // tiles.nests.lanes, tiles.registers([b.value]))
    copy(tiles, (_words(geometry, depth), width), read, write, (b.axis, 1), registers)


def _read_words(b: Matrix, group: int, point: Point, strip: Strip) -> ll.Value:
    """Each word holds `group` elements of a column. Those past the last row are zero."""
    tiles, f, (word, column), depth = b.tiles, b.tiles.f, point, b.shape[0]
    words = ll.Vector(ll.I32, strip.lanes)
    if LANE in word.symbols:
        start, lanes = strip.start * group, strip.lanes * group
        wide = Strip(lanes, start, tiles.nests.first(depth - start, lanes), prefetches=True)
        return f.cast("bitcast", b.read((wide.position, column), wide), words)
    packed = ll.zero(words)
    for place in range(group):
        row = word * group + place
        elements = f.splat(b.read((minimum(row, depth - 1), column), strip), strip.lanes)
        inside = f.compare("slt", tiles.symbols.emit(row), tiles.symbols.emit(depth))
        part = f.resize(f.select(inside, elements, 0), ll.I32)
        packed = f.binary("or", packed, f.binary("shl", part, place * 32 // group))
    return packed
