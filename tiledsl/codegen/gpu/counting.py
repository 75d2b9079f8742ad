"""Makes every loop and grid count from 0 in steps of 1.

loop (k.number, k.start, k.length) in blocks(0, K, 64):      loop k.number in range((K + 63) // 64):
    load a[k.start + $0] exists $0 < k.length           =>       load a[64 * k.number + $0] ...
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, cdiv, minimum
from tiledsl.ir.traversal import rewrite, substitute


def count_from_zero(region: ops.Region) -> ops.Region:
    """A count may be negative, which means none."""

    def rule(op: ops.Op) -> list[ops.Op] | None:
        match op:
            case ops.Loop(range=ops.Steps() | ops.Spans() as over):
                counted, symbols = _counted(over)
                return [replace(op, range=counted, body=substitute(op.body, symbols))]
            case ops.Grid(ranges, body):
                parts = [_counted(over) for over in ranges]
                symbols = {symbol: expr for _, found in parts for symbol, expr in found.items()}
                counts = tuple(counted for counted, _ in parts)
                return [replace(op, ranges=counts, body=substitute(body, symbols))]
        return None

    return rewrite(region, rule)


def _counted(over: ops.Range) -> tuple[ops.Steps, dict[Sym, Expr]]:
    if isinstance(over, ops.Steps):
        if (over.start, over.step) == (ZERO, ONE):
            return over, {}
        counter = Sym(f"{over.symbol}#")
        count = over.stop - over.start if over.step == ONE else over.count
        return ops.Steps(counter, ZERO, count, ONE), {over.symbol: over.start + counter * over.step}
    count = cdiv(over.high - over.low, over.size)
    counter = Sym(f"{over.number}#")
    number = count - 1 - counter if over.reverse else counter
    start = over.low + number * over.size
    length = minimum(over.size, over.high - start)
    symbols = {over.number: number, over.start: start, over.length: length}
    return ops.Steps(counter, ZERO, count, ONE), symbols
