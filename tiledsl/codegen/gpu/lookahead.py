"""Lets the threads that compute fill their own rings, some iterations ahead.

A producer pays only where it can hand its registers over and leave the copying to an engine.

                                    loop j in range(slots - 1): fill ring for j; commit
    loop i:                         loop i:
        fill ring for i                 drain all but slots - 2
        acquire ring         =>         fill ring for i + slots - 1; commit
        ...                             acquire ring
        release ring                    ...

Rings that are held one after the other take turns: each is filled while the next is in use, so one
slot of each is enough.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tiledsl.codegen.gpu.staged import Acquire, Fetch, Fill, Issue, Release, Stage
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, as_expr
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import clone, map_regions, walk


@frozen(eq=False)
class Commit(ops.Op):
    """Closes a group of fills, which may be empty."""


@frozen(eq=False)
class Drain(ops.Op):
    """Waits until all threads are here, and all but their latest `pending` groups have landed."""

    pending: int = 0


def look_ahead(region: ops.Region) -> ops.Region:
    kept: list[ops.Op] = []
    for op in region.ops:
        if isinstance(op, Fill):
            kept += [Drain(), op, Commit(), Drain()]
        else:
            early = isinstance(op, ops.Loop) and _filled_early(op)
            kept += early or [map_regions(op, look_ahead)]
    return replace(region, ops=tuple(kept))


def _turns(body: ops.Region) -> list[list[Fill]]:
    """The fills of the rings that are held together, for each stretch in which some are."""
    turns: list[list[Fill]] = []
    held = 0
    for op in body.ops:
        if isinstance(op, Fill):
            turns += [] if held else [[]]
            turns[-1].append(op)
        held += isinstance(op, Fill) - isinstance(op, Release)
    return turns


def _filled_early(loop: ops.Loop) -> list[ops.Op] | None:
    body, over, turns = loop.body, loop.range, _turns(loop.body)
    is_nested = any(isinstance(op, Fill) and op not in body.ops for op in walk(body))
    if not turns or is_nested or not isinstance(over, ops.Steps):
        return None
    slots = turns[0][0].ring.slots
    if (groups := len(turns) * slots) < 2:
        return None

    def filling(turn: Sequence[Fill], number: Expr) -> list[ops.Op]:
        needed = prune(ops.Region(body.ops), lambda op: op in turn)
        bound = (op.symbol for op in needed.ops if isinstance(op, ops.Bind))
        symbols = {over.symbol: number, **{s: Sym(f"{s}#ahead") for s in bound}}
        b = Builder(turn[0].at)
        b.add(
            ops.If((), b.holds(less(number, over.stop)), clone(needed, {}, symbols), ops.Region())
        )
        return [*b.ops, Commit()]

    early = Sym(f"{over.symbol}#early")
    rounds = itertools.chain.from_iterable(filling(turn, early) for turn in turns)
    start = ops.Steps(early, ZERO, as_expr(slots - 1), ONE)
    prologue = [Drain(), ops.Loop((), start, (), ops.Region(tuple(rounds)), at=loop.at)]
    for turn in turns[:-1]:
        prologue += filling(turn, as_expr(slots - 1))

    # Once all threads have come to a turn, the one before it has a free slot.
    openers = {turn[0]: place for place, turn in enumerate(turns)}
    steady: list[ops.Op] = []
    for op in body.ops:
        if not isinstance(op, Fill):
            steady.append(op)
        elif (place := openers.get(op)) is not None:
            number = over.symbol + slots - (place == 0)
            steady += [Drain(groups - 2), *filling(turns[place - 1], number)]
    return [*prologue, replace(loop, body=replace(body, ops=tuple(steady)))]


def after_rings(region: ops.Region) -> set[ops.Op]:
    """The operations at the end of a program, when no tile is in shared memory any more."""
    grids = [op for op in walk(region) if isinstance(op, ops.Grid)]

    def is_plain(op: ops.Op) -> bool:
        sharing = Fill | Acquire | Release | Fetch | Stage | Issue
        return not any(isinstance(inner, sharing) for inner in walk(ops.Region((op,))))

    last = itertools.takewhile(is_plain, reversed(grids[0].body.ops)) if len(grids) == 1 else ()
    return set(walk(ops.Region(tuple(last))))
