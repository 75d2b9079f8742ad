"""Makes every loop and grid count from 0 in steps of 1.

loop (k.number, k.start, k.length) in blocks(0, K, 64):      loop k.number in range((K + 63) // 64):
    load a[k.start + $0] exists $0 < k.length           =>       load a[64 * k.number + $0] ...
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, cdiv, minimum
from tiledsl.ir.traversal import rewrite, substitute


def count_from_zero(region: ops.Region, bounds: Bounds) -> ops.Region:
    """A count may be negative, which means none."""
    exact = {
        over
        for op, here in bounds.walk(region)
        for over in _ranges(op)
        if here.exact(over.distance)
    }

    def rule(op: ops.Op) -> list[ops.Op] | None:
        parts = [_counted(over, over in exact) for over in _ranges(op)]
        if not parts or not isinstance(op, ops.Loop | ops.Grid):
            return None
        body = substitute(op.body, {s: expr for _, found in parts for s, expr in found.items()})
        counts = tuple(counted for counted, _ in parts)
        if isinstance(op, ops.Loop):
            return [replace(op, range=counts[0], body=body)]
        return [replace(op, ranges=counts, body=body)]

    return rewrite(region, rule)


def _ranges(op: ops.Op) -> tuple[ops.Range, ...]:
    if isinstance(op, ops.Loop):
        return (op.range,) if op.range else ()
    return op.ranges if isinstance(op, ops.Grid) else ()


def _counted(over: ops.Range, is_exact: bool) -> tuple[ops.Steps, dict[Sym, Expr]]:
    """Unless `is_exact`, the length of an empty range might wrap around to a positive number."""
    if isinstance(over, ops.Steps):
        if (over.start, over.step) == (ZERO, ONE):
            return over, {}
        counter = Sym(f"{over.symbol}#")
        count = over.positions if is_exact else over.count
        return ops.Steps(counter, ZERO, count, ONE), {over.symbol: over.start + counter * over.step}
    count = cdiv(over.distance, over.size) if is_exact else over.count
    counter = Sym(f"{over.number}#")
    number = count - 1 - counter if over.reverse else counter
    start = over.low + number * over.size
    length = minimum(over.size, over.high - start)
    symbols = {over.number: number, over.start: start, over.length: length}
    return ops.Steps(counter, ZERO, count, ONE), symbols
