"""That no two programs of a grid touch one element, unless both read or both are atomic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tiledsl.check.determinism import is_deterministic
from tiledsl.check.footprints import Footprint, footprint
from tiledsl.check.judge import Doubt, Judge, Witness
from tiledsl.check.model.logic import TRUE, both, either
from tiledsl.check.model.places import Level, Site
from tiledsl.errors import Diagnostic, Position
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, at_most, equal, less
from tiledsl.ir.dtypes import Kind
from tiledsl.ir.expr import Sym
from tiledsl.ir.primitives import INTEGERS
from tiledsl.ir.types import Array, Refinement

_SEPARATE = "pass a separate array for the output"
_REFINEMENTS = {
    Refinement.UNIQUE: ({Kind.SIGNED}, "no value occurs twice"),
    Refinement.SORTED: (INTEGERS, "it never decreases"),
}


def races(judge: Judge, memory: str) -> list[Diagnostic]:
    """At most one finding for each write to this memory in the source."""
    groups: dict[ops.Op, list[Site]] = {}
    for site in judge.model.sites:
        if site.array.memory == memory and site.place.launch and site.op.access.unchecked is None:
            groups.setdefault(site.place.launch, []).append(site)
    search = _Search(judge)
    for sites in groups.values():
        stores, atomics, loads = (
            [site for site in sites if isinstance(site.op, kind)]
            for kind in (ops.Store, ops.Atomic, ops.Load)
        )
        for writes, others in ((stores, stores), (stores, atomics), (stores + atomics, loads)):
            if writes and others:
                search.compare(*(footprint(side, judge.model) for side in (writes, others)))
    return list(search.findings.values())


class _Search:
    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.findings: dict[Position | Site, Diagnostic] = {}

    def compare(self, writes: Footprint, others: Footprint) -> None:
        if not any(self._open(site) for site in writes.sites):
            return
        if writes.sites[-1].number < others.sites[0].number and not others.sites[0].reads:
            return  # Two stores are compared once, under the later one.
        groups = bool(writes.halves or others.halves)
        for depth, stop in _grids(writes.sites[0].place.levels):
            fault = self._collision(writes, others, depth, stop)
            if self.judge.excludes(fault, self.judge.promises, quick=groups):
                continue
            if not groups:
                if self._open(writes.sites[0]):
                    self._report(writes.sites[0], others.sites[0], fault, depth, stop)
                continue
            split = len(writes.sites) >= len(others.sites)
            for half in (writes if split else others).halves:
                self.compare(*((half, others) if split else (writes, half)))
            return

    def _open(self, write: Site) -> bool:
        """Whether more could be learnt of this write. One that rests on contents has no witness."""
        found = self.findings.get(write.op.at or write)
        if found is None or found.severity == "error":
            return found is None
        return not self.judge.vocabulary.unknowns(write.index) or bool(write.array.alias_of)

    def _twins(self, sites: Sequence[Site], depth: int) -> dict[Sym, Sym]:
        return {v: self.judge.vocabulary.twin(v) for site in sites for v in site.variables(depth)}

    def _collision(self, a: Footprint, b: Footprint, depth: int, stop: int) -> list[Condition]:
        """Two programs that first differ in the grid of these levels meet on an element."""
        substitute, twins = self.judge.vocabulary.substitute, self._twins(b.sites, depth)
        meet: list[Condition] = []
        for x, y in zip(a.box, b.box, strict=False):
            if x and y:
                low, high = substitute(y, twins)
                single = x[0] == x[1] and low == high
                meet += [equal(x[0], low)] if single else [at_most(x[0], high), at_most(low, x[1])]
        # What stands before an inner grid belongs to each of its programs.
        if b.grid_depth > depth:
            levels = a.sites[0].place.levels[depth:stop]
            meet.append(either(*(self._apart(x, self._twin(x, twins)) for x in levels)))
        return [*meet, *a.facts, *substitute(b.facts, twins)]

    def _twin(self, level: Level, twins: dict[Sym, Sym]) -> Level:
        substitute = self.judge.vocabulary.substitute
        counter = twins.get(level.counter, level.counter)
        (value,) = substitute([level.value], twins)
        span = level.span and replace(level.span, length=substitute([level.span.length], twins)[0])
        return replace(level, counter=counter, value=value, span=span)

    def _apart(self, first: Level, second: Level) -> Condition:
        """Spans are told apart without multiplying by their size, which keeps this linear."""

        def before(a: Level, b: Level) -> Condition:
            clear = at_most(a.value + a.span.size, b.value) if a.span else TRUE
            return both(less(a.counter, b.counter), clear)

        return either(before(first, second), before(second, first))

    def _report(
        self, write: Site, other: Site, fault: list[Condition], depth: int, stop: int
    ) -> None:
        judge, twins = self.judge, self._twins([other], depth)
        levels = write.place.levels[depth:stop]
        if levels[0] not in other.place.levels:
            several = either(*(less(1, level.count) for level in levels if level.count))
            fault = [several, *fault]
        witness = judge.witness(fault, [*write.variables(), *map(judge.vocabulary.twin, twins)])
        if witness:
            theirs = [self._twin(level, twins) for level in other.place.levels]
            finding = _refuted(write, other, theirs, witness)
        else:
            finding = self._unproved(write, other, fault)
        key = write.op.at or write
        if finding.severity == "error" or key not in self.findings:
            self.findings[key] = finding

    def _unproved(self, write: Site, other: Site, fault: list[Condition]) -> Diagnostic:
        name = write.array.name
        act = f"two programs may write one element of {name}"
        if not other.writes:
            act = f"one program may write an element of {name} that another reads"
        act += _where(other, write)
        if other.array.name != name:
            message = f"{name} and {other.array.name} are the same array, which is not proved safe"
            return Diagnostic("race", message, write.op.at, detail=act, help=_SEPARATE)
        ways = [*self._refinements(write, other)]
        doubt = self.judge.doubt(fault, self.judge.promises)
        if doubt is Doubt.WRAPPING:
            ways = ["widen the index with .astype(i64)", "bound the sizes with where=[...]"]
        ways += ["use tile.atomic_add or another atomic"] if other.writes else []
        if not is_deterministic(self.judge.model.kernel):
            ways.append('put it under `with tile.unchecked("why this is safe"):`')
        return Diagnostic(
            "race", act, write.op.at, "warning", detail=doubt.value, help=", or ".join(ways) or None
        )

    def _refinements(self, write: Site, other: Site) -> Iterator[str]:
        """The promises that would settle the race, each found by trying it."""
        vocabulary = self.judge.vocabulary
        a, b = (footprint([site], self.judge.model) for site in (write, other))
        faults = [self._collision(a, b, *grid) for grid in _grids(write.place.levels)]
        unknowns = vocabulary.unknowns(fact for fault in faults for fact in fault).values()
        for array in dict.fromkeys(u.source for u in unknowns if isinstance(u.source, Array)):
            for refinement, (kinds, meaning) in _REFINEMENTS.items():
                promises = {**self.judge.promises, array: refinement}
                if array.dtype.kind in kinds and all(
                    self.judge.excludes(fault, promises, quick=True) for fault in faults
                ):
                    yield f"declare {array.name} as {refinement.value}[{array.dtype}] if {meaning}"


def _grids(levels: Sequence[Level]) -> Iterator[tuple[int, int]]:
    """The stretch of levels that each grid has."""
    owners = [level.owner for level in levels]
    for owner in dict.fromkeys(level.owner for level in levels if level.parallel):
        yield owners.index(owner), owners.index(owner) + owners.count(owner)


def _where(other: Site, write: Site) -> str:
    here, there = write.op.at, other.op.at
    return f" at line {there.line}" if here and there and there.line != here.line else ""


def _refuted(write: Site, other: Site, theirs: list[Level], witness: Witness) -> Diagnostic:
    element = witness.element(write.array.name, write.index)
    ours = [level for level in write.place.levels if level.parallel]
    theirs = [level for level in theirs if level.parallel]
    pairs = [
        (a, b)
        for a, b in zip(ours, theirs, strict=False)
        if witness[a.counter] != witness[b.counter]
    ]
    if other.writes:
        message = f"two programs write {element}{_where(other, write)}"
    else:
        alias = f" as {other.array.name}" if other.array.name != write.array.name else ""
        message = (
            f"one program writes {element} while another reads it{alias}{_where(other, write)}"
        )
    if pairs:
        first, second = (witness.turns(side) for side in zip(*pairs, strict=True))
        programs = f"the program with {first} and the program with {second}"
    else:
        programs = f"each program with {witness.turns(theirs)} makes that read"
    if other.array.name != write.array.name:
        advice = _SEPARATE
    elif isinstance(other.op, ops.Atomic):
        advice = "store in one grid loop, and use atomics in the next"
    elif other.writes:
        names = " and ".join(a.name or "it" for a, _ in pairs)
        advice = f"loop over {names} inside the grid, or use tile.atomic_add"
    else:
        advice = "write to another array, or read in one grid loop and write in the next"
    fields = witness.fields(
        array_element=element,
        first_program=witness.turns(ours),
        second_program=witness.turns(theirs),
    )
    return Diagnostic(
        "race", message, write.op.at, witness=fields, detail=witness.sentence(programs), help=advice
    )
