"""Tiles in shared memory, and copies between them and registers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import TRUE, LaneBuilder, integer
from tiledsl.codegen.gpu.lanes import Address, Operand, Register, Space
from tiledsl.codegen.gpu.staged import Buffer
from tiledsl.codegen.gpu.threads import Elements
from tiledsl.frozen import frozen
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, i32
from tiledsl.ir.layout import Layout, Point, locate

VECTOR_BYTES = 16
BANK_BYTES, BANKS = 4, 32
SWIZZLE_ROWS = 8
SWIZZLE_ALIGNMENT = SWIZZLE_ROWS * BANKS * BANK_BYTES


class Allocator:
    """Lays out a block's shared memory: what lives throughout, then each role's scratch area."""

    def __init__(self) -> None:
        self._fixed = 0
        self._places: dict[object, int] = {}
        self._areas: dict[Register, int] = {}
        """The size of each scratch area, by the variable that will hold its start."""
        self.vacant = False
        """No place holds anything that is still needed, so scratch memory may lie over them."""
        self._overlaid = 0
        self.room = math.inf
        """The most that the block should have, unless rings are to give way instead."""

    def place(self, owner: object, size: int, alignment: int = SWIZZLE_ALIGNMENT) -> int:
        """The same owner always gets the same place."""
        if owner not in self._places:
            self._places[owner] = rounded_up(self._fixed, alignment)
            self._fixed = self._places[owner] + size
        return self._places[owner]

    def begin_role(self) -> None:
        self._areas[Register(i32, variable=True)] = 0

    @property
    def spare(self) -> float:
        """The most that it is wise to borrow."""
        return self.room - (0 if self.vacant else self._fixed)

    def borrow(self, size: int) -> Operand:
        """The current role's scratch area, which is at least this large."""
        if self.vacant:
            self._overlaid = max(self._overlaid, rounded_up(size, VECTOR_BYTES))
            return integer(0, i32)
        start = next(reversed(self._areas))
        self._areas[start] = max(self._areas[start], rounded_up(size, VECTOR_BYTES))
        return start

    def finish(self) -> tuple[lanes.Assign, int]:
        """The instruction that places the scratch areas, to come first, and the bytes in all."""
        *starts, total = accumulate(
            self._areas.values(), initial=rounded_up(self._fixed, VECTOR_BYTES)
        )
        return lanes.Assign(
            tuple(self._areas), tuple(integer(start, i32) for start in starts)
        ), max(total, self._overlaid)


def rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step


@frozen()
class Shared:
    base: Operand
    dtype: DType
    shape: tuple[int, ...]
    contiguous: int | None

    def address(self, b: LaneBuilder, position: Sequence[Operand], point: Point) -> Address:
        """The address of the element at `position + point`."""
        raise NotImplementedError

    @property
    def vector(self) -> int:
        """The most elements that one aligned access can cover."""
        return VECTOR_BYTES // self.dtype.itemsize

    def store(
        self,
        elements: Elements,
        values: Mapping[Point, Operand],
        when: Operand = TRUE,
        origin: Sequence[Operand] = (),
    ) -> None:
        """Writes a tile, or a part of one that starts at `origin`."""
        b = elements.b
        position = list(map(b.plus, origin, elements.position)) if origin else elements.position
        for run in elements.runs(
            self.contiguous, elements.widest_run(self.contiguous, self.vector)
        ):
            flag = b.every(when, elements.inside(run[0]))
            address = self.address(b, position, run[0])
            b.add(lanes.Store(address, tuple(values[point] for point in run), predicate(flag)))

    def load(self, elements: Elements) -> dict[Point, Operand]:
        b = elements.b
        values: dict[Point, Operand] = {}
        for run in elements.runs(
            self.contiguous, elements.widest_run(self.contiguous, self.vector)
        ):
            made = tuple(Register(self.dtype) for _ in run)
            address = self.address(b, elements.position, run[0])
            b.add(lanes.Load(made, address, predicate(elements.inside(run[0]))))
            values.update(zip(run, made, strict=True))
        return values


def predicate(flag: Operand) -> Operand | None:
    return None if flag == TRUE else flag


