"""Removal of what nothing needs, loop-carried values included.

a, b = loop (a, b): yield a + 1, b * 2         a = loop (a): yield a + 1
store a                                  =>    store a
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.expr import Sym
from tiledsl.ir.traversal import free_symbols, free_values, map_regions, pick, results, walk
from tiledsl.ir.types import Value

Live = set[Value | Sym]
_NEEDED_ONLY_IF_USED = ops.PureOp | ops.Load | ops.Bind | ops.Assume


def has_effect(op: ops.Op) -> bool:
    """Whether `op` matters even if its results are unused. Its regions are not looked into."""
    return not isinstance(op, _NEEDED_ONLY_IF_USED | ops.Loop | ops.If | ops.Grid)


def prune(region: ops.Region, wanted: Callable[[ops.Op], bool] = has_effect) -> ops.Region:
    """Keeps the yields, the operations that are `wanted`, and all that these depend on."""
    return _prune(region, region.yields, wanted)[0]


def _prune(
    region: ops.Region, yields: Sequence[Value], wanted: Callable[[ops.Op], bool]
) -> tuple[ops.Region, Live]:
    """The region with these yields, and all that it then uses."""
    live: Live = set(yields)
    kept: list[ops.Op] = []
    for op in reversed(region.ops):
        needed = _needed_part(op, live, wanted)
        if needed is None:
            continue
        kept.append(needed[0])
        live |= needed[1]
    return ops.Region(tuple(reversed(kept)), region.params, tuple(yields)), live


def _needed_part(
    op: ops.Op, live: Live, wanted: Callable[[ops.Op], bool]
) -> tuple[ops.Op, Live] | None:
    used = [place for place, value in enumerate(results(op)) if value in live]
    uses: Live = set()
    bodies: list[ops.Region] = []
    match op:
        case ops.If(made, condition, then, otherwise):
            then, uses = _prune(then, pick(then.yields, used), wanted)
            otherwise, more = _prune(otherwise, pick(otherwise.yields, used), wanted)
            op = ops.If(pick(made, used), condition, then, otherwise, at=op.at)
            bodies, uses = [then, otherwise], uses | more
        case ops.Loop(made, over, inits, body, breaks):
            while True:
                yields = pick(body.yields, used) + body.yields[len(inits) :]
                pruned, uses = _prune(body, yields, wanted)
                carried = sorted({*used, *(i for i, p in enumerate(body.params) if p in uses)})
                if carried == used:
                    break
                used = carried
            if not live.intersection(made) and not _holds_wanted(pruned, wanted):
                return None
            pruned = replace(pruned, params=pick(body.params, used))
            op = ops.Loop(pick(made, used), over, pick(inits, used), pruned, breaks, at=op.at)
            bodies = [pruned]
        case ops.Grid(_, body):
            body, uses = _prune(body, (), wanted)
            op, bodies = replace(op, body=body), [body]
        case ops.Bind(symbol) if symbol in live:
            used = [0]
        case ops.Assume():
            used = [0]
    if not (used or wanted(op) or any(_holds_wanted(body, wanted) for body in bodies)):
        return None
    own = map_regions(op, lambda _: ops.Region()) if bodies else op
    return op, uses | set(free_values(own)) | free_symbols(own)


def _holds_wanted(region: ops.Region, wanted: Callable[[ops.Op], bool]) -> bool:
    return any(map(wanted, walk(region)))
