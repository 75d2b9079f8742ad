"""Splits a problem into independent parts, and settles each by the cheapest method."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum

from tiledsl.check.solver import smt
from tiledsl.check.solver.elimination import Exhausted
from tiledsl.check.solver.encoding import Encoder
from tiledsl.check.solver.formulas import Formula, Point, conjuncts
from tiledsl.check.solver.search import Search
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition
from tiledsl.ir.expr import Sym

# The search gets about as long as it takes to load Z3 and, once that is paid for, to ask it.
_EFFORT, _EFFORT_BESIDE_Z3 = 4000, 400


class Answer(Enum):
    IMPOSSIBLE = "impossible"
    UNDECIDED = "undecided"


class Values(dict[Sym, int]):
    """A solution. Symbols that nothing constrains are 0."""

    def __missing__(self, symbol: Sym) -> int:
        return 0


@frozen(eq=False)
class _Fact:
    formula: Formula
    variables: tuple[int, ...]


class Solver:
    """Remembers its answers, since the obligations of one kernel share most of their parts."""

    def __init__(self) -> None:
        self._encoder = Encoder()
        self._uses_z3 = False
        self._facts: dict[Formula, _Fact] = {}
        self._encoded: dict[Condition | int, list[_Fact]] = {}
        self._answers: dict[tuple[frozenset[_Fact], bool], Point | Answer] = {}

    def decide(self, conditions: Iterable[Condition], quick: bool = False) -> Values | Answer:
        """Values for which all `conditions` hold. Put the likeliest to fail first.

        With `quick`, it gives up where it would need Z3.
        """
        point, undecided = Point(), False
        for part in _independent(self._with_definitions(conditions)):
            answer = self._answer(part, quick)
            if answer is Answer.IMPOSSIBLE:
                return answer
            if isinstance(answer, Point):
                point.update(answer)
            else:
                undecided = True
        if undecided:
            return Answer.UNDECIDED
        numbers = self._encoder.numbers.items()
        return Values(
            {a: int(point[n,]) for a, n in numbers if isinstance(a, Sym) and (n,) in point}
        )

    def _answer(self, part: list[_Fact], quick: bool) -> Point | Answer:
        key = frozenset(part), quick
        if key not in self._answers:
            formulas = [fact.formula for fact in part]
            search = Search(formulas, _EFFORT_BESIDE_Z3 if self._uses_z3 and not quick else _EFFORT)
            try:
                try:
                    point = search.run()
                except Exhausted:
                    if quick:
                        raise
                    self._uses_z3 = True
                    point = smt.solve([*formulas, *search.lemmas])
                self._answers[key] = Answer.IMPOSSIBLE if point is None else point
            except Exhausted:
                self._answers[key] = Answer.UNDECIDED
        return self._answers[key]

    def _with_definitions(self, conditions: Iterable[Condition]) -> list[_Fact]:
        facts = [fact for condition in conditions for fact in self._encode(condition)]
        defined: dict[int, None] = {}
        for fact in facts:
            for variable in fact.variables:
                if variable in self._encoder.definitions and variable not in defined:
                    defined[variable] = None
                    facts += self._encode(variable)
        facts += (fact for link in self._encoder.links(defined) for fact in self._encode(link))
        return list(dict.fromkeys(facts))

    def _encode(self, item: Condition | int) -> list[_Fact]:
        """The facts that a condition, or the definition of a variable, amounts to."""
        if (facts := self._encoded.get(item)) is None:
            encoder = self._encoder
            formula = encoder.definitions[item] if isinstance(item, int) else encoder.formula(item)
            facts = self._encoded[item] = list(map(self._fact, conjuncts(formula)))
        return facts

    def _fact(self, formula: Formula) -> _Fact:
        variables = (v for c in formula.constraints() for monomial, _ in c.terms for v in monomial)
        return self._facts.setdefault(formula, _Fact(formula, tuple(dict.fromkeys(variables))))


def _independent(facts: list[_Fact]) -> Iterator[list[_Fact]]:
    """Groups that share no variable, in the order of `facts`."""
    mentions: dict[int, list[int]] = {}
    for place, fact in enumerate(facts):
        for variable in fact.variables:
            mentions.setdefault(variable, []).append(place)
    taken: set[int] = set()
    for first in range(len(facts)):
        if first not in taken:
            places = [first]
            taken.add(first)
            for place in places:
                for variable in facts[place].variables:
                    places += (fresh := [p for p in mentions.pop(variable, ()) if p not in taken])
                    taken.update(fresh)
            yield [facts[place] for place in sorted(places)]
