"""Merges what the parts of a split loop have stored into the results of the whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tiledsl.codegen.gpu.recurrences import Recurrence, Weighing
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr
from tiledsl.ir.traversal import replace_values, substitute
from tiledsl.ir.types import Value

_Values = dict[int, Value]
"""Some of the loop's values, by their places."""


def merged(
    loop: ops.Loop,
    found: Sequence[Recurrence],
    partials: Sequence[ops.Access],
    parts: ops.Steps,
    unrolled: bool,
) -> list[ops.Op]:
    """What defines the loop's results. The peaks come first, for the sums are rescaled to them."""
    b, done = Builder(loop.at), _Values()

    def load(place: int, part: Expr) -> Value:
        access = substitute(partials[place], {parts.symbol: part})
        b.add(ops.Load(made := replace(loop.results[place]), access, b.constant(0, made.dtype)))
        return made

    def rescaled(place: int, get: Callable[[int], Value]) -> Value:
        if (weighing := found[place].weighing) is None:
            return get(place)
        return _rescaled(b, get(place), get(weighing.peak), done[weighing.peak], weighing)

    def step(totals: _Values, part: Expr) -> _Values:
        return {
            place: b.map(found[place].by, total, rescaled(place, lambda p: load(p, part)))
            for place, total in totals.items()
        }

    for is_weighed in (False, True):
        places = (place for place, each in enumerate(found) if bool(each.weighing) == is_weighed)
        totals = {place: rescaled(place, loop.inits.__getitem__) for place in places}
        if unrolled:
            for part in range(parts.stop.offset):
                totals = step(totals, as_expr(part))
        elif totals:
            totals = _looped(b, parts, totals, step)
        done |= totals
    return list(replace_values(tuple(b.ops), {v: loop.results[p] for p, v in done.items()}))


def _looped(
    b: Builder, parts: ops.Steps, inits: _Values, step: Callable[[_Values, Expr], _Values]
) -> _Values:
    params, made = ({place: replace(value) for place, value in inits.items()} for _ in range(2))
    with b.nested() as inner:
        yields = step(params, parts.symbol)
    body = ops.Region(tuple(inner), tuple(params.values()), tuple(yields.values()))
    b.add(ops.Loop(tuple(made.values()), parts, tuple(inits.values()), body))
    return made


def _rescaled(b: Builder, value: Value, old: Value, new: Value, weighing: Weighing) -> Value:
    decay = b.map(weighing.power, b.map(prim.SUB, old, new))
    # The peaks of empty parts are equal, but may be infinite.
    decay = b.map(prim.SELECT, b.map(prim.EQ, old, new), b.constant(1, new.dtype), decay)
    if decay.shape:
        shape = tuple(n if axis in weighing.axes else ONE for axis, n in enumerate(value.shape))
        decay = b.view(decay, shape, [ZERO if a is None else Coord(a) for a in weighing.axes])
    return b.map(prim.MUL, value, decay)
