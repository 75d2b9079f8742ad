"""A short search through the cases of a formula, which splits only where a solution fails."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tiledsl.check.solver.elimination import Conflict, Exhausted, solve
from tiledsl.check.solver.formulas import (
    Constraint,
    Formula,
    Group,
    Point,
    at_least,
    conjuncts,
    either,
)
from tiledsl.check.solver.products import Products
from tiledsl.forks import cached_property


class Search:
    """Each assumed formula carries a bit for the split that it came from, or none."""

    def __init__(self, formulas: Sequence[Formula], effort: int) -> None:
        """`effort` limits the number of formulas in all the cases that are tried."""
        self._formulas = formulas
        self._effort = effort
        self.lemmas: list[Formula] = []
        """The truths about products that the search needed."""

    def run(self) -> Point | None:
        """An integer solution, or None if there is none. Raises `Exhausted`."""
        try:
            return self._explore([(formula, 0) for formula in self._formulas], 1)
        except Conflict:
            return None

    @cached_property
    def _products(self) -> Products:
        return Products(c for formula in self._formulas for c in formula.constraints())

    def _explore(self, assumed: list[tuple[Formula, int]], bit: int) -> Point:
        self._effort -= len(assumed)
        if self._effort < 0:
            raise Exhausted
        point = solve((f, reasons) for f, reasons in assumed if isinstance(f, Constraint))
        broken = (
            item for item in assumed if isinstance(item[0], Group) and not item[0].holds(point)
        )
        choice, reasons = next(broken, None) or (self._objection(point), 0)
        if choice is None:
            return point
        others = [item for item in assumed if item[0] is not choice]
        for case in choice.parts if isinstance(choice, Group) else (choice,):
            try:
                return self._explore(
                    [*((part, bit) for part in conjuncts(case)), *others], bit << 1
                )
            except Conflict as conflict:
                # A conflict that owes nothing to this split rules out its other cases too.
                if not conflict.reasons & bit:
                    raise
                reasons |= conflict.reasons & ~bit
        raise Conflict(reasons)

    def _objection(self, point: Point) -> Formula | None:
        """A truth about the integers that `point` contradicts."""
        if lemma := self._products.objection(point):
            self.lemmas.append(lemma)
            return lemma
        for monomial, value in point.items():
            if value.denominator != 1:
                variable, below = {monomial: 1}, math.floor(value)
                return either(at_least({}, variable, -below), at_least(variable, {}, below + 1))
        return None
