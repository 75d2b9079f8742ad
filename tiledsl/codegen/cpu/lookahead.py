"""Fetches into the cache, while a `dot` multiplies, what will be packed or stored after it.

Copying waits for memory and multiplying does not, so the two should overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum, auto

from tiledsl.codegen.cpu.chip import CACHE_LINE
from tiledsl.codegen.cpu.memory import prefetch
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym
from tiledsl.ir.types import Value


@frozen()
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
        if (rows := rows_of(tiles, access)) and (first := tiles.arrays.first_offset(access)):
            moving = [over for over in loops if not first.symbols.isdisjoint(over.symbols)]
            if moving:
                offset = tiles.symbols.name(_advanced(tiles, first, moving[-2:]))
                return replace(rows, base=tiles.arrays.at_offset(access, offset))
    return None


def rows_of(tiles: Tiles, access: ops.Access) -> Rows | None:
    """What an access touches, if that is a matrix."""
    strides, first = tiles.arrays.strides(access), tiles.arrays.first_offset(access)
    axes = zip(access.shape, strides, strict=True)
    others = [(n, stride) for n, stride in axes if stride and stride not in (ZERO, ONE)]
    if first is None or None in strides or ONE not in strides or len(others) != 1:
        return None
    ((count, stride),), length = others, access.shape[strides.index(ONE)]
    size = access.array.dtype.itemsize
    return Rows(tiles.arrays.at_offset(access, first), length * size, stride * size, count)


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


class _Word(IntEnum):
    ROW = 0
    OFFSET = auto()
    LENGTH = auto()
    STRIDE = auto()
    ROWS_LEFT = auto()
    PACE = auto()


class Cursor:
    """A place in some `Rows`, kept on the stack so that it can be handed from call to call."""

    def __init__(self, f: Function, record: ll.Value | None = None) -> None:
        self._f = f
        self.record = record or f.alloca(ll.Array(ll.I64, len(_Word)))

    def aim(self, tiles: Tiles, rows: Rows, pace: Expr = ONE) -> None:
        """`pace` is how many steps it takes each time that it advances."""
        self._set(_Word.ROW, self._f.cast("ptrtoint", rows.base, ll.I64))
        numbers = ZERO, rows.length, rows.stride, rows.count, pace
        for word, number in zip(list(_Word)[1:], numbers, strict=True):
            self._set(word, tiles.symbols.emit(number))

    def advance(self, lines: int) -> None:
        """Each step prefetches this many `lines`."""
        f, get = self._f, self._get
        with f.when(f.compare("sgt", get(_Word.ROWS_LEFT), 0)), f.loop(0, get(_Word.PACE)):
            address = f.cast("inttoptr", f.add(get(_Word.ROW), get(_Word.OFFSET)), ll.PTR)
            offset = f.add(get(_Word.OFFSET), lines * CACHE_LINE)
            ended = f.compare("sge", offset, get(_Word.LENGTH))
            self._set(_Word.OFFSET, f.select(ended, ll.zero(ll.I64), offset))
            self._set(_Word.ROW, f.add(get(_Word.ROW), f.select(ended, get(_Word.STRIDE), 0)))
            self._set(_Word.ROWS_LEFT, f.sub(get(_Word.ROWS_LEFT), f.resize(ended, ll.I64)))
            for line in range(lines):
                prefetch(f, f.offset(address, line * CACHE_LINE), level=2)

    def _get(self, word: _Word) -> ll.Value:
        return self._f.load(ll.I64, self._f.offset(self.record, word, ll.I64))

    def _set(self, word: _Word, value: ll.Value) -> None:
        self._f.store(value, self._f.offset(self.record, word, ll.I64))
