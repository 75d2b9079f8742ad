"""Products in a tile of vector registers: a word of `a` times a row of the panel at each step."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tiledsl.codegen.cpu.chip import CACHE_LINE, Chip
from tiledsl.codegen.cpu.engines import Band, Geometry, helper
from tiledsl.codegen.cpu.lookahead import Cursor
from tiledsl.codegen.cpu.memory import prefetch
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.vectors import multiply_add
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.ir.conditions import equal, less
from tiledsl.ir.dtypes import DType, bf16, f32, i8, i16, i32, u8
from tiledsl.ir.expr import ZERO, Expr, cdiv, maximum

_UNROLL = 4
_LARGEST_PANEL = 768 << 10
"""More gains little, and two threads of one core may have to share its cache."""
_PAIRED_PRODUCTS = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}
"""By lanes. Where a chip has VNNI, LLVM joins these with the sum that follows."""


class VectorEngine:
    def __init__(self, tiles: Tiles, geometry: Geometry) -> None:
        self.geometry = geometry
        self._tiles = tiles
        self._vectors = geometry.width // tiles.chip.lanes

    @staticmethod
    def geometry_for(chip: Chip, operand: DType, total: DType) -> Geometry:
        """Some chips multiply pairs of 16-bit elements, which halves the instructions."""
        dtype, group = total, 1
        if total is i32 and operand in (i8, u8, i16) and chip.has("avx2"):
            dtype, group = i16, 2
        elif (operand, total) == (bf16, f32) and chip.has("avx512bf16") and chip.lanes == 16:
            dtype, group = bf16, 2
        rows, registers = chip.register_tile
        return Geometry(
            a_dtype=dtype,
            b_dtype=dtype,
            height=rows,
            width=max(registers * 32 // max(total.bits, 32), 1) * chip.lanes,
            band=math.lcm(rows, 16),
            depth=1 << (chip.first_cache // 4 // rows // dtype.itemsize).bit_length() - 1,
            panel_bytes=min(chip.own_cache // 2, _LARGEST_PANEL),
            group=group,
            depth_multiple=group,
        )

    def multiply(self, band: Band) -> None:
        """One or two rows would leave the units idle, so the last rows go in two short tiles."""
        tall, short, rows = self.geometry.height, self.geometry.height - 2, band.rows
        shorts = (tall - (rows - 1) % tall - 1) // (tall - short)
        talls = self._tiles.symbols.computed(cdiv(maximum(rows - shorts * short, 0), tall))
        for height, start, stop in ((tall, ZERO, talls * tall), (short, talls * tall, rows)):
            with self._tiles.nests.counting(stop, start, height) as row:
                self._sweep(band, row, height)

    def _sweep(self, band: Band, row: Expr, height: int) -> None:
        tiles, lanes, group = self._tiles, self._tiles.chip.lanes, self.geometry.group
        address, emit = tiles.accesses.address, tiles.symbols.emit
        # Rows of an array are too short and too far apart for the hardware to see them coming.
        next_rows = emit(height * band.a.strides[0] * band.a.dtype.itemsize)

        def call(vector: Expr, vectors: int) -> None:
            panel = (vector // self._vectors, ZERO, vector % self._vectors * lanes)
            arguments = (
                address(band.a, band.a.offset((row, ZERO))),
                emit(band.a.strides[0] // group),
                address(band.panels, band.panels.offset(panel)),
                emit(cdiv(band.depth, group)),
                address(band.c, band.c.offset((row, vector * lanes))),
                emit(band.c.strides[0]),
                emit(band.rows - 1 - row),
                band.accumulate,
                tiles.f.select(tiles.symbols.holds(less(vector, 1)), next_rows, 2 * CACHE_LINE),
                band.ahead.record,
            )
            name = f"multiply.{band.a.dtype}.{band.c.dtype}.{height}x{vectors}"
            build = functools.partial(self._build, total=band.c.dtype, rows=height, vectors=vectors)
            tiles.f.call(helper(tiles.f, name, arguments, build), ll.VOID, *arguments)

        vectors = cdiv(band.columns, lanes)
        with tiles.nests.counting(vectors // self._vectors) as panel:
            call(panel * self._vectors, self._vectors)
        for rest in range(1, self._vectors):
            with tiles.f.when(tiles.symbols.holds(equal(vectors % self._vectors, rest))):
                call(vectors - rest, rest)

    def _build(self, f: Function, total: DType, rows: int, vectors: int) -> None:
        """A word is as wide as an element of the sums. `a` is prefetched `a_ahead` bytes on."""
        a, a_stride, panel, depth, c, c_stride, last, accumulate, a_ahead, cursor = f.parameters
        word, lanes, width = ll.stored_as(total), self._tiles.chip.lanes, self.geometry.width
        vector = ll.Vector(word, lanes)
        # A row past the `last` repeats it. Both then write the same values to the same place.
        numbers = [f.lanewise("umin", last, ll.constant(ll.I64, row)) for row in range(rows)]
        a_rows = [f.offset(a, f.mul(a_stride, row), word) for row in numbers]
        c_rows = [f.offset(c, f.mul(c_stride, row), word) for row in numbers]
        places = [f.offset(row, place, vector) for row in c_rows for place in range(vectors)]

        def step(k: ll.Value, totals: Sequence[ll.Value]) -> list[ll.Value]:
            start, updated = f.offset(panel, f.mul(k, width), word), list(totals)
            rights = [f.load(vector, f.offset(start, i, vector), 1) for i in range(vectors)]
            for row, a_row in enumerate(a_rows):
                left = f.splat(f.load(word, f.offset(a_row, k, word), 1), lanes)
                for place, right in enumerate(rights, row * vectors):
                    updated[place] = self._multiply_add(f, left, right, updated[place])
            return updated

        for place in places[:: max(CACHE_LINE // (lanes * total.itemsize), 1)]:
            prefetch(f, place)
        totals, done = [ll.zero(vector)] * len(places), ll.constant(ll.I64, 0)
        if rows == self.geometry.height and 2 * vectors > self._vectors:
            line = CACHE_LINE // total.itemsize
            with f.loop(0, f.sub(depth, line - 1), line, totals) as lines:
                for a_row in a_rows:
                    prefetch(f, f.offset(f.offset(a_row, lines.index, word), a_ahead), level=2)
                Cursor(f, cursor).advance(-(-width // line))
                with f.loop(lines.index, f.add(lines.index, line), _UNROLL, lines.carried) as loop:
                    for ahead in range(_UNROLL):
                        loop.carried = step(f.add(loop.index, ahead), loop.carried)
                lines.carried = loop.carried
            totals, done = lines.carried, lines.index
        with f.loop(done, depth, 1, totals) as loop:
            loop.carried = step(loop.index, loop.carried)
        totals = loop.carried

        def added() -> list[ll.Value]:
            opcode, pairs = "fadd" if total.is_float else "add", zip(places, totals, strict=True)
            return [f.binary(opcode, f.load(vector, place, 1), new) for place, new in pairs]

        for place, value in zip(places, f.choose(accumulate, added, lambda: totals), strict=True):
            f.store(value, place, 1)

    def _multiply_add(self, f: Function, a: ll.Value, b: ll.Value, total: ll.Value) -> ll.Value:
        if self.geometry.group == 1:
            return multiply_add(f, a, b, total)
        lanes, is_float = self._tiles.chip.lanes, self.geometry.a_dtype.is_float
        pairs = ll.Vector(ll.BFLOAT if is_float else ll.I16, 2 * lanes)
        a, b = f.cast("bitcast", a, pairs), f.cast("bitcast", b, pairs)
        if is_float:
            return f.intrinsic("x86.avx512bf16.dpbf16ps.512", total.type, total, a, b)
        return f.add(total, f.intrinsic(_PAIRED_PRODUCTS[lanes], total.type, a, b))
