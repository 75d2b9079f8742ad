"""Polynomial constraints on numbered integer variables, with `and` and `or`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

from tiledsl.frozen import frozen

Monomial = tuple[int, ...]
"""A product of variables, in order. The empty one is the number 1."""
Polynomial = dict[Monomial, int]
Rational = int | Fraction


class Point(dict[Monomial, Rational]):
    """A value for each monomial. One that is listed need not be the product of its factors."""

    def __missing__(self, monomial: Monomial) -> Rational:
        return 0 if len(monomial) == 1 else self.product(monomial)

    def product(self, monomial: Monomial) -> Rational:
        return math.prod(self[variable,] for variable in monomial)

    def value(self, terms: Iterable[tuple[Monomial, int]]) -> Rational:
        return sum(factor * self[monomial] for monomial, factor in terms)


@frozen()
class Constraint:
    """The sum of `terms` is at least 0, or exactly 0."""

    terms: tuple[tuple[Monomial, int], ...]
    exact: bool

    def holds(self, point: Point) -> bool:
        value = point.value(self.terms)
        return value == 0 if self.exact else value >= 0

    def constraints(self) -> Iterator[Constraint]:
        yield self


@frozen()
class Group:
    """All of `parts`, or any of them."""

    every: bool
    parts: tuple[Formula, ...]

    def holds(self, point: Point) -> bool:
        return (all if self.every else any)(part.holds(point) for part in self.parts)

    def constraints(self) -> Iterator[Constraint]:
        for part in self.parts:
            yield from part.constraints()


Formula = Constraint | Group
ONE: Polynomial = {(): 1}


def combine(*parts: tuple[int, Polynomial]) -> Polynomial:
    """The sum of polynomials, each times a number."""
    total: Polynomial = {}
    for scale, polynomial in parts:
        for monomial, factor in polynomial.items():
            total[monomial] = total.get(monomial, 0) + scale * factor
    return {monomial: factor for monomial, factor in total.items() if factor}


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    return combine(
        *((x * y, {tuple(sorted(a + b)): 1}) for a, x in left.items() for b, y in right.items())
    )


def at_least(left: Polynomial, right: Polynomial, margin: int = 0) -> Formula:
    """`left >= right + margin`"""
    return _constraint(combine((1, left), (-1, right), (-margin, ONE)), exact=False)


def same(left: Polynomial, right: Polynomial) -> Formula:
    return _constraint(combine((1, left), (-1, right)), exact=True)


def _constraint(polynomial: Polynomial, exact: bool) -> Formula:
    constraint = Constraint(tuple(sorted(polynomial.items())), exact)
    return constraint if any(polynomial) else Group(constraint.holds(Point()), ())


def group(every: bool, parts: Iterable[Formula]) -> Formula:
    """A flat group, with constant parts folded."""
    kept: list[Formula] = []
    for part in parts:
        if isinstance(part, Group) and part.every == every:
            kept += part.parts
        elif isinstance(part, Group) and not part.parts:
            return part
        else:
            kept.append(part)
    return kept[0] if len(kept) == 1 else Group(every, tuple(kept))


def both(*parts: Formula) -> Formula:
    return group(True, parts)


def either(*parts: Formula) -> Formula:
    return group(False, parts)


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, Group) and formula.every else (formula,)
