"""Reads a kernel from top to bottom, and notes each access and `Require` with its place."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from tiledsl.check.model.elements import WORD, Elements, range_of
from tiledsl.check.model.indices import Holds, chained, unwrapped
from tiledsl.check.model.induction import Induction
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.logic import both, coincide, either, inside, within
from tiledsl.check.model.places import Level, Place, Site, Span
from tiledsl.check.model.vocabulary import NO_PROMISES, Named, Unknown, Vocabulary
from tiledsl.check.solver import Answer, Solver
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, at_most, equal, less
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, cdiv, minimum
from tiledsl.ir.proofs import MemoryOp
from tiledsl.ir.traversal import results
from tiledsl.ir.types import Role

_SIZES = Interval(0, ops.DIM_LIMIT - 1)
_TURNS = Interval(0, 1 << 64)


@frozen()
class Input:
    """What a call or a schedule chooses."""

    name: str
    term: Expr
    variable: Sym
    is_block: bool = False


@dataclass
class Model:
    kernel: ops.Kernel
    vocabulary: Vocabulary
    solver: Solver
    root: Place
    inputs: list[Input] = field(default_factory=list)
    extents: dict[str, tuple[Expr, ...]] = field(default_factory=dict)
    """The shape of each argument."""
    counts: tuple[Condition, ...] = ()
    """That the elements of each written argument, which cannot overlap, number under 2**63."""
    sites: list[Site] = field(default_factory=list)
    demands: list[tuple[ops.Require, Place, Condition]] = field(default_factory=list)

    @cached_property
    def blocks(self) -> frozenset[Sym]:
        return frozenset(item.variable for item in self.inputs if item.is_block)

    def outline(self) -> Hashable:
        """Equal for variants of one kernel that differ only in the values that they store."""
        demands = tuple((place.facts, condition) for _, place, condition in self.demands)
        sites = tuple(site.outline() for site in self.sites)
        return (
            self.vocabulary.outline(),
            self.root.facts,
            tuple(self.extents.items()),
            demands,
            sites,
        )

    def excludes(self, facts: Iterable[Condition]) -> bool:
        """Whether it is quickly proved, without refinements, that these cannot all hold."""
        completed = self.vocabulary.complete(facts, NO_PROMISES)
        return self.solver.decide(completed, quick=True) is Answer.IMPOSSIBLE


def read(kernel: ops.Kernel, solver: Solver) -> Model:
    reader = _Reader(kernel, solver)
    reader.region(kernel.body, reader.model.root)
    return reader.model


class _Reader:
    def __init__(self, kernel: ops.Kernel, solver: Solver) -> None:
        self.vocabulary = Vocabulary()
        self.elements = Elements(self.vocabulary, kernel)
        self.model = Model(kernel, self.vocabulary, solver, Place())
        self._coordinates: dict[tuple[Expr, int], Sym] = {}
        self._declare(kernel)

    def _declare(self, kernel: ops.Kernel) -> None:
        """States what every call has been tested for."""
        model, symbols = self.model, self.model.root.symbols
        symbols.update({dim: self._input(dim.name, _SIZES) for dim in kernel.dims})
        symbols.update({symbol: self._input(symbol.name, WORD) for symbol in kernel.integers})
        for scalar in kernel.scalars:
            if not scalar.dtype.is_float:
                self.elements.inputs[scalar] = self._input(scalar.name, range_of(scalar.dtype))
        for block in kernel.blocks:
            symbols[block.size] = self._input(
                block.name, Interval(1, _SIZES.high), block.multiple_of
            )
        facts = [condition.substitute(symbols) for condition in kernel.where]
        for array in kernel.arrays:
            shape = model.extents[array.name] = tuple(e.substitute(symbols) for e in array.shape)
            facts += (within(e, 0, ops.DIM_LIMIT) for e in shape if not isinstance(e, Sym))
        facts += (
            coincide(model.extents[array.name], model.extents[array.memory])
            for array in kernel.arrays
            if array.alias_of and array.rank == len(model.extents[array.memory])
        )
        model.root = model.root.given(*facts)
        written = (array for array in kernel.arrays if array.role is not Role.IN and array.rank > 1)
        sizes = (math.prod(model.extents[array.name], start=ONE) for array in written)
        model.counts = tuple(less(size, 1 << 63) for size in sizes)

    def _input(self, name: str, range: Interval, multiple: int | None = None) -> Expr:
        variable = self.vocabulary.input(range)
        term = variable * (multiple or 1)
        self.model.inputs.append(Input(name, term, variable, is_block=multiple is not None))
        return term

    def region(self, region: ops.Region, place: Place) -> None:
        elements = self.elements
        elements.origins.update(dict.fromkeys(region.params, (None, place)))
        for op in region.ops:
            elements.origins.update(dict.fromkeys(results(op), (op, place)))
            match op:
                case ops.Load() | ops.Store() | ops.Atomic():
                    self._access(op, place)
                case ops.Bind(symbol, value):
                    place.symbols[symbol] = self.vocabulary.wrap(elements.integer(value), WORD)
                case ops.Require(condition):
                    self.model.demands.append((op, place, elements.condition(condition, place)))
                case ops.If(_, condition, then, otherwise):
                    holds = elements.truth(condition)
                    self.region(then, place.nested().given(holds))
                    self.region(otherwise, place.nested().given(holds.negated()))
                case ops.Grid(ranges, body):
                    inner = place.nested()
                    for over in ranges:
                        inner = self._enter(op, over, inner)
                    self.region(body, inner)
                case ops.Loop():
                    self._loop(op, place)

    def _access(self, op: MemoryOp, place: Place) -> None:
        shape = self.elements.extents(op.access.shape, place)
        # Accesses of equal extents share their coordinates, so that they give equal queries.
        seen: Counter[Expr] = Counter()
        at: list[Expr] = []
        for extent in shape:
            seen[extent] += 1
            at.append(ZERO if extent == ONE else self._coordinate(extent, seen[extent]))
        index, active = self.elements.access(op, place, tuple(at))
        coordinates = {c: extent for c, extent in zip(at, shape, strict=True) if isinstance(c, Sym)}
        array = op.access.array
        extents = self.model.extents.get(array.name) or self.elements.extents(array.shape, place)
        place = place.given(inside(at, shape), active)
        index = chained(self._exact(index, place), self._holds(place))
        self.model.sites.append(Site(len(self.model.sites), op, place, coordinates, index, extents))

    def _holds(self, place: Place) -> Holds:
        facts = place.facts + self.model.counts
        return lambda condition: self.model.excludes([condition.negated(), *facts])

    def _exact(self, terms: Iterable[Expr], place: Place) -> tuple[Expr, ...]:
        return tuple(unwrapped(term, self.vocabulary, self._holds(place)) for term in terms)

    def _coordinate(self, extent: Expr, occurrence: int) -> Sym:
        if (extent, occurrence) not in self._coordinates:
            range = Interval(0, self.vocabulary.interval(extent).high - 1)
            self._coordinates[extent, occurrence] = self.vocabulary.variable(range)
        return self._coordinates[extent, occurrence]

    def _loop(self, op: ops.Loop, place: Place) -> None:
        inner = self._enter(op, op.range, place)
        running = self.vocabulary.unknown(Unknown(op, inner.counters, Interval(0, 1)))
        reached = either(equal(inner.levels[-1].turn, 0), less(0, running))
        self.region(op.body, inner.given(reached) if op.breaks else inner)
        induction = Induction(self.elements, self.model.excludes, op, inner)
        induction.solve_carried()
        induction.bound_carried()
        induction.start_carried()
        if op.breaks:
            induction.solve_running(running)

    def _enter(self, owner: ops.Loop | ops.Grid, over: ops.Range | None, place: Place) -> Place:
        match over:
            case ops.Spans():
                return self._spans(owner, over, place)
            case ops.Steps():
                return self._steps(owner, over, place)
        counter = self.vocabulary.variable(_TURNS)
        return place.nested(Level(owner, None, counter, None, counter)).given(at_most(0, counter))

    def _ends(self, place: Place, *ends: Expr) -> tuple[Expr, ...]:
        return self._exact(self.elements.extents(ends, place), place)

    def _steps(self, owner: ops.Loop | ops.Grid, over: ops.Steps, place: Place) -> Place:
        start, stop, step = self._ends(place, over.start, over.stop, over.step)
        first, last = self._interval(start), self._interval(stop)
        rising = self.vocabulary.interval(step).low >= 0
        range = Interval(first.low, last.high - 1) if rising else first.hull(last)
        if (start, step) == (ZERO, ONE):
            value = counter = self.vocabulary.variable(range)
        else:
            counter = self.vocabulary.variable(_TURNS)
            value = self.vocabulary.define(Named(start + counter * step), range)
        upward = both(less(0, step), within(value, start, stop))
        downward = both(less(step, 0), within(value, stop + 1, start + 1))
        level = Level(owner, user_name(over.symbol), counter, -((start - stop) // step), value)
        inner = place.nested(level).given(at_most(0, counter), either(upward, downward))
        inner.symbols[over.symbol] = value
        return inner

    def _interval(self, end: Expr) -> Interval:
        low, high = self.vocabulary.interval(end)
        return Interval(max(low, WORD.low), min(high, WORD.high))

    def _spans(self, owner: ops.Loop | ops.Grid, over: ops.Spans, place: Place) -> Place:
        low, high, size = self._ends(place, over.low, over.high, over.size)
        range = Interval(self._interval(low).low, self._interval(high).high - 1)
        number = self.vocabulary.variable(Interval(0, range.high - range.low))
        start = self.vocabulary.define(Named(low + number * size), range)
        length = self.vocabulary.define(
            Named(minimum(size, high - start)), Interval(1, self.vocabulary.interval(size).high)
        )
        span = Span(low, high, size, length, over.reverse)
        level = Level(owner, user_name(over.start), number, cdiv(high - low, size), start, span)
        inner = place.nested(level).given(at_most(0, number), within(start, low, high))
        ordinal = self.vocabulary.wrap(number, WORD)
        inner.symbols.update({over.number: ordinal, over.start: start, over.length: length})
        return inner


def user_name(symbol: Sym) -> str:
    """Without the part of a span that it is, or the number that tells it from a namesake."""
    return re.split("[.#]", symbol.name)[0]
