"""Products on Intel's AMX: eight tile registers, each of up to 16 rows of 64 bytes."""

from __future__ import annotations

import functools
import itertools

from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.engines import Band, Geometry, helper
from tiledsl.codegen.cpu.memory import prefetch
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.ir.conditions import less
from tiledsl.ir.dtypes import DType, Kind
from tiledsl.ir.expr import ZERO, Expr, as_expr, cdiv, maximum, minimum

CONFIGURE = "x86.ldtilecfg"
_ROWS, _ROW_BYTES = 16, 64
_SIDE = 2 * _ROWS
"""Four registers accumulate a square of this side. Two more hold `a`, and two `b`."""
_A, _B = 4, 6


class AmxEngine:
    def __init__(self, tiles: Tiles, geometry: Geometry) -> None:
        self.geometry = geometry
        self._tiles = tiles

    @staticmethod
    def geometry_for(chip: Chip, a: DType, b: DType) -> Geometry:
        return Geometry(
            a_dtype=a,
            b_dtype=b,
            height=_SIDE,
            width=_SIDE,
            band=_SIDE,
            depth=chip.first_cache * 2 // 3 // _SIDE // a.itemsize,
            panel_bytes=chip.own_cache // 2,
            group=4 // a.itemsize,
            depth_multiple=_ROW_BYTES // a.itemsize,
        )

    def multiply(self, band: Band) -> None:
        f = self._tiles.f
        self._configure(band.rows)
        tall = self._tiles.symbols.holds(less(_ROWS, band.rows))
        f.choose(tall, lambda: self._sweep(band, 2), lambda: self._sweep(band, 1))
        f.intrinsic("x86.tilerelease", ll.VOID)

    def _configure(self, rows: Expr) -> None:
        """The registers of `a` and of the sums get as many rows as the band has."""
        f, emit = self._tiles.f, self._tiles.symbols.emit
        upper, lower, whole = minimum(rows, _ROWS), maximum(rows - _ROWS, 1), as_expr(_ROWS)
        record = f.alloca(layout := ll.Array(ll.I8, 64), 64)
        f.store(ll.zero(layout), record)
        f.store(ll.constant(ll.I8, 1), record)  # The palette.
        for number, height in enumerate((upper, upper, lower, lower, upper, lower, whole, whole)):
            f.store(ll.constant(ll.I16, _ROW_BYTES), f.offset(record, 16 + 2 * number))
            f.store(f.resize(emit(height), ll.I8), f.offset(record, 48 + number))
        f.intrinsic(CONFIGURE, ll.VOID, record)

    def _sweep(self, band: Band, down: int) -> None:
        tiles = self._tiles
        address, emit = tiles.accesses.address, tiles.symbols.emit

        def call(panel: Expr, across: int) -> None:
            arguments = (
                band.a.base,
                emit(band.a.strides[0] * band.a.dtype.itemsize),
                address(band.panels, band.panels.offset((panel, ZERO, ZERO))),
                emit(cdiv(band.depth, self.geometry.depth_multiple)),
                address(band.c, panel * _SIDE),
                emit(band.c.strides[0] * band.c.dtype.itemsize),
                band.accumulate,
            )
            name = f"multiply.{_product(self.geometry)}.{down}x{across}"
            build = functools.partial(self._build, down=down, across=across)
            tiles.f.call(helper(tiles.f, name, arguments, build), ll.VOID, *arguments)

        registers = cdiv(band.columns, _ROWS)
        with tiles.nests.counting(registers // 2) as panel:
            call(panel, 2)
        with tiles.f.when(tiles.symbols.holds(less(0, registers % 2))):
            call(registers // 2, 1)

    def _build(self, f: Function, down: int, across: int) -> None:
        a, a_stride, panel, steps, c, c_stride, accumulate = f.parameters
        b_stride = ll.constant(ll.I64, 2 * _ROW_BYTES)

        def issue(name: str, *operands: int | ll.Value) -> None:
            typed = (ll.constant(ll.I8, x) if isinstance(x, int) else x for x in operands)
            f.intrinsic(f"x86.{name}", ll.VOID, *typed)

        def on_sums(name: str, in_memory: bool = True) -> None:
            for i, j in itertools.product(range(down), range(across)):
                place = f.offset(c, f.add(f.mul(c_stride, i * _ROWS), j * _ROW_BYTES))
                issue(name, 2 * i + j, *((place, c_stride) if in_memory else ()))

        f.choose(accumulate, lambda: on_sums("tileloadd64"), lambda: on_sums("tilezero", False))
        with f.loop(0, steps) as loop:
            left = f.offset(a, f.mul(loop.index, _ROW_BYTES))
            right = f.offset(panel, f.mul(loop.index, _ROWS * 2 * _ROW_BYTES))
            for i, j in itertools.product(range(down), range(across)):
                if j == 0:
                    issue(
                        "tileloadd64", _A + i, f.offset(left, f.mul(a_stride, i * _ROWS)), a_stride
                    )
                if i == 0:
                    # This form of load keeps the panel from pushing `a` out of the first cache.
                    issue("tileloaddt164", _B + j, f.offset(right, j * _ROW_BYTES), b_stride)
                issue(_product(self.geometry), 2 * i + j, _A + i, _B + j)
            # Two rows of the next square of sums in each step.
            first = f.binary("and", f.mul(loop.index, 2), _SIDE - 1)
            for row, line in itertools.product((0, 1), (2, 3)):
                ahead = f.add(f.mul(f.add(first, row), c_stride), line * _ROW_BYTES)
                prefetch(f, f.offset(c, ahead), level=2)
        on_sums("tilestored64")


def _product(geometry: Geometry) -> str:
    if geometry.a_dtype.is_float:
        return "tdpbf16ps"
    signs = {Kind.SIGNED: "s", Kind.UNSIGNED: "u"}
    return f"tdpb{signs[geometry.a_dtype.kind]}{signs[geometry.b_dtype.kind]}d"
