"""Runs several iterations of a loop at once, where each would wait for a few small loads.

loop i in range(n):                   loop j in range(n // 2):
    %x = load x[i]                        %x = load x[2 * j]; %y = load x[2 * j + 1]
    h = h * d + %x           =>           h = h * d + %x; h = h * d + %y
                                      loop i in range(n // 2 * 2, n): (the body as it was)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tiledsl.codegen.gpu.accesses import held_bytes
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.staged import sizes
from tiledsl.ir import ops
from tiledsl.ir.expr import ZERO, Expr, Sym, maximum
from tiledsl.ir.traversal import (
    bound_symbols,
    clone,
    free_symbols,
    free_values,
    replace_values,
    results,
    rewrite,
    walk,
)
from tiledsl.ir.types import Value

_FEWEST, _MOST = 4, 16
_WORDS, _INSTRUCTIONS = 32, 1024
"""What one thread may load, and do, in a batch."""
_MOVABLE = ops.Constant | ops.Index | ops.Holds | ops.Map | ops.View | ops.Bind | ops.Load


def batch_loads(region: ops.Region, written: set[str], facts: Facts, threads: int) -> ops.Region:
    """Shapes must be constant. Loads of the arrays in `written` stay where they are."""

    def share(value: Value, itemsize: int = 4) -> int:
        return -(-math.prod(sizes(value.shape)) * itemsize // (4 * threads))

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop) or not isinstance(op.range, ops.Steps) or op.breaks:
            return None
        inner = list(walk(op.body))
        if op.range.start != ZERO or any(isinstance(x, ops.Loop | ops.Grid) for x in inner):
            return None
        loads = [x for x in _early(op.body.ops, op.body.params, written) if isinstance(x, ops.Load)]
        if not any(op.range.symbol in free_symbols(load) for load in loads):
            return None
        words = sum(share(load.result, held_bytes(load.access, facts)) for load in loads)
        instructions = sum(share(value) for x in inner for value in results(x))
        limits = _WORDS // words, _INSTRUCTIONS // instructions, op.range.stop.constant or _MOST
        times = min(_MOST, *limits)
        return _batched(op, 1 << times.bit_length() - 1, written) if times >= _FEWEST else None

    return rewrite(region, rule)


def _batched(loop: ops.Loop, times: int, written: set[str]) -> list[ops.Op]:
    over, body = loop.range, loop.body
    assert isinstance(over, ops.Steps)
    batch, batches = Sym(f"{over.symbol}#batch"), maximum(over.stop, 0) // times
    bound = [symbol for op in walk(body) for symbol in bound_symbols(op)]
    params = carried = tuple(replace(param) for param in body.params)
    copies: list[ops.Op] = []
    for place in range(times):
        symbols: dict[Sym, Expr] = {symbol: Sym(f"{symbol}#{place}") for symbol in bound}
        symbols[over.symbol] = times * batch + place
        values = dict(zip(body.params, carried, strict=True))
        copies += [clone(op, values, symbols) for op in body.ops]
        carried = replace_values(body.yields, values)
    early = _early(copies, params, written)
    whole = replace(
        loop,
        results=tuple(replace(result) for result in loop.results),
        range=replace(over, symbol=batch, stop=batches),
        body=ops.Region((*early, *(op for op in copies if op not in early)), params, carried),
    )
    return [whole, replace(loop, range=replace(over, start=times * batches), inits=whole.results)]


def _early(body: Sequence[ops.Op], params: Sequence[Value], written: set[str]) -> list[ops.Op]:
    """The loads that can open a body, with what they need, in the order of their round trips."""
    makers: dict[Value | Sym, ops.Op] = {}
    needs: dict[ops.Op, list[ops.Op]] = {}
    trips: dict[ops.Op, int] = {}
    for op in body:
        used = [*free_values(op), *free_symbols(op)]
        needs[op] = [makers[name] for name in used if name in makers]
        makers |= dict.fromkeys([*results(op), *bound_symbols(op)], op)
        is_stale = isinstance(op, ops.Load) and op.access.array.memory in written
        is_late = not set(params).isdisjoint(used) or any(x not in trips for x in needs[op])
        if isinstance(op, _MOVABLE) and not is_stale and not is_late:
            trips[op] = max((trips[x] + isinstance(x, ops.Load) for x in needs[op]), default=0)
    wanted: set[ops.Op] = {op for op in trips if isinstance(op, ops.Load)}
    for op in reversed(trips):
        wanted.update(needs[op] if op in wanted else ())
    return sorted((op for op in trips if op in wanted), key=trips.__getitem__)
