"""What `DETERMINISTIC` rules out: all that lets the order of programs or lanes show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tiledsl import capability
from tiledsl.check.judge import Judge
from tiledsl.check.model.logic import coincide, inside
from tiledsl.check.model.places import Site
from tiledsl.errors import Diagnostic, TargetError
from tiledsl.ir import ops
from tiledsl.ir.traversal import users

_EXCHANGES = (ops.AtomicKind.EXCHANGE, ops.AtomicKind.COMPARE_EXCHANGE)
_TWO_STEPS = "write each program's part to a tile.scratch array, and combine them in a second grid"


def is_deterministic(kernel: ops.Kernel) -> bool:
    try:
        return capability.demands((text for text, _ in kernel.requires), capability.DETERMINISTIC)
    except TargetError:
        return False  # Matching refuses the kernel for that, with the cause.


def without_doubts(findings: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """`findings`, with each race that is merely possible made an error."""
    for race in findings:
        if (race.code, race.severity) == ("race", "warning"):
            message = f"DETERMINISTIC needs a proof against races, and {race.message}"
            race = replace(race, code="effect", severity="error", message=message)
        yield race


def unordered_effects(judge: Judge) -> Iterator[Diagnostic]:
    used = users(judge.model.kernel.body)
    first_atomics: dict[str, ops.AtomicKind] = {}
    for site in judge.model.sites:
        op = site.op
        if op.access.unchecked is not None:
            yield _effect(site, "tile.unchecked", "remove it, and let the races be proved")
        if isinstance(op, ops.Store) and (finding := _duplicates(judge, site)):
            yield finding
        if not isinstance(op, ops.Atomic):
            continue
        first = first_atomics.setdefault(site.array.memory, op.kind)
        if op.kind is ops.AtomicKind.ADD and site.array.dtype.is_float:
            yield _effect(site, "an atomic sum of floats, whose rounding depends on the order")
        elif op.kind in _EXCHANGES:
            yield _effect(site, "an atomic exchange, where the last to come wins")
        elif op.result in used:
            yield _effect(site, "using an atomic's result, which depends on the order")
        elif op.kind is not first:
            yield _effect(
                site, f"both atomic_{first.value} and atomic_{op.kind.value} on {site.array.name}"
            )


def _effect(site: Site, what: str, advice: str = _TWO_STEPS) -> Diagnostic:
    return Diagnostic("effect", f"DETERMINISTIC rules out {what}", site.op.at, help=advice)


def _duplicates(judge: Judge, store: Site) -> Diagnostic | None:
    substitute = judge.vocabulary.substitute
    twins = {variable: judge.vocabulary.twin(variable) for variable in store.coordinates}
    fault = [
        coincide(store.index, substitute(store.index, twins)),
        coincide(list(twins), list(twins.values())).negated(),
        inside(store.index, store.extents),
        *store.place.facts,
        *substitute(store.place.facts, twins),
    ]
    if judge.excludes(fault, judge.promises):
        return None
    what = f"a store that may name one element of {store.array.name} twice"
    finding = _effect(store, what, "take the indices from a Unique array, or use an integer atomic")
    if witness := judge.witness(fault, [*store.variables(), *twins.values()]):
        element = witness.element(store.array.name, store.index)
        detail = witness.sentence(f"it names {element} twice", blocks=True)
        return replace(finding, witness=witness.fields(array_element=element), detail=detail)
    return finding
