"""What becomes known of a loop once its body has been read.

i = 0                      on turn t, i is 4 * t,
while i < N:          ->   and the turn happens if t == 0 or 4 * (t - 1) < N
    i += 4
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tiledsl.check.model.elements import WORD, Elements, range_of
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.logic import FALSE, both
from tiledsl.check.model.places import Place
from tiledsl.check.model.vocabulary import Choice, Named, Unknown, Wrapped
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, at_most, equal, less
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, maximum, minimum

_DEEPEST_UPDATE = 6


class _Bound(NamedTuple):
    symbol: Sym
    first: Expr
    after: Expr
    rises: bool

    def admits(self, value: Expr) -> Condition:
        return at_most(self.first, value) if self.rises else at_most(value, self.first)


class Induction:
    """`body` is the place inside the loop, on any turn of its range."""

    def __init__(
        self,
        elements: Elements,
        excludes: Callable[[list[Condition]], bool],
        loop: ops.Loop,
        body: Place,
    ) -> None:
        self._elements, self._vocabulary, self._excludes = elements, elements.vocabulary, excludes
        self._loop, self._body, self._level = loop, body, body.levels[-1]
        self._ends = elements.truth(loop.body.yields[-1]) if loop.breaks else FALSE

    def solve_carried(self) -> None:
        """Gives a closed form to each integer that grows by a fixed step."""
        loop, elements = self._loop, self._elements
        for carried, init, update in zip(
            loop.body.params, loop.inits, loop.body.yields, strict=False
        ):
            for symbol, at in list(elements.unknowns.get(carried, {}).items()):
                first, after = elements.integer(init, at), elements.integer(update, at)
                if form := self._closed_form(symbol, first, after, range_of(carried.dtype)):
                    self._vocabulary.redefine(symbol, Named(form))

    def bound_carried(self) -> None:
        """Of the other scalars, finds those that never go below their first value, or above."""
        loop, elements = self._loop, self._elements
        if not any(carried in elements.unknowns for carried in loop.body.params):
            return
        guesses = [
            _Bound(now, elements.integer(init), elements.integer(update), rises)
            for carried, init, update in zip(
                loop.body.params, loop.inits, loop.body.yields, strict=False
            )
            if carried.dtype.is_integer and not carried.shape
            if isinstance(now := elements.integer(carried), Sym)
            if isinstance(self._vocabulary.meanings[now], Unknown)
            for rises in (True, False)
        ]
        while True:
            premise = both(self._ends.negated(), *(g.admits(g.symbol) for g in guesses))
            kept = [guess for guess in guesses if self._always(premise, guess.admits(guess.after))]
            if kept == guesses:
                break
            guesses = kept
        for symbol, first, _, rises in kept:
            free = self._vocabulary.unknown(Unknown((loop, symbol), self._body.counters, WORD))
            later = (maximum if rises else minimum)(free, first)
            self._vocabulary.redefine(symbol, self._starting(first, later))

    def start_carried(self) -> None:
        """What has no closed form is still known on the first turn, where most faults show."""
        loop, elements, vocabulary = self._loop, self._elements, self._vocabulary
        for carried, init in zip(loop.body.params, loop.inits, strict=True):
            for symbol, at in list(elements.unknowns.get(carried, {}).items()):
                meaning = vocabulary.meanings[symbol]
                if isinstance(meaning, Unknown):
                    later = vocabulary.unknown(replace(meaning, source=(loop, carried)))
                    vocabulary.redefine(symbol, self._starting(elements.integer(init, at), later))

    def _starting(self, first: Expr, later: Expr) -> Choice:
        return Choice(equal(self._level.turn, 0), first, later)

    def _closed_form(self, symbol: Sym, first: Expr, after: Expr, range: Interval) -> Expr | None:
        vocabulary = self._vocabulary
        for outcome in self._outcomes(after, _DEEPEST_UPDATE):
            step = outcome - symbol
            if self._level.counter in vocabulary.reach([step]):
                continue
            exact = first + self._level.turn * step
            if self._always(self._ends.negated(), equal(after, outcome)):
                return exact
            if self._always(self._ends.negated(), equal(after, vocabulary.wrap(outcome, range))):
                return vocabulary.wrap(exact, range)
        return None

    def _outcomes(self, term: Expr, depth: int) -> Iterator[Expr]:
        """What `term` is along each of its branches, if it does not wrap."""
        match self._vocabulary.meanings.get(term) if isinstance(term, Sym) and depth else None:
            case Choice(_, then, otherwise):
                yield from self._outcomes(then, depth - 1)
                yield from self._outcomes(otherwise, depth - 1)
            case Wrapped(expr, _):
                yield expr
            case _:
                yield term

    def solve_running(self, running: Sym) -> None:
        """Says when a turn after the first happens, in a loop that can break."""
        forward = -1 if self._level.reverse else 1
        goes_on = self._shifted(self._ends, -forward).negated()
        # If the reason to stop never goes away, then no turn before the last one stopped either.
        if not self._always(self._ends, self._shifted(self._ends, forward)):
            earlier = Unknown((self._loop, running), self._body.counters, Interval(0, 1))
            goes_on = both(goes_on, less(0, self._vocabulary.unknown(earlier)))
        self._vocabulary.redefine(running, Choice(goes_on, ONE, ZERO))

    def _shifted(self, condition: Condition, turns: int) -> Condition:
        counter = self._level.counter
        return self._vocabulary.substitute([condition], {counter: counter + turns})[0]

    def _always(self, premise: Condition, conclusion: Condition) -> bool:
        return self._excludes([conclusion.negated(), premise, *self._body.facts])
