"""Keeps the matrix unit busy across the iterations of a loop.

A product is *late* if it only feeds a loop-carried accumulator. If all are, and no other group of
warps keeps the unit busy, they stay in flight:

    loop: acquire; issue; await; release
        =>
    loop: acquire; issue; await the one before; release its slot

Otherwise the late ones are put off by one iteration, and run under the arithmetic of the next:

    loop i: s = q @ k[i]; p = f(s); o += p @ v[i]
        =>
    p = f(q @ k[0])
    loop i from 1: issue s = q @ k[i]; issue o += p @ v[i - 1]; await s; p' = f(s); await o; p = p'
    o += p @ v[last]
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tiledsl.capability import Home
from tiledsl.codegen.gpu.staged import Acquire, Await, Issue, Pack, Release, Stage
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import ONE, ZERO, Expr
from tiledsl.ir.traversal import (
    bound_symbols,
    clone,
    free_symbols,
    free_values,
    pick,
    replace_values,
    results,
    rewrite,
    use_counts,
    walk,
)  # fmt: skip
from tiledsl.ir.types import Value

_RECOMPUTED = ops.Constant | ops.Index | ops.Holds


def overlap_products(region: ops.Region, rotate: bool, alone: bool) -> ops.Region:
    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop) or not isinstance(op.range, ops.Steps) or op.breaks:
            return None
        nested = [inner for inner in walk(op.body) if inner not in op.body.ops]
        if any(isinstance(inner, Issue | Acquire) for inner in nested):
            return None
        # A staged tile has one buffer, and a ring of one slot none to spare for a late reader.
        if any(
            isinstance(i, Stage) or (isinstance(i, Acquire) and i.ring.slots < 2)
            for i in op.body.ops
        ):
            return None
        places, late = _late_part(op)
        issues = [inner for inner in op.body.ops if isinstance(inner, Issue)]
        # A unit that takes its operands in registers is done with them when its instruction is.
        is_asynchronous = all(Home.SHARED in issue.unit.b_homes for issue in issues)
        if not is_asynchronous or not issues:
            return None
        if not any(issue in late for issue in issues):
            return [replace(op, body=replace(op.body, ops=_counted(_spread(op.body.ops))))]
        if all(issue in late for issue in issues):
            # Groups that take turns free each slot an iteration sooner by waiting.
            return _left_in_flight(op, op.range, places, late) if alone else None
        spread = replace(op, body=replace(op.body, ops=_counted(_spread(op.body.ops))))
        return (_rotated(spread, op.range, *_late_part(spread)) if rotate else None) or [spread]

    return rewrite(region, rule)


def _late_part(loop: ops.Loop) -> tuple[list[int], list[ops.Op]]:
    """The places of the carried accumulators, and the operations that depend on them."""
    body, counts = loop.body, use_counts(loop.body)
    awaited = {result for op in body.ops if isinstance(op, Await) for result in op.results}
    places = [i for i, value in enumerate(body.yields) if value in awaited and counts[value] == 1]
    while True:
        tainted, late = {body.params[i] for i in places}, []
        for op in body.ops:
            if tainted.intersection(free_values(op)):
                late.append(op)
                tainted.update(results(op))
        reached = [i for i, value in enumerate(body.yields) if value in tainted or i in places]
        if reached == places:
            return places, late if all(body.yields[i] in tainted for i in places) else []
        places = reached


def _left_in_flight(
    loop: ops.Loop, over: ops.Steps, places: list[int], late: list[ops.Op]
) -> list[ops.Op] | None:
    body, counts = loop.body, use_counts(loop.body)
    issues = [op for op in late if isinstance(op, Issue)]
    awaits = [op for op in late if isinstance(op, Await)]
    packed = {op.result for op in body.ops if isinstance(op, Pack)}
    if len(issues) + len(awaits) < len(late) or any(
        i.a in packed or i.places or counts[i.acc] > 1 for i in issues
    ):
        return None
    held = {value for wait in awaits for value in wait.held}
    rings = [
        op.ring for op in body.ops if isinstance(op, Acquire) and held.intersection(op.results)
    ]
    releases = tuple(Release(ring) for ring in rings)

    b = Builder(loop.at)
    with b.nested() as inner:
        for op in body.ops:
            if not isinstance(op, Await) and not (isinstance(op, Release) and op.ring in rings):
                b.add(replace(op, in_place=True) if isinstance(op, Issue) else op)
        b.add(Await((), (), pending=len(issues)))
        b.add(ops.If((), b.holds(less(0, over.symbol)), ops.Region(releases), ops.Region()))
    unfinished = {wait.results[0]: wait.values[0] for wait in awaits}
    made = tuple(replace(v) if i in places else v for i, v in enumerate(loop.results))
    b.add(
        replace(
            loop, results=made, body=replace_values(replace(body, ops=tuple(inner)), unfinished)
        )
    )
    b.add(Await(pick(loop.results, places), pick(made, places)))
    b.add(ops.If((), b.holds(less(0, over.stop)), ops.Region(releases), ops.Region()))
    return b.ops


def _spread(body: Sequence[ops.Op]) -> list[ops.Op]:
    """Issues independent products together, and waits for each as late as possible."""
    order = list(body)
    leader = next(op for op in body if isinstance(op, Issue))
    for issue in (op for op in body if isinstance(op, Issue) and op is not leader):
        place = order.index(leader) + 1
        needed = [op for op in order[place:] if set(results(op)).intersection(free_values(issue))]
        binds = any(bound_symbols(op) for op in order[place : order.index(issue)])
        if all(isinstance(op, Acquire | ops.Constant) for op in needed) and not binds:
            moved = [*needed, issue]
            order = [*order[:place], *moved, *(op for op in order[place:] if op not in moved)]
            leader = issue
    kept: list[ops.Op] = []
    waiting: list[ops.Op] = []
    for op in order:
        if isinstance(op, Await) or (waiting and isinstance(op, Release)):
            waiting.append(op)
            continue
        used = set(free_values(op))
        while any(used.intersection(results(wait)) for wait in waiting) or (
            waiting and isinstance(waiting[0], Release)
        ):
            kept.append(waiting.pop(0))
        kept.append(op)
    return [*kept, *waiting]


def _rotated(
    loop: ops.Loop, over: ops.Steps, late_places: list[int], tail: list[ops.Op]
) -> list[ops.Op] | None:
    """The body falls in three parts: early, what readies the accumulators, and late."""
    body = loop.body
    if not all(isinstance(op, Issue | Await | ops.Map | ops.View | ops.Reduce) for op in tail):
        return None
    readying = list(itertools.takewhile(lambda op: not isinstance(op, Issue), tail))
    used_late = {value for op in tail if op not in readying for value in free_values(op)}
    used_early = {value for op in body.ops if op not in tail for value in free_values(op)}
    held = [op for op in body.ops if isinstance(op, Acquire) and used_late.intersection(op.results)]
    moved = [*tail, *(op for op in held if not used_early.intersection(op.results))]
    moved += [
        op for op in body.ops if isinstance(op, Release) and any(op.ring is a.ring for a in held)
    ]
    early = [op for op in body.ops if op not in moved]
    cheap = [op for op in early if isinstance(op, _RECOMPUTED) and op.result in used_late]
    late = [op for op in body.ops if op in cheap or (op in moved and op not in readying)]
    if any(free_symbols(op).intersection(bound_symbols(other)) for op in late for other in early):
        return None

    early_places = [i for i in range(len(body.params)) if i not in late_places]
    late_yields = pick(body.yields, late_places)
    before_late = (
        *body.params,
        *(v for op in (*early, *readying) if op not in cheap for v in results(op)),
    )
    crossing = [value for value in before_late if value in used_late or value in late_yields]

    def run_early(
        state: Sequence[Value], sums: Sequence[Value], number: Expr
    ) -> tuple[list[ops.Op], tuple[Value, ...]]:
        """Gives what the rotated loop carries: the next early values, and those that cross."""
        values = dict(
            zip(
                pick(body.params, [*early_places, *late_places]),
                (*state[: len(early_places)], *sums),
                strict=True,
            )
        )
        copies = [clone(op, values, {over.symbol: number}) for op in (*early, *readying)]
        return copies, replace_values((*pick(body.yields, early_places), *crossing), values)

    def run_late(state: Sequence[Value], number: Expr) -> tuple[list[ops.Op], tuple[Value, ...]]:
        values = dict(zip(crossing, state[len(early_places) :], strict=True))
        copies = [clone(op, values, {over.symbol: number}) for op in late]
        return copies, replace_values(late_yields, values)

    prologue, inits = run_early(pick(loop.inits, early_places), pick(loop.inits, late_places), ZERO)
    params, made = (tuple(replace(value) for value in inits) for _ in range(2))
    behind, sums = run_late(params, over.symbol - 1)
    ahead, carried = run_early(params, sums, over.symbol)
    steady = ops.Region(
        _interleaved(ahead[: len(early)], behind, ahead[len(early) :]), params, carried
    )
    epilogue, sums = run_late(made, over.stop - 1)
    final = dict(
        zip((*early_places, *late_places), (*made[: len(early_places)], *sums), strict=True)
    )
    main = ops.Loop(made, replace(over, start=ONE), inits, steady, at=loop.at)
    parts = *_counted(prologue), main, *_counted(epilogue)
    whole = ops.Region(parts, (), tuple(final[i] for i in sorted(final)))

    b = Builder(loop.at)
    b.add(ops.If(loop.results, b.holds(less(0, over.stop)), whole, ops.Region(yields=loop.inits)))
    return b.ops


def _interleaved(
    ahead: list[ops.Op], behind: list[ops.Op], readying: list[ops.Op]
) -> tuple[ops.Op, ...]:
    first = next(i for i, op in enumerate(ahead) if isinstance(op, Await))
    last = max(i for i, op in enumerate(behind) if isinstance(op, Issue)) + 1
    # The next operand is packed last, when the unit has finished with the registers of this one.
    needed = {value for op in ahead for value in free_values(op)}
    packs = [op for op in ahead if isinstance(op, Pack) and op.result not in needed]
    # ptxas moves a wait up, to the first reduction or else ahead of all that it was to hide.
    if not any(isinstance(op, ops.Reduce) for op in ahead):
        final = [op for op in behind if isinstance(op, Await)][-1]
        behind = [replace(final, stays=True) if op is final else op for op in behind]
    merged = [*ahead[:first], *behind[:last], *ahead[first:], *behind[last:], *readying]
    return _counted([*(op for op in merged if op not in packs), *packs])


def _counted(body: Sequence[ops.Op]) -> tuple[ops.Op, ...]:
    """Tells each wait how many issues have come after its own."""
    issued: list[Value] = []
    kept = []
    for op in body:
        issued += [op.result] if isinstance(op, Issue) else []
        later = len(issued) - 1 - issued.index(op.values[0]) if isinstance(op, Await) else 0
        kept.append(replace(op, pending=later) if isinstance(op, Await) else op)
    return tuple(kept)
