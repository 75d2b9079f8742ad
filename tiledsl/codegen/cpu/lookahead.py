"""Fetches the right operand of the next `dot` into the cache while this one multiplies.

Packing waits for memory and multiplying does not, so with few rows the two should overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tiledsl.codegen.cpu.chip import CACHE_LINE
from tiledsl.codegen.cpu.memory import prefetch
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym
from tiledsl.ir.types import Value

_WORDS = 5


@dataclass(frozen=True)
class Rows:
    """Evenly spaced runs of memory. `length` and `stride` are in bytes."""

    base: ll.Value
    length: Expr
    stride: Expr = ZERO
    count: Expr = ONE


def upcoming(tiles: Tiles, value: Value, loops: Sequence[ops.Range]) -> Rows | None:
    """What `value` will be loaded from when `loops`, outermost first, next move it."""
    loads = (tiles.inlined.get(source) for source in tiles.sources(value))
    for access in (op.access for op in loads if isinstance(op, ops.Load)):
        strides, first = tiles.arrays.strides(access), tiles.arrays.first_offset(access)
        others = [(n, s) for n, s in zip(access.shape, strides, strict=True) if s != ONE]
        others = [(n, s) for n, s in others if s != ZERO]
        if first is None or ONE not in strides or len(others) != 1:
            continue
        moving = [over for over in loops if not first.symbols.isdisjoint(over.symbols)]
        ((count, stride),), size = others, access.array.dtype.itemsize
        if moving and stride:
            offset = tiles.symbols.name(_advanced(tiles, first, moving[-2:]))
            base = tiles.arrays.at_offset(access, offset)
            return Rows(base, access.shape[strides.index(ONE)] * size, stride * size, count)
    return None


def _advanced(tiles: Tiles, expr: Expr, loops: Sequence[ops.Range]) -> ll.Value:
    """`expr` in the next iteration of the last of `loops`, which starts again if it has ended."""
    *outer, over = loops
    symbol, low, high, step = _counter(over)
    stepped = tiles.symbols.emit(expr.substitute({symbol: symbol + step}))
    if not outer:
        return stepped
    again = _advanced(tiles, expr.substitute({symbol: low}), outer)
    return tiles.f.select(tiles.symbols.holds(less(symbol + step, high)), stepped, again)


def _counter(over: ops.Range) -> tuple[Sym, Expr, Expr, Expr]:
    if isinstance(over, ops.Spans):
        return over.start, over.low, over.high, over.size
    return over.symbol, over.start, over.stop, over.step


class Cursor:
    """A place in some `Rows`, kept on the stack so that it can be handed from call to call."""

    def __init__(self, f: Function, record: ll.Value | None = None) -> None:
        self._f = f
        self.record = record or f.alloca(ll.Array(ll.I64, _WORDS))

    def aim(self, tiles: Tiles, rows: Rows) -> None:
        f, emit = self._f, tiles.symbols.emit
        first = f.cast("ptrtoint", rows.base, ll.I64)
        last = f.add(first, emit((rows.count - 1) * rows.stride))
        words = first, emit(0), emit(rows.length), emit(rows.stride), last
        for place, word in enumerate(words):
            f.store(word, self._word(place))

    def advance(self, lines: int) -> None:
        """Prefetches some lines. Past the end, it goes over the last row again."""
        f = self._f
        row, offset, length, stride, last = (f.load(ll.I64, self._word(i)) for i in range(_WORDS))
        address = f.cast("inttoptr", f.add(row, offset), ll.PTR)
        for line in range(lines):
            prefetch(f, f.offset(address, line * CACHE_LINE), level=2)
        offset = f.add(offset, lines * CACHE_LINE)
        within = f.compare("slt", offset, length)
        stays = f.binary("or", within, f.compare("eq", row, last))
        f.store(f.select(stays, row, f.add(row, stride)), self._word(0))
        f.store(f.select(within, offset, 0), self._word(1))

    def _word(self, place: int) -> ll.Value:
        return self._f.offset(self.record, place, ll.I64)
