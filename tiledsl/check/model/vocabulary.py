"""The symbols of the logic, and what each one means.

A *variable* is free: a dim, a scalar, a block size, a loop's count of turns, a position in a tile.
Every other symbol is a function of variables, and equal definitions share one symbol. So renaming
variables yields a second program, which agrees with the first wherever it must. No definition
rules out any value of the variables, so adding one to a query never proves anything by itself.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tiledsl.check.model.intervals import Interval, interval
from tiledsl.check.model.logic import FALSE, TRUE, both, coincide, either, join, symbols, within
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition, Junction, at_most, equal, less
from tiledsl.ir.expr import Atom, Expr, Sym, as_expr
from tiledsl.ir.types import Array, Refinement

_DEEPEST_DEFINITION = 10
"""A query leaves out what lies further back. That can lose a proof, but cannot make one."""

Term = TypeVar("Term", bound=Expr | Condition)


@frozen()
class Named:
    """`expr`, under a name that keeps the products that it enters short."""

    expr: Expr


@frozen()
class Wrapped:
    """`expr`, wrapped into `range`."""

    expr: Expr
    range: Interval


@frozen()
class Choice:
    condition: Condition
    then: Expr
    otherwise: Expr


@frozen()
class Unknown:
    """Some function of `arguments`: an array's contents, or arithmetic that is not modelled."""

    source: Hashable
    """An `Array` exactly if this is an element of one that nothing writes during the call."""
    arguments: tuple[Expr, ...]
    range: Interval


Meaning = Named | Wrapped | Choice | Unknown
Promises = Mapping[Array, Refinement]
NO_PROMISES: Promises = {}


