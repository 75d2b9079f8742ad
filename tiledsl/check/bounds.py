"""Obligations on one place: that an index stays in its array, and what a `Require` states."""

from __future__ import annotations

from collections.abc import Iterator

from tiledsl.check.judge import Judge, Witness
from tiledsl.check.model.logic import within
from tiledsl.check.model.places import Site
from tiledsl.check.model.vocabulary import NO_PROMISES
from tiledsl.errors import Diagnostic
from tiledsl.ir.conditions import Condition
from tiledsl.ir.types import Refinement


def needed_guards(judge: Judge, site: Site) -> tuple[int, ...]:
    """The axes not proved in range. Memory safety rests on this, so it trusts no refinement."""
    access = site.op.access
    return tuple(
        axis
        for axis in access.guarded
        if not judge.excludes(_leaves(site, axis), NO_PROMISES, quick=access.may_leave)
    )


def bounds_finding(judge: Judge, site: Site, axes: tuple[int, ...]) -> Diagnostic | None:
    if not axes or site.op.access.may_leave:
        return None
    for axis in axes:
        if witness := judge.witness(_leaves(site, axis), site.variables()):
            return _refuted(site, axis, witness)
    effect = (
        "writes nothing"
        if site.writes
        else f"reads {-(site.array.refinement is Refinement.UNIQUE)}"
    )
    return Diagnostic(
        "bounds",
        f"the index on axis {', '.join(map(str, axes))} of {site.array.name} is guarded",
        site.op.at,
        "note",
        detail=f"{judge.doubt(_leaves(site, axes[0]), NO_PROMISES)}; out of range, it {effect}",
    )


def unmet_requirements(judge: Judge) -> Iterator[Diagnostic]:
    """Only the first of each line, since one wrong extent upsets all that is made from it."""
    failed: set[object] = set()
    for op, place, condition in judge.model.demands:
        line = op.at and (op.code, op.at.file, op.at.line, op.at.caller)
        fault = [condition.negated(), *place.facts]
        if line in failed or judge.excludes(fault, NO_PROMISES):
            continue
        failed.add(line or op)
        if witness := judge.witness(fault, place.counters):
            turns = witness.turns(place.levels)
            fields, detail = (
                witness.fields(loop_variables=turns),
                witness.sentence(turns and f"at {turns}"),
            )
        else:
            fields, detail = None, f"this is not proved: {judge.doubt(fault, NO_PROMISES)}"
        yield Diagnostic(op.code, op.message, op.at, witness=fields, detail=detail, help=op.help)


def _leaves(site: Site, axis: int) -> list[Condition]:
    return [within(site.index[axis], 0, site.extents[axis]).negated(), *site.place.facts]


def _refuted(site: Site, axis: int, witness: Witness) -> Diagnostic:
    name, turns = site.array.name, witness.turns(site.place.levels)
    if witness[site.index[axis]] < 0:
        fault = f"index {witness[site.index[axis]]} is negative, and does not wrap"
    else:
        fault = (
            f"index {witness[site.index[axis]]} is past the length {witness[site.extents[axis]]}"
        )
    way_out = "mask it with tile.store(..., where=)" if site.writes else "use tile.load(..., fill=)"
    return Diagnostic(
        "bounds",
        f"a {'write to' if site.writes else 'read of'} {name} leaves it on axis {axis}",
        site.op.at,
        witness=witness.fields(loop_variables=turns),
        detail=witness.sentence(f"at {turns}, {fault}" if turns else fault),
        help=f"keep the index in 0:{site.array.shape[axis]} by the loop's bounds or by "
        f"@tile.kernel(where=[...]), or {way_out}",
    )
