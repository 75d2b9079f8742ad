"""Finds the values whose last bits cannot be seen, and those whose last bits can count whole."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tiledsl import numerics
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.traversal import definitions, operands, regions, results, walk
from tiledsl.ir.types import Value

_STEPS = (prim.FLOOR, prim.CEIL, prim.ROUND, numerics.FLOORDIV, numerics.MOD, numerics.SIGN)
_KEEP_SIGN = (prim.ADD, prim.MUL, prim.DIV, prim.MAXIMUM, prim.CAST)


def hidden_by_rounding(region: ops.Region) -> set[Value]:
    """The tiles that are computed from narrow floats, and are only summed up or stored as such."""
    every = list(walk(region))
    narrow: set[Value] = set()
    for op in every:
        if any(value.dtype.is_narrow_float or value in narrow for value in operands(op)):
            narrow.update(results(op))
    seen = {value for op in every for inner in regions(op) for value in inner.yields}
    for op in reversed(every):
        if isinstance(op, ops.Map | ops.View):
            is_seen = op.result in seen and not op.result.dtype.is_narrow_float
            seen.update(operands(op) if is_seen else ())
        elif not isinstance(op, ops.Reduce):
            seen.update(operands(op))
    return narrow - seen


def feeding_steps(region: ops.Region) -> set[Value]:
    """The values on their way to a function with jumps, where the last bit can count whole."""
    found: set[Value] = set()
    every, made = list(walk(region)), definitions(region)
    unsigned = _never_negative(every)
    jumps = {op for op in every if isinstance(op, ops.Map) and _jumps(op, made, unsigned)}
    while True:
        known = len(found)
        for op in reversed(every):
            if found.intersection(results(op)) or op in jumps:
                found.update(operands(op), *(inner.yields for inner in regions(op)))
            if isinstance(op, ops.Loop) and found.intersection(op.body.params):
                found.update(op.inits, op.body.yields)
        if len(found) == known:
            return found


def _jumps(op: ops.Map, made: Mapping[Value, ops.Op], unsigned: set[Value]) -> bool:
    """Tests for infinity or NaN do not, nor those for zero of what has no cancellation."""
    if not op.operands[-1].dtype.is_float or op.primitive in (numerics.ISINF, numerics.ISNAN):
        return False
    if op.primitive not in (prim.EQ, prim.NE, prim.LT, prim.LE):
        return op.primitive in _STEPS or not op.result.dtype.is_float
    numbers = [c.number for c in map(made.get, op.operands) if isinstance(c, ops.Constant)]
    return not (
        op.operands[0] is op.operands[1]
        or any(map(math.isinf, numbers))
        or (0 in numbers and unsigned.issuperset(op.operands))
    )


def _never_negative(every: Sequence[ops.Op]) -> set[Value]:
    """Exponentials, and their sums and products."""
    sources: dict[Value, Sequence[Value]] = {}
    for op in every:
        match op:
            case ops.Constant(result, number) if number >= 0:
                sources[result] = ()
            case ops.Map(result, numerics.EXP | numerics.EXP2):
                sources[result] = ()
            case ops.Map(result, prim.SELECT, (_, *options)):
                sources[result] = options
            case ops.Map(result, primitive, given) if primitive in _KEEP_SIGN:
                sources[result] = given
            case ops.View(result, source):
                sources[result] = (source,)
            case ops.Reduce((result,), given) if op.primitive in _KEEP_SIGN:
                sources[result] = given
            case ops.If(made, _, then, otherwise):
                sources |= zip(made, zip(then.yields, otherwise.yields, strict=True), strict=True)
            case ops.Loop(made, _, inits, body):
                ends = list(zip(inits, body.yields, strict=False))
                sources |= zip((*made, *body.params), ends * 2, strict=True)
    while lost := [v for v, given in sources.items() if not all(x in sources for x in given)]:
        for value in lost:
            del sources[value]
    return set(sources)
