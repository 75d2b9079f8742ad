"""Linear facts about products, made on demand to rule out a point that multiplies wrongly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

from tiledsl.check.solver.formulas import (
    ONE,
    Constraint,
    Formula,
    Monomial,
    Point,
    Polynomial,
    Rational,
    at_least,
    combine,
    either,
    multiply,
)

_CORNERS = ((0, 0), (1, 0), (-1, 0), (0, 1), (1, 1), (-1, 1))
_SIGNS = ((1, 1), (-1, 1), (1, -1), (-1, -1))


class Products:
    """The products in some constraints: for each factor, the polynomials that it multiplies."""

    def __init__(self, constraints: Iterable[Constraint]) -> None:
        self._cofactors: dict[Monomial, dict[frozenset[tuple[Monomial, int]], Polynomial]] = {}
        self._monomials: dict[Monomial, None] = {}
        for constraint in constraints:
            cofactors: dict[Monomial, Polynomial] = {}
            for monomial, scale in constraint.terms:
                for factor, rest in _splits(monomial):
                    cofactors.setdefault(factor, {})[rest] = scale
                self._note(monomial)
            for factor, cofactor in cofactors.items():
                self._add(factor, cofactor)

    def _note(self, monomial: Monomial) -> None:
        if monomial not in self._monomials:
            self._monomials[monomial] = None
            for factor, rest in _splits(monomial):
                self._add(factor, {rest: 1})
                self._note(rest)

    def _add(self, factor: Monomial, cofactor: Polynomial) -> None:
        divisor = math.gcd(*cofactor.values()) * (1 if cofactor[min(cofactor)] > 0 else -1)
        cofactor = {monomial: scale // divisor for monomial, scale in cofactor.items()}
        self._cofactors.setdefault(factor, {})[frozenset(cofactor.items())] = cofactor

    def objection(self, point: Point) -> Formula | None:
        """A truth that `point` contradicts, or None if all its products are right."""
        wrong = [m for m in self._monomials if point[m] != point.product(m)]
        if not wrong:
            return None
        for factor, cofactor in self._candidates():
            if lemma := _sign_rule(cofactor, {factor: 1}, _CORNERS, point):
                return lemma
        shortest = min(wrong, key=len)
        left, right = shortest[:1], shortest[1:]
        corner = math.floor(point[left]), math.floor(point[right])
        return _sign_rule({left: 1}, {right: 1}, [corner], point)

    def _candidates(self) -> Iterator[tuple[Monomial, Polynomial]]:
        for factor, cofactors in self._cofactors.items():
            yield from ((factor, cofactor) for cofactor in cofactors.values())
        for sign in (-1, 1):
            for factor, cofactors in self._cofactors.items():
                for a, b in itertools.combinations(cofactors.values(), 2):
                    yield factor, combine((1, a), (sign, b))


def _splits(monomial: Monomial) -> Iterator[tuple[Monomial, Monomial]]:
    """The ways to take one variable out of a product, in both orders."""
    if len(monomial) > 1:
        for place, variable in enumerate(monomial):
            rest = monomial[:place] + monomial[place + 1 :]
            yield from (((variable,), rest), (rest, (variable,)))


def _sign_rule(
    x: Polynomial, y: Polynomial, corners: Iterable[tuple[int, int]], point: Point
) -> Formula | None:
    """That the signs of `x - a` and `y - b` fix their product's, at a corner where it fails."""
    at_x, at_y = point.value(x.items()), point.value(y.items())
    at_product: Rational = point.value(multiply(x, y).items())
    if at_product == at_x * at_y:
        return None
    for (a, b), (s, t) in itertools.product(corners, _SIGNS):
        product = s * t * (at_product - a * at_y - b * at_x + a * b)
        if s * (at_x - a) >= 0 and t * (at_y - b) >= 0 and product < 0:
            left, right = combine((s, x), (-s * a, ONE)), combine((t, y), (-t * b, ONE))
            return either(
                at_least(multiply(left, right), {}), at_least({}, left, 1), at_least({}, right, 1)
            )
    return None
