"""The innermost loops of a `dot`: a band of rows of `a` times a packed panel of `b`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tiledsl.codegen.cpu.arithmetic import multiply_add
from tiledsl.codegen.cpu.chip import CACHE_LINE, Chip
from tiledsl.codegen.cpu.memory import Memory, prefetch
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.ir.conditions import less
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import ZERO, Expr, cdiv


@dataclass(frozen=True)
class Band:
    """Some rows of a product. `a` and `c` start at the first of them."""

    a: Memory
    panels: Memory
    """Indexed by panel, word along `k` and column."""
    c: Memory
    rows: Expr
    depth: Expr
    columns: Expr
    accumulate: ll.Value
    """Whether to add to `c` rather than overwrite it."""


@dataclass(frozen=True)
class Geometry:
    """How an engine wants its operands."""

    dtypes: tuple[DType, DType]
    """What the elements of `a` and `b` are cast to."""
    height: int
    """The rows that it multiplies at once."""
    width: int
    """The columns of a panel."""
    band: int
    """The rows of `a` that are copied at a time."""
    depth: int
    """The most of `k` for which the rows of `a` in use stay in the first cache."""
    panel_bytes: int
    """How much of `b` should be packed at a time."""
    group: int = 1
    """How many consecutive elements along `k` make one word of a panel."""
    depth_multiple: int = 1
    """Operands are padded with zeros along `k` to a multiple of this. If it is 1, `a` may be read
    where it lies."""


class Engine(Protocol):
    @property
    def geometry(self) -> Geometry: ...
    def multiply(self, band: Band) -> None: ...


_UNROLL = 4


class VectorEngine:
    """Multiply-adds on a tile of vector registers: an element of `a` times a row of the panel."""

    def __init__(self, tiles: Tiles, geometry: Geometry) -> None:
        self.geometry = geometry
        self._tiles = tiles
        self._dtype = geometry.dtypes[0]
        self._rows, self._vectors = geometry.height, geometry.width // tiles.chip.lanes

    @staticmethod
    def geometry_for(chip: Chip, dtype: DType) -> Geometry:
        rows, registers = chip.register_tile
        vectors = max(registers * 32 // max(dtype.bits, 32), 1)
        depth = 1 << (chip.first_cache // 4 // rows // dtype.itemsize).bit_length() - 1
        # A larger panel gains little, and two threads of one core may have to share the cache.
        panel = min(chip.own_cache // 2, 512 << 10)
        return Geometry(
            (dtype, dtype), rows, vectors * chip.lanes, math.lcm(rows, 16), depth, panel
        )

    def multiply(self, band: Band) -> None:
        nests, done = self._tiles.nests, ZERO
        for height in (self._rows, 2, 1):
            count = self._tiles.symbols.computed((band.rows - done) // height)
            with nests.counting(count) as step:
                self._sweep(band, done + step * height, height)
            done += count * height

    def _sweep(self, band: Band, row: Expr, height: int) -> None:
        tiles, lanes = self._tiles, self._tiles.chip.lanes
        address, emit = tiles.accesses.address, tiles.symbols.emit

        def call(vector: Expr, vectors: int) -> None:
            panel = (vector // self._vectors, ZERO, vector % self._vectors * lanes)
            arguments = (
                address(band.a, band.a.offset((row, ZERO))),
                emit(band.a.strides[0]),
                address(band.panels, band.panels.offset(panel)),
                emit(band.depth),
                address(band.c, band.c.offset((row, vector * lanes))),
                emit(band.c.strides[0]),
                band.accumulate,
            )
            tiles.f.call(self._kernel(height, vectors), ll.VOID, *arguments)

        vectors = cdiv(band.columns, lanes)
        with tiles.nests.counting(vectors // self._vectors) as panel:
            if height == self._rows and band.a.size is None:
                with tiles.f.when(tiles.symbols.holds(less(panel, height))):
                    self._prefetch_row(band, row + height + panel)
            call(panel * self._vectors, self._vectors)
        if self._vectors > 1:
            with tiles.nests.counting(vectors, vectors // self._vectors * self._vectors) as vector:
                call(vector, 1)

    def _prefetch_row(self, band: Band, row: Expr) -> None:
        """Rows of an array are too short and too far apart for the hardware to see them coming."""
        tiles = self._tiles
        with tiles.nests.counting(band.depth, step=CACHE_LINE // self._dtype.itemsize) as k:
            line = tiles.accesses.address(band.a, band.a.offset((row, k)))
            prefetch(tiles.f, line, level=2)

    def _kernel(self, rows: int, vectors: int) -> ll.Value:
        """A function of its own, so that nothing else competes for its registers."""
        parameters = [ll.PTR, ll.I64, ll.PTR, ll.I64, ll.PTR, ll.I64, ll.I1]
        name = f"multiply.{self._dtype}.{rows}x{vectors}"
        return helper(self._tiles.f, name, parameters, lambda f: self._build(f, rows, vectors))

    def _build(self, f: Function, rows: int, vectors: int) -> None:
        a, a_stride, panel, depth, c, c_stride, accumulate = f.parameters
        element, lanes = ll.stored_as(self._dtype), self._tiles.chip.lanes
        vector = ll.Vector(element, lanes)
        a_rows = [f.offset(a, f.mul(a_stride, row), element) for row in range(rows)]
        c_rows = [f.offset(c, f.mul(c_stride, row), element) for row in range(rows)]
        places = [f.offset(row, place, vector) for row in c_rows for place in range(vectors)]

        def step(k: ll.Value, totals: Sequence[ll.Value]) -> list[ll.Value]:
            start, updated = f.offset(panel, f.mul(k, self.geometry.width), element), list(totals)
            for line in range(
                0,
                self.geometry.width * self._dtype.itemsize
                if __import__("os").environ.get("XB")
                else 0,
                CACHE_LINE,
            ):
                prefetch(f, f.offset(start, line + 1024))
            rights = [f.load(vector, f.offset(start, i, vector), 1) for i in range(vectors)]
            for row, a_row in enumerate(a_rows):
                left = f.splat(f.load(element, f.offset(a_row, k, element), 1), lanes)
                for place, right in enumerate(rights, row * vectors):
                    updated[place] = multiply_add(f, left, right, updated[place])
            return updated

        for place in places[:: max(CACHE_LINE // (lanes * self._dtype.itemsize), 1)]:
            prefetch(f, place)
        unroll = _UNROLL if (rows, vectors) == (self._rows, self._vectors) else 1
        totals, done = [ll.zero(vector)] * len(places), ll.constant(ll.I64, 0)
        for count in dict.fromkeys((unroll, 1)):
            with f.loop(done, f.sub(depth, count - 1), count, totals) as loop:
                for ahead in range(count):
                    loop.carried = step(f.add(loop.index, ahead), loop.carried)
            totals, done = loop.carried, loop.index
        add = "fadd" if self._dtype.is_float else "add"
        totals = f.choose(
            accumulate,
            lambda: [
                f.binary(add, f.load(vector, place, 1), total)
                for place, total in zip(places, totals, strict=True)
            ],
            lambda: totals,
        )
        for place, total in zip(places, totals, strict=True):
            f.store(total, place, 1)


def helper(
    caller: Function, name: str, parameters: list[ll.Type], build: Callable[[Function], None]
) -> ll.Value:
    """A function without a result, built the first time that the module needs it."""
    if found := caller.module.find(name):
        return found
    attributes = {"noinline": None, "nounwind": None}
    f = Function(caller.module, name, parameters, qualifiers=["internal"], attributes=attributes)
    build(f)
    f.ret()
    return f.address
