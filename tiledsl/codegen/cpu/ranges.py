"""The iterations of a loop or grid.

Bounds may be loaded, and lie more than 2**63 apart, so distances are taken as unsigned.
"""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.codegen.cpu.symbols import Symbols
from tiledsl.codegen.llvm import types as ll
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Expr, as_expr, maximum, minimum

_VAST = 1 << 62
"""Counts stop here, which no launch lives to reach."""


@frozen()
class Iteration:
    """Which of the `count` iterations of a loop is running."""

    over: ops.Range
    number: Expr
    count: Expr


def iteration_count(symbols: Symbols, over: ops.Range) -> Expr:
    f = symbols.f
    if isinstance(over, ops.Spans):
        low, high, step = map(symbols.emit, (over.low, over.high, over.size))
    else:
        start, stop, step = map(symbols.emit, (over.start, over.stop, over.step))
        rises = f.compare("sgt", step, 0)
        low, high = f.select(rises, start, stop), f.select(rises, stop, start)
        step = f.lanewise("abs", step, ll.constant(ll.I1, False))
    runs = f.binary("and", f.compare("slt", low, high), f.compare("ne", step, 0))
    last = symbols.quotient(
        f.sub(f.sub(high, low), 1), f.lanewise("umax", step, ll.constant(ll.I64, 1))
    )
    return symbols.name(
        f.select(runs, f.add(f.lanewise("umin", last, ll.constant(ll.I64, _VAST - 1)), 1), 0)
    )


def product(symbols: Symbols, counts: Sequence[Expr]) -> Expr:
    total = counts[0]
    for count in counts[1:]:
        total = symbols.computed(minimum(total, as_expr(_VAST) // maximum(count, 1)) * count)
    return total


def bind_iteration(symbols: Symbols, over: ops.Range, number: Expr, count: Expr) -> None:
    """Gives the symbols of a range the values of one iteration."""
    emit = symbols.emit
    if isinstance(over, ops.Steps):
        symbols.bind(over.symbol, emit(over.start + number * over.step))
        return
    symbols.bind(over.number, emit(count - 1 - number if over.reverse else number))
    symbols.bind(over.start, emit(over.low + over.number * over.size))
    symbols.bind(
        over.length, symbols.f.lanewise("umin", emit(over.size), emit(over.high - over.start))
    )