class Vocabulary:
    def __init__(self) -> None:
        self.meanings: dict[Sym, Meaning] = {}
        self.limits: dict[Sym, Condition] = {}
        self._symbols: dict[Meaning, Sym] = {}
        self._intervals: dict[Atom, Interval] = {}
        self._definitions: dict[Sym, tuple[Condition, tuple[Sym, ...]]] = {}
        self._certainties: dict[Sym, Condition] = {}
        self._mentions: dict[int, tuple[Expr | Condition, tuple[Sym, ...]]] = {}
        self._twins: dict[Sym, Sym] = {}

    def variable(self, range: Interval) -> Sym:
        """`range` holds wherever the variable is in scope, and is not itself a fact."""
        symbol = Sym(f"v{len(self._intervals)}")
        self._intervals[symbol] = Interval(range.low, max(range))
        return symbol

    def input(self, range: Interval) -> Sym:
        """A variable that a call or a schedule chooses, and that is always in `range`."""
        symbol = self.variable(range)
        self.limits[symbol] = within(symbol, range.low, range.high + 1)
        return symbol

    def twin(self, variable: Sym) -> Sym:
        """The variable's counterpart in another program, or on another turn of a loop."""
        if variable not in self._twins:
            self._twins[variable] = self.variable(self._intervals[variable])
        return self._twins[variable]

    def define(self, meaning: Meaning, range: Interval) -> Sym:
        if meaning not in self._symbols:
            self._symbols[meaning] = symbol = self.variable(range)
            self.meanings[symbol] = meaning
        return self._symbols[meaning]

    def redefine(self, symbol: Sym, meaning: Meaning) -> None:
        """Replaces an `Unknown` by what it has turned out to be."""
        self.meanings[symbol] = meaning
        self._definitions.pop(symbol, None)

    def interval(self, expr: Expr) -> Interval:
        return interval(expr, self._intervals)

    def name(self, expr: Expr) -> Sym:
        return self.define(Named(expr), self.interval(expr))

    def wrap(self, expr: Expr, range: Interval) -> Expr:
        if range.holds(self.interval(expr)):
            return expr
        if expr.constant is not None:
            return as_expr(_wrapped(expr.constant, range))
        # Huge factors would only slow the solver, and their residues give the same value.
        modulus = range.high - range.low + 1
        for atoms, factor in expr.terms:
            if abs(factor) > modulus:
                expr -= math.prod(atoms, start=as_expr(factor - factor % modulus))
        return self.define(Wrapped(expr, range), range)

    def choose(self, condition: Condition, then: Expr, otherwise: Expr) -> Expr:
        condition = both(condition)
        if condition in (TRUE, FALSE) or then == otherwise:
            return otherwise if condition == FALSE else then
        range = self.interval(then).hull(self.interval(otherwise))
        return self.define(Choice(condition, then, otherwise), range)

    def as_condition(self, flag: Expr) -> Condition:
        """That a term which is 0 or 1 is 1."""
        meaning = self.meanings.get(flag) if isinstance(flag, Sym) else None
        if isinstance(meaning, Choice):
            holds, fails = meaning.condition, meaning.condition.negated()
            then, otherwise = map(self.as_condition, (meaning.then, meaning.otherwise))
            if TRUE in (then, otherwise):
                return either(holds, otherwise) if then == TRUE else either(fails, then)
            if FALSE in (then, otherwise):
                return both(fails, otherwise) if then == FALSE else both(holds, then)
        return both(less(0, flag))

    def unknown(self, meaning: Unknown) -> Sym:
        return self.define(meaning, meaning.range)

    def reach(self, terms: Iterable[Expr | Condition]) -> list[Sym]:
        """The symbols in `terms` and in their definitions, each after those that it rests on."""
        found: dict[Sym, None] = {}
        mentioned = dict.fromkeys(symbol for term in terms for symbol in self._symbols_in(term))
        pending = [(symbol, False) for symbol in reversed(mentioned)]
        while pending:
            symbol, ready = pending.pop()
            if symbol in found:
                continue
            if ready or symbol not in self.meanings:
                found[symbol] = None
            else:
                pending += [(symbol, True), *((s, False) for s in self._definition(symbol)[1])]
        return list(found)

    def unknowns(self, terms: Iterable[Expr | Condition]) -> dict[Sym, Unknown]:
        meanings = ((symbol, self.meanings.get(symbol)) for symbol in self.reach(terms))
        return {symbol: meaning for symbol, meaning in meanings if isinstance(meaning, Unknown)}

    def outline(self) -> Hashable:
        """Equal for vocabularies that differ only in what their unknown functions are called."""
        numbers: dict[Hashable, int] = {}

        def anonymous(meaning: Meaning) -> Meaning:
            if not isinstance(meaning, Unknown) or isinstance(meaning.source, Array):
                return meaning
            return replace(meaning, source=numbers.setdefault(meaning.source, len(numbers)))

        meanings = ((symbol, anonymous(meaning)) for symbol, meaning in self.meanings.items())
        return *self.limits.values(), *meanings

    def without_wrapping(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        """What `terms` would be if integers had no bounds."""
        values: dict[Sym, Expr] = {}
        for symbol in self.reach(terms):
            if meaning := self.meanings.get(symbol):
                exact = Named(meaning.expr) if isinstance(meaning, Wrapped) else meaning
                values[symbol] = self.define(_substituted(exact, values), self._intervals[symbol])
        return tuple(term.substitute(values) for term in terms)  # type: ignore[misc]

    def wraps(self, terms: Iterable[Expr | Condition]) -> bool:
        """Whether intervals leave it open that something in `terms` wraps."""
        return any(isinstance(self.meanings.get(symbol), Wrapped) for symbol in self.reach(terms))

    def complete(self, facts: Iterable[Condition], promises: Promises) -> list[Condition]:
        """`facts`, with the definitions and the promises that bear on them."""
        facts = list(facts)
        defined: dict[Sym, None] = {}
        layer: Iterable[Sym] = [symbol for fact in facts for symbol in self._symbols_in(fact)]
        for _ in range(_DEEPEST_DEFINITION):
            facts += (self.limits[s] for s in dict.fromkeys(layer) if s in self.limits)
            fresh = dict.fromkeys(s for s in layer if s in self.meanings and s not in defined)
            defined |= fresh
            layer = [used for symbol in fresh for used in self._definition(symbol)[1]]
        facts += (self._definition(symbol)[0] for symbol in defined)
        uses: dict[Hashable, list[tuple[Sym, Unknown]]] = {}
        for symbol in defined:
            if isinstance(meaning := self.meanings[symbol], Unknown):
                uses.setdefault(meaning.source, []).append((symbol, meaning))
        for group in uses.values():
            for first, second in itertools.combinations(group, 2):
                facts += _agreement(*first, *second, promises)
        return facts

    def substitute(self, terms: Iterable[Term], values: Mapping[Sym, Expr]) -> tuple[Term, ...]:
        """Replaces variables in `terms`, and in the definitions that these rest on."""
        terms, values = tuple(terms), dict(values)
        for symbol in self.reach(terms):
            if symbol in self.meanings and any(s in values for s in self._definition(symbol)[1]):
                meaning = _substituted(self.meanings[symbol], values)
                values[symbol] = self.define(meaning, self._intervals[symbol])
        return tuple(term.substitute(values) for term in terms)  # type: ignore[misc]

    def certain(self, condition: Condition) -> Condition:
        """That `condition` holds whatever the arrays contain, and with nothing wrapping."""
        for symbol in self.reach([condition]):
            if symbol not in self._certainties:
                self._certainties[symbol] = self._certainty(symbol)
        return self._certain(condition)

    def evaluate(
        self, terms: Iterable[Expr | Condition], given: Mapping[Sym, int]
    ) -> dict[Sym, int]:
        """The value of each symbol in `terms`, from the variables alone. Unknowns are 0."""
        values: dict[Sym, int] = {}
        for symbol in self.reach(terms):
            match self.meanings.get(symbol):
                case Named(expr):
                    values[symbol] = expr.evaluate(values)
                case Wrapped(expr, range):
                    values[symbol] = _wrapped(expr.evaluate(values), range)
                case Choice(condition, then, otherwise):
                    chosen = then if condition.evaluate(values) else otherwise
                    values[symbol] = chosen.evaluate(values)
                case meaning:
                    values[symbol] = 0 if meaning else given[symbol]
        return values

    def _symbols_in(self, term: Expr | Condition) -> tuple[Sym, ...]:
        """Remembered by identity, since hashing a term costs as much as reading it."""
        if id(term) not in self._mentions:
            self._mentions[id(term)] = term, tuple(dict.fromkeys(symbols(term)))
        return self._mentions[id(term)][1]

    def _definition(self, symbol: Sym) -> tuple[Condition, tuple[Sym, ...]]:
        """What a symbol's meaning says of it, and the symbols that this rests on."""
        if symbol not in self._definitions:
            meaning = self.meanings[symbol]
            fact = _fact(symbol, meaning)
            parts = meaning.arguments if isinstance(meaning, Unknown) else (fact,)
            used = dict.fromkeys(s for part in parts for s in symbols(part) if s != symbol)
            self._definitions[symbol] = fact, tuple(used)
        return self._definitions[symbol]

    def _certain(self, condition: Condition) -> Condition:
        if isinstance(condition, Junction):
            return join(condition.every, map(self._certain, condition.parts))
        return both(condition, self._known(condition))

    def _known(self, term: Expr | Condition) -> Condition:
        return both(*dict.fromkeys(self._certainties[symbol] for symbol in symbols(term)))

    def _certainty(self, symbol: Sym) -> Condition:
        """When the variables alone fix the symbol's value."""
        match self.meanings.get(symbol):
            case None:
                return TRUE
            case Named(expr):
                known = self._known(expr)
            case Wrapped(expr, _):
                known = both(self._known(expr), equal(symbol, expr))
            case Choice(condition, then, otherwise):
                if both(*map(self._known, (condition, then, otherwise))) == TRUE:
                    return TRUE
                known = either(
                    both(self._certain(condition), self._known(then)),
                    both(self._certain(condition.negated()), self._known(otherwise)),
                )
            case _:
                return FALSE
        if not isinstance(known, Junction):
            return known
        # Under a name, a chain of definitions cannot double the condition at each link.
        return both(equal(self.choose(known, as_expr(1), as_expr(0)), 1))


def _wrapped(number: int, range: Interval) -> int:
    return (number - range.low) % (range.high - range.low + 1) + range.low


def _fact(symbol: Sym, meaning: Meaning) -> Condition:
    match meaning:
        case Named(expr):
            return equal(symbol, expr)
        case Wrapped(expr, (low, high)):
            outside = within(expr, low, high + 1).negated()
            congruent = equal((expr - symbol) % (high - low + 1), 0)
            wraps = either(equal(symbol, expr), both(outside, congruent))
            return both(within(symbol, low, high + 1), wraps)
        case Choice(condition, then, otherwise):
            return either(
                both(condition, equal(symbol, then)),
                both(condition.negated(), equal(symbol, otherwise)),
            )
    return within(symbol, meaning.range.low, meaning.range.high + 1)


def _substituted(meaning: Meaning, values: Mapping[Sym, Expr]) -> Meaning:
    match meaning:
        case Named(expr) | Wrapped(expr, _):
            return replace(meaning, expr=expr.substitute(values))
        case Choice(condition, then, otherwise):
            condition = both(condition.substitute(values))
            if condition in (TRUE, FALSE):
                return Named((then if condition == TRUE else otherwise).substitute(values))
            return Choice(condition, then.substitute(values), otherwise.substitute(values))
    return replace(meaning, arguments=tuple(a.substitute(values) for a in meaning.arguments))


def _agreement(
    x: Sym, first: Unknown, y: Sym, second: Unknown, promises: Promises
) -> Iterator[Condition]:
    """How two values of one unknown function relate.

    A refinement is stated for all indices. It extends past the array: `Unique` by -1, and `Sorted`
    by its nearest element.
    """
    a, b = first.arguments, second.arguments
    yield either(coincide(a, b).negated(), equal(x, y))
    promise = promises.get(first.source) if isinstance(first.source, Array) else None
    if promise is Refinement.UNIQUE:
        yield either(less(x, 0), equal(x, y).negated(), coincide(a, b))
    if promise is Refinement.SORTED and a:
        other_rows = coincide(a[:-1], b[:-1]).negated()
        yield either(at_most(x, y), other_rows, less(b[-1], a[-1]))
        yield either(at_most(y, x), other_rows, less(a[-1], b[-1]))
