"""Loads and stores of a vector of an array's elements, under their guards and masks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tiledsl.codegen.cpu.chip import CACHE_LINE
from tiledsl.codegen.cpu.divisions import within_one_row
from tiledsl.codegen.cpu.memory import Accesses, Memory, prefetch
from tiledsl.codegen.cpu.nests import Point, Strip
from tiledsl.codegen.cpu.symbols import LANE, Symbols
from tiledsl.codegen.cpu.vectors import alike, in_both
from tiledsl.codegen.cpu.workspace import Workspace, capacity
from tiledsl.codegen.llvm import types as ll
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, all_of, at_most, less
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, cdiv, coords, minimum
from tiledsl.ir.types import Value

_AHEAD = 16 << 10
"""How many bytes of a tile ahead to prefetch."""


@frozen()
class Place:
    """An access, at the lanes of one strip."""

    access: ops.Access
    index: Point
    strip: Strip
    chosen: ll.Value | None
    """The lanes that its mask and conditions let through, unless it has none."""


class Arrays:
    def __init__(
        self,
        memories: Mapping[str, Memory],
        accesses: Accesses,
        workspace: Workspace,
        symbols: Symbols,
    ) -> None:
        self._memories = memories
        self._accesses = accesses
        self._workspace = workspace
        self._symbols = symbols
        self._f = symbols.f

    def load(self, place: Place, fill: ll.Value) -> ll.Value:
        f, array, strip = self._f, self._memory(place.access), place.strip

        def read(index: Point, part: ll.Value | None) -> list[ll.Value]:
            mask = in_both(self._f, part, strip.mask)
            loaded = self._accesses.read(array, index, strip.lanes, mask)
            loaded = f.select(*alike(f, part, loaded, fill)) if part else loaded
            return [f.splat(loaded, strip.lanes) if strip.lanes > 1 else loaded]

        return self._perform(place, read)[0]

    def store(self, place: Place, value: ll.Value) -> None:
        array, strip = self._memory(place.access), place.strip

        def write(index: Point, part: ll.Value | None) -> list[ll.Value]:
            mask = in_both(self._f, part, strip.mask)
            self._accesses.write(array, index, value, strip.lanes, mask)
            return []

        self._perform(place, write)

    def address(self, access: ops.Access, index: Point) -> ll.Value:
        return self.at_offset(access, self._memory(access).offset(index))

    def taking_part(self, place: Place) -> ll.Value | None:
        """The lanes that are chosen and inside the array, unless all are known to be."""
        f, emit, part = self._f, self._symbols.emit, place.chosen
        for axis in place.access.guarded:
            position = emit(place.index[axis], place.strip.lanes)
            inside = f.compare("ult", *alike(f, position, emit(place.access.array.shape[axis])))
            part = in_both(self._f, part, inside)
        return part

    def strides(self, access: ops.Access) -> list[Expr | None]:
        """How far a step along each axis of the tile moves in the array, where that is even."""
        gathered = [s.shape for s in access.index if isinstance(s, Value) and s.shape]
        offset = self._memory(access).offset(_affine_part(access.index))

        def stride(axis: int) -> Expr | None:
            if access.shape[axis] == ONE:
                return ZERO
            line = offset.split(Coord(axis))
            if not line or line[0].axes or any(shape[axis] != ONE for shape in gathered):
                return None
            return line[0]

        return [stride(axis) for axis in range(len(access.shape))]

    def adjacent_axis(self, access: ops.Access) -> int | None:
        strides = self.strides(access)
        return strides.index(ONE) if ONE in strides else None

    def as_memory(self, access: ops.Access) -> Memory | None:
        """The elements of an access where they lie, if all take part and they are evenly spaced."""
        strides, first = self.strides(access), self.first_offset(access)
        if access.guarded or access.when or access.mask or None in strides or first is None:
            return None
        base = self.at_offset(access, first)
        return Memory(base, access.array.dtype, tuple(filter(None, strides)))

    def first_offset(self, access: ops.Access) -> Expr | None:
        """That of the tile's first element in the array, unless an index is a value."""
        if (index := _affine_part(access.index)) != access.index:
            return None
        origin = dict.fromkeys(coords(len(access.shape)), 0)
        return self._memory(access).offset(index).substitute(origin)

    def at_offset(self, access: ops.Access, offset: Expr) -> ll.Value:
        return self._accesses.address(self._memory(access), offset)

    def _memory(self, access: ops.Access) -> Memory:
        return self._memories[access.array.name]

    def _perform(
        self, place: Place, act: Callable[[Point, ll.Value | None], list[ll.Value]]
    ) -> list[ll.Value]:
        """A few scalar tests let most vectors do without their guards, or without a gather."""
        self._look_ahead(place)

        def in_general() -> list[ll.Value]:
            return act(place.index, self.taking_part(place))

        index, conditions = self._shortcut(place)
        if not conditions:
            return in_general()
        usual = self._symbols.holds(all_of(*dict.fromkeys(conditions)))
        return self._f.choose(usual, lambda: act(index, place.chosen), in_general)

    def _shortcut(self, place: Place) -> tuple[Point, list[Condition]]:
        """A simpler index, and the conditions on which it is equal and needs no guards."""
        lanes, varies = place.strip.lanes, self._symbols.varies
        conditions: list[Condition] = []
        index = tuple(within_one_row(position, lanes, conditions) for position in place.index)
        lines = [position.split(LANE) for position in index]
        if lanes == 1 or any(varies(position.substitute({LANE: 0})) for position in index):
            return index, []
        for axis in place.access.guarded:
            if not (line := lines[axis]) or line[0] not in (ZERO, ONE):
                return index, []
            last = place.access.array.shape[axis] - line[0] * (lanes - 1)
            conditions += [at_most(0, line[1]), less(line[1], last)]
        return index, conditions

    def _look_ahead(self, place: Place) -> None:
        """Prefetches the same columns of a later row, which is in the next tile if this is small.

        The hardware finds a stream only after a few misses, and loses it at each page and between
        passes over a tile.
        """
        if not place.strip.prefetches:
            return
        array, shape = self._memory(place.access), place.access.shape
        strides, line = self.strides(place.access), array.offset(place.index).split(LANE)
        others = [(axis, s) for axis, s in enumerate(strides) if s and s not in (ZERO, ONE)]
        if not (others and ONE in strides and None not in strides and line and line[0] == ONE):
            return
        (axis, stride), fixed = others[-1], self._workspace.fixed
        height, width = capacity(shape[axis]), capacity(shape[strides.index(ONE)])
        rows = minimum(height, cdiv(_AHEAD // array.dtype.itemsize, width))
        # A tile of one row is followed by the rest of that row.
        tall = minimum(height - 1, 1)
        ahead = line[1] + fixed(tall * rows) * stride + fixed((1 - tall) * width)
        first = self._accesses.address(array, ahead)
        for offset in range(0, place.strip.lanes * array.dtype.itemsize, CACHE_LINE):
            prefetch(self._f, self._f.offset(first, offset), level=2)


def _affine_part(index: Sequence[ops.Subscript]) -> Point:
    return tuple(subscript if isinstance(subscript, Expr) else ZERO for subscript in index)