@frozen()
class Strided(Shared):
    """Rows along the contiguous axis, perhaps with a gap after each."""

    gap: int = 0

    @property
    def strides(self) -> list[int]:
        """In bytes."""
        strides, stride = [0] * len(self.shape), self.dtype.itemsize
        for axis in sorted(range(len(self.shape)), key=lambda a: (a != self.contiguous, -a)):
            strides[axis] = stride
            stride *= self.shape[axis] + (self.gap if axis == self.contiguous else 0)
        return strides

    @property
    def bytes(self) -> int:
        spans = (size * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return rounded_up(max(spans, default=self.dtype.itemsize), VECTOR_BYTES)

    @property
    def vector(self) -> int:
        return math.gcd(super().vector, self.gap)

    def address(self, b: LaneBuilder, position: Sequence[Operand], point: Point) -> Address:
        base, strides = self.base, self.strides
        for place, stride in zip(position, strides, strict=True):
            base = b.plus(base, b.times(place, stride))
        return Address(Space.SHARED, base, sum(p * s for p, s in zip(point, strides, strict=True)))

    def cycles(self, layout: Layout, warp_size: int) -> float:
        """How long a warp takes for each of a thread's elements, given its bank conflicts."""
        width = 1
        if self.contiguous is not None:
            size = self.shape[self.contiguous]
            width = math.gcd(layout.run(self.contiguous, size), size, self.vector)
        size, strides = width * self.dtype.itemsize, self.strides
        together = min(warp_size, BANKS * BANK_BYTES // size)
        points = (locate(layout.digits, lane, len(self.shape)) for lane in range(together))
        starts = {sum(p * s for p, s in zip(point, strides, strict=True)) for point in points}
        words = {(start + byte) // BANK_BYTES for start in starts for byte in range(size)}
        return max(Counter(word % BANKS for word in words).values()) * warp_size / together / width


def conflict_free(
    dtype: DType, shape: Sequence[int], layouts: Sequence[Layout], warp_size: int
) -> Strided:
    """The arrangement that is quickest to reach in these layouts. Its base is still to set."""
    plain = Strided(integer(0, i32), dtype, tuple(shape), len(shape) - 1 if shape else None)
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    gaps = (0, *(size // dtype.itemsize for size in (16, 32, 8, 4) if size >= dtype.itemsize))
    options = [replace(plain, contiguous=axis, gap=gap) for axis in axes for gap in gaps]
    compact = (option for option in options if option.bytes <= 1.5 * plain.bytes)
    return min(compact, key=lambda o: sum(o.cycles(x, warp_size) for x in layouts), default=plain)


@frozen()
class Swizzled(Shared):
    """Panels of 32, 64 or 128 bytes a row, as copy engines write and matrix units read them.

    Within each 128 bytes, the 16-byte units are permuted by the row, so that a column of them
    falls in different banks.
    """

    contiguous: int

    @staticmethod
    def of(buffer: Buffer, base: Operand) -> Swizzled:
        return Swizzled(base, buffer.dtype, buffer.shape, buffer.contiguous)

    @property
    def width(self) -> int:
        """The bytes of a panel's row."""
        return math.gcd(self.shape[self.contiguous] * self.dtype.itemsize, BANKS * BANK_BYTES)

    @property
    def columns(self) -> int:
        return self.width // self.dtype.itemsize

    @property
    def rows(self) -> int:
        return self.shape[1 - self.contiguous]

    @property
    def panel_bytes(self) -> int:
        return self.rows * self.width

    def unswizzled(self, b: LaneBuilder, position: Sequence[Operand]) -> Operand:
        panel, column = b.divide(position[self.contiguous], self.columns)
        row = b.plus(
            b.times(panel, self.panel_bytes), b.times(position[1 - self.contiguous], self.width)
        )
        return b.plus(row, b.times(column, self.dtype.itemsize))

    def offset(self, point: Point) -> int:
        """The distance to an element, before swizzling."""
        panel, column = divmod(point[self.contiguous], self.columns)
        return (
            panel * self.panel_bytes
            + point[1 - self.contiguous] * self.width
            + column * self.dtype.itemsize
        )

    def address(self, b: LaneBuilder, position: Sequence[Operand], point: Point) -> Address:
        # The pattern repeats, so whole periods of an offset need no instruction.
        columns = self.columns * SWIZZLE_ROWS // math.gcd(self.rows, SWIZZLE_ROWS)
        periods = [columns if axis == self.contiguous else SWIZZLE_ROWS for axis in range(2)]
        # Nor does a step within a unit of 16 bytes, if it cannot carry.
        along = self.contiguous
        within = point[along] % self.vector
        within *= not b.possible_bits(position[along]) & within
        point = tuple(p - within * (axis == along) for axis, p in enumerate(point))
        near = [b.plus(place, p % n) for place, p, n in zip(position, point, periods, strict=True)]
        far = tuple(p - p % n for p, n in zip(point, periods, strict=True))
        plain = self.unswizzled(b, near)
        flipped = b.compute(prim.AND, b.compute(prim.SHR, plain, 3), self.width - VECTOR_BYTES)
        base = b.plus(self.base, b.compute(prim.XOR, plain, flipped))
        return Address(Space.SHARED, base, self.offset(far) + within * self.dtype.itemsize)
