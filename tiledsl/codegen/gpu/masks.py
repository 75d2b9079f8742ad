"""Removes masks: those that always hold, and, in a second copy of a body, those of interior blocks.

loop n:                                   loop n:
    %0 = holds 128 * n + $1 <= row            if 128 * n + 127 <= row:
    %1 = select %0, %s, -inf         =>           yield %s
    yield %1                                  else: (the body as it was)
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from tiledsl.codegen.gpu.staged import Fill, Issue, PaddedAccess, Padding, sizes
from tiledsl.ir import ops, primitives
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import Compare, Condition, Junction, all_of, at_most
from tiledsl.ir.expr import Apply, Coord, Expr, Operator
from tiledsl.ir.traversal import (
    bound_symbols,
    clone,
    definitions,
    map_regions,
    replace_values,
    walk,
)
from tiledsl.ir.types import Shape, Value


def conjuncts(condition: Condition, bounds: Bounds) -> Iterator[Condition]:
    """Conditions that all hold exactly when this one does. `a <= min(b, c)` gives two."""
    if isinstance(condition, Junction) and condition.every:
        for part in condition.parts:
            yield from conjuncts(part, bounds)
        return
    if isinstance(condition, Compare) and (slack := condition.slack) is not None:
        for atoms, factor in slack.terms if bounds.exact(condition.left, condition.right) else ():
            match atoms:
                case (Apply(operator, left, right) as atom,) if operator is (
                    Operator.MIN if factor > 0 else Operator.MAX
                ):
                    sides = [slack + factor * (side - atom) for side in (left, right)]
                    if bounds.exact(*sides):
                        yield from conjuncts(all_of(*(at_most(0, s) for s in sides)), bounds)
                        return
    yield condition


def undecided(conditions: Iterable[Condition], bounds: Bounds) -> tuple[Condition, ...]:
    parts = dict.fromkeys(conjuncts(Junction(True, tuple(conditions)), bounds))
    return tuple(part for part in parts if not bounds.proves(part))


def everywhere(condition: Condition, shape: Shape, bounds: Bounds) -> Compare | None:
    """The scalar condition under which a linear comparison holds for a whole tile."""
    if not isinstance(condition, Compare) or (slack := condition.slack) is None:
        return None
    if not bounds.over(shape).exact(condition.left, condition.right, slack):
        return None
    least: Expr = slack
    for axis, size in enumerate(sizes(shape)):
        parts = least.split(Coord(axis))
        if parts is None or parts[0].constant is None:
            return None
        least = parts[1] + min(parts[0].constant * (size - 1), 0)
    return at_most(0, least)


def _less_masked(access: PaddedAccess, bounds: Bounds) -> PaddedAccess:
    inside = bounds.over(access.shape)
    when, exists = undecided(access.when, inside), undecided(access.exists, inside)
    return replace(access, when=when, exists=exists)


def drop_proved_masks(region: ops.Region, bounds: Bounds) -> ops.Region:
    kept = []
    for op in region.ops:
        match op:
            case ops.Holds(result, condition):
                inside = bounds.over(result.shape)
                parts = undecided([condition], inside)
                if parts and not inside.proves(condition.negated()):
                    op = replace(op, condition=all_of(*parts))
                else:
                    op = ops.Constant(result, not parts, at=op.at)
            case ops.Load() | ops.Store() | ops.Atomic() if isinstance(op.access, PaddedAccess):
                op = replace(op, access=_less_masked(op.access, bounds))
            case Fill(_, accesses):
                op = replace(op, accesses=tuple(_less_masked(each, bounds) for each in accesses))
        inner = bounds.entering(op)
        kept.append(map_regions(op, lambda body, inner=inner: drop_proved_masks(body, inner)))  # type: ignore[misc]
        bounds = bounds.after(op)
    return replace(region, ops=tuple(kept))


def specialize_interiors(region: ops.Region, bounds: Bounds) -> ops.Region:
    """Gives each innermost loop or grid a second body, for blocks that need no mask."""
    kept = []
    for op in region.ops:
        inner = bounds.entering(op)
        if isinstance(op, ops.Loop | ops.Grid) and not any(
            isinstance(nested, ops.Loop | ops.Grid) for nested in walk(op.body)
        ):
            op = replace(op, body=_versioned(op.body, inner))
        else:
            op = map_regions(op, lambda body, inner=inner: specialize_interiors(body, inner))  # type: ignore[misc]
        kept.append(op)
        bounds = bounds.after(op)
    return replace(region, ops=tuple(kept))


def _versioned(body: ops.Region, bounds: Bounds) -> ops.Region:
    hidden = {symbol for op in walk(body) for symbol in bound_symbols(op)}
    tests = (everywhere(condition, shape, bounds) for condition, shape in _usual(body, bounds))
    useful = [
        test
        for test in dict.fromkeys(tests)
        if test and not test.variables & hidden and not bounds.proves(test.negated())
    ]
    if not useful:
        return body
    interior = all_of(*useful)
    general = replace(body, params=())
    fast = drop_proved_masks(clone(general, {}), bounds.assuming(interior))
    made = tuple(replace(value) for value in body.yields)
    b = Builder()
    b.add(ops.If(made, b.holds(interior), fast, general))
    return ops.Region(tuple(b.ops), body.params, made)


def _usual(body: ops.Region, bounds: Bounds) -> Iterator[tuple[Condition, Shape]]:
    """The masks of a body, each turned the way that most elements are likely to go."""
    made = definitions(body)
    for op in walk(body):
        match op:
            case ops.Load() | ops.Store() | ops.Atomic() if isinstance(op.access, PaddedAccess):
                conditions = *op.access.when, *op.access.exists
                yield from ((condition, op.access.shape) for condition in conditions)
            case Fill(_, accesses):
                yield from ((c, a.shape) for a in accesses for c in (*a.when, *a.exists))
            case ops.If(_, flag, then) if isinstance(test := made.get(flag), ops.Holds):
                if any(isinstance(inner, Fill) for inner in then.ops):
                    yield test.condition, ()
            case ops.Map() if mask := _mask(op, made):
                shape = op.operands[0].shape
                yield from ((part, shape) for part in conjuncts(mask[0], bounds.over(shape)))


def _mask(op: ops.Op, made: Mapping[Value, ops.Op]) -> tuple[Condition, Value] | None:
    """For a select by position between a tile and a number: when it gives the tile, and that."""
    if not isinstance(op, ops.Map) or op.primitive is not primitives.SELECT:
        return None
    flag, chosen, other = op.operands
    holds = made.get(flag)
    if (
        not flag.shape
        or not isinstance(holds, ops.Holds)
        or bool(chosen.shape) == bool(other.shape)
    ):
        return None
    return (holds.condition, chosen) if chosen.shape else (holds.condition.negated(), other)


def skip_idle_masks(region: ops.Region, bounds: Bounds) -> ops.Region:
    """Puts each remaining mask of a product's tile under a branch: few blocks need them all."""
    made = definitions(region)
    shapes = {op.result.shape for op in walk(region) if isinstance(op, Issue)}

    def guarded(body: ops.Region, bounds: Bounds) -> ops.Region:
        b = Builder()
        standing_in: dict[Value, Value] = {}
        for op in body.ops:
            inner, after = bounds.entering(op), bounds.after(op)
            op = map_regions(replace_values(op, standing_in), partial(guarded, bounds=inner))
            mask = (
                _mask(op, made) if isinstance(op, ops.Map) and op.result.shape in shapes else None
            )
            if mask and isinstance(op, ops.Map) and mask[1].shape == op.result.shape:
                shape = op.operands[0].shape
                tests = [
                    everywhere(part, shape, bounds)
                    for part in conjuncts(mask[0], bounds.over(shape))
                ]
                if all(tests):
                    # Then no copy of the tile without its mask has to stay alive.
                    standing_in |= {mask[1]: op.result} if isinstance(op, Padding) else {}
                    masking = replace(op, result=replace(op.result))
                    idle, busy = (
                        ops.Region(yields=(mask[1],)),
                        ops.Region((masking,), (), (masking.result,)),
                    )
                    op = ops.If(
                        (op.result,), b.holds(all_of(*filter(None, tests))), idle, busy, at=op.at
                    )
            b.add(op)
            bounds = after
        return replace(body, ops=tuple(b.ops))

    return guarded(region, bounds)
