"""That each `Out` is written completely, and that no element of it is read before then.

"Some turn of some loop writes this element" is proved by naming the turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tiledsl.check.inverse import invert
from tiledsl.check.judge import Judge, Witness
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.logic import FALSE, both, coincide, conjuncts, either, inside
from tiledsl.check.model.places import Site
from tiledsl.check.model.vocabulary import NO_PROMISES
from tiledsl.check.solver import Answer, Values
from tiledsl.check.writers import Writer, before, beside, writer_of
from tiledsl.errors import Diagnostic
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Compare, Condition, Relation
from tiledsl.ir.expr import Expr, Sym, as_expr
from tiledsl.ir.traversal import users
from tiledsl.ir.types import Array

_ZEROS = "it starts as zeros where the call allocates it"
_MOST_ROUNDS = 8
"""How many candidate witnesses are tried, when the guessed turns are not all that write."""


@frozen()
class _Need:
    """An element that must have been written, whenever `facts` hold."""

    element: tuple[Expr, ...]
    facts: tuple[Condition, ...]
    variables: tuple[Sym, ...]


def coverage(judge: Judge, array: Array, raced: bool) -> Iterator[Diagnostic]:
    """Unless a race on it is refuted, nothing exactly if its first contents cannot matter."""
    model = judge.model
    sites = [site for site in model.sites if site.array.name == array.name]
    extents = model.extents[array.name]
    element = tuple(judge.vocabulary.variable(Interval(0, ops.DIM_LIMIT)) for _ in extents)
    facts = model.root.facts + conjuncts(inside(element, extents))
    if any(judge.vocabulary.wraps(site.place.facts + site.index) for site in sites):
        facts += model.counts
    writes = [site for site in sites if site.writes]
    writers = [writer_of(judge.vocabulary, site) for site in writes]
    verdict = _settle(judge, _Need(element, facts, element), writers, ())
    if verdict is not True:
        yield _unwritten(judge, array, element, verdict or None)
    for site in sites:
        finding = _read_back(judge, site, writes) if _needs_old_value(judge, site) else None
        # A read that only another program's write could serve has been reported as a race.
        if finding and not (raced and finding.severity == "note"):
            yield finding


def overwritten(judge: Judge, array: Array) -> bool:
    """Whether each element that is read is proved to have been written, so zeros cannot matter."""
    sites = [site for site in judge.model.sites if site.array.name == array.name]
    if any(isinstance(site.op, ops.Atomic) for site in sites):
        return False
    stores = [site for site in sites if site.writes]
    return all(
        _misses(judge, _need_of(read), _writers_before(judge, read, stores)) is None
        for read in sites
        if read.reads
    )


def _needs_old_value(judge: Judge, site: Site) -> bool:
    if isinstance(site.op, ops.Atomic) and site.op.kind is ops.AtomicKind.EXCHANGE:
        return site.op.result in users(judge.model.kernel.body)
    return site.reads


def _need_of(read: Site) -> _Need:
    facts = read.place.facts + conjuncts(inside(read.index, read.extents))
    return _Need(read.index, facts, read.variables())


def _writers_before(judge: Judge, read: Site, stores: list[Site]) -> list[Writer]:
    return [each for store in reversed(stores) for each in before(judge.vocabulary, store, read)]


def _read_back(judge: Judge, read: Site, stores: list[Site]) -> Diagnostic | None:
    need = _need_of(read)
    earlier = (store for store in reversed(stores) if store.number < read.number)
    if any(s.index == read.index and set(s.place.facts) <= set(need.facts) for s in earlier):
        return None
    writers = _writers_before(judge, read, stores)
    rivals = [
        beside(judge.vocabulary, s, read)
        for s in stores
        if read.place.launch is s.place.launch and not _needs_old_value(judge, s)
    ]
    verdict = _settle(judge, need, writers, rivals)
    return None if verdict is True else _read_early(read, verdict or None)


def _settle(
    judge: Judge, need: _Need, writers: Sequence[Writer], rivals: Sequence[Writer]
) -> bool | Witness:
    """True if `writers` are proved to meet the need, else a witness that not even `rivals` do."""
    misses = _misses(judge, need, writers)
    return True if misses is None else _refute(judge, need, writers, rivals, misses)


def _misses(judge: Judge, need: _Need, writers: Sequence[Writer]) -> list[Condition] | None:
    """When each guessed turn of `writers` misses the element. None if they cannot all do so."""
    misses: list[Condition] = []
    for last in (False, True):
        for writer in writers:
            miss = _miss(judge, need, writer, _guess(judge, need, writer, last))
            if miss == FALSE:
                return None
            misses += [] if miss in misses else [miss]
        if judge.excludes([*misses, *need.facts], judge.promises):
            return None
    return misses


def _guess(judge: Judge, need: _Need, writer: Writer, last: bool) -> dict[Sym, Expr]:
    aims = [term - wanted for term, wanted in zip(writer.index, need.element, strict=True)]
    equalities = (f for f in writer.facts if isinstance(f, Compare) and f.relation is Relation.EQ)
    stages = [aims] if last else [aims, [fact.left - fact.right for fact in equalities]]
    return invert(judge.model, writer.counts, stages, last)


def _miss(judge: Judge, need: _Need, writer: Writer, turn: Mapping[Sym, Expr]) -> Condition:
    """When the writer, on this turn, does not write the element."""
    hit = [*writer.facts, coincide(writer.index, need.element)]
    parts = conjuncts(*judge.vocabulary.substitute(hit, turn))
    failures = (part.negated() for part in parts if part not in need.facts)
    return either(
        *(f for f in failures if not judge.excludes([f, *need.facts], NO_PROMISES, quick=True))
    )


def _refute(
    judge: Judge,
    need: _Need,
    writers: Sequence[Writer],
    rivals: Sequence[Writer],
    misses: list[Condition],
) -> bool | Witness:
    # Where the contents steer a write, sizes for which it cannot run at all are the caller's
    # business: with no segments, no offsets could cover the rows.
    steered = [w for w in writers if judge.vocabulary.unknowns(w.facts + w.index)]
    runs = [either(*(both(*writer.facts) for writer in steered))] if steered else []
    elsewhere = [_miss(judge, need, r, _guess(judge, need, r, False)) for r in rivals]
    confirmed = None
    for _ in range(_MOST_ROUNDS):
        # Shrinking is slow, so it waits until there is something to shrink.
        fault = [*misses, *elsewhere, *need.facts]
        witness = judge.witness(fault, need.variables, runs, roughly=confirmed is None)
        if witness is None:
            break
        variables = (*(item.variable for item in judge.model.inputs), *need.variables)
        fixed = {variable: as_expr(witness[variable]) for variable in variables}
        for writer in (*writers, *rivals):
            hit = [coincide(writer.index, need.element), *writer.facts]
            found = judge.example(judge.vocabulary.substitute(hit, fixed), judge.promises)
            if found is Answer.UNDECIDED:
                return confirmed or False
            if isinstance(found, Values):
                turn = {variable: as_expr(found[variable]) for variable in writer.counts}
                miss = _miss(judge, need, writer, turn)
                (misses if writer in writers else elsewhere).append(miss)
                break
        else:
            if confirmed:
                return witness
            confirmed = witness
    return confirmed or judge.excludes([*misses, *need.facts], judge.promises)


def _unwritten(
    judge: Judge, array: Array, element: Sequence[Expr], witness: Witness | None
) -> Diagnostic:
    at = judge.model.kernel.at
    if witness is None:
        message = f"{array.name} is not proved to be written completely"
        return Diagnostic("coverage", message, at, "note", detail=_ZEROS)
    missed = witness.element(array.name, element)
    return Diagnostic(
        "coverage",
        f"{missed} is never written",
        at,
        witness=witness.fields(array_element=missed),
        detail=witness.sentence("", blocks=True),
        help=f"write all of {array.name}, or declare it InOut if the rest is to stay as it is",
    )


def _read_early(read: Site, witness: Witness | None) -> Diagnostic:
    name = read.array.name
    if witness is None:
        message = f"this element of {name} is not proved to have been written before"
        return Diagnostic("coverage", message, read.op.at, "note", detail=_ZEROS)
    element, turns = witness.element(name, read.index), witness.turns(read.place.levels)
    return Diagnostic(
        "coverage",
        f"{element} is read before it is written",
        read.op.at,
        witness=witness.fields(array_element=element, loop_variables=turns),
        detail=witness.sentence(turns and f"at {turns}"),
        help=f"an Out has no first value: store to {name} before this, or declare it InOut",
    )
