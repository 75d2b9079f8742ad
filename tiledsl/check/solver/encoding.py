"""Turns conditions into formulas: each `//`, `%`, `min` and `max` becomes a defined variable."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from tiledsl.check.solver.formulas import (
    Formula,
    Polynomial,
    at_least,
    both,
    combine,
    either,
    group,
    multiply,
    same,
)
from tiledsl.ir.conditions import (
    Condition,
    Junction,
    Relation,
    all_of,
    any_of,
    at_most,
    equal,
    less,
)
from tiledsl.ir.expr import Apply, Atom, Expr, Operator


class Encoder:
    def __init__(self) -> None:
        self.numbers: dict[Atom, int] = {}
        self.definitions: dict[int, Formula] = {}
        """What fixes the value of each variable that stands for an operator."""
        self._divisions: dict[int, tuple[Expr, Expr]] = {}

    def links(self, variables: Iterable[int]) -> Iterator[Condition]:
        """How divisions by one symbolic divisor relate, said without their products."""
        divisions = dict.fromkeys(self._divisions[v] for v in variables if v in self._divisions)
        for (a, divisor), (b, other) in itertools.combinations(divisions, 2):
            if divisor == other:
                p, q, x, y = a // divisor, b // divisor, a - a % divisor, b - b % divisor
                yield any_of(
                    all_of(equal(p, q), equal(x, y)),
                    all_of(less(p, q), at_most(x + divisor, y)),
                    all_of(less(q, p), at_most(y + divisor, x)),
                    at_most(divisor, 0),
                )

    def formula(self, condition: Condition) -> Formula:
        if isinstance(condition, Junction):
            return group(condition.every, map(self.formula, condition.parts))
        left, right = self._polynomial(condition.left), self._polynomial(condition.right)
        match condition.relation:
            case Relation.EQ:
                return same(left, right)
            case Relation.NE:
                return either(at_least(right, left, 1), at_least(left, right, 1))
            case relation:
                return at_least(right, left, int(relation is Relation.LT))

    def _polynomial(self, expr: Expr) -> Polynomial:
        return {tuple(sorted(map(self._number, atoms))): factor for atoms, factor in expr.terms}

    def _number(self, atom: Atom) -> int:
        if (number := self.numbers.get(atom)) is None:
            number = self.numbers[atom] = len(self.numbers)
            if isinstance(atom, Apply):
                self.definitions[number] = self._definition(atom)
        return number

    def _definition(self, atom: Apply) -> Formula:
        a, b, result = map(self._polynomial, (atom.left, atom.right, atom))
        if atom.operator in (Operator.MIN, Operator.MAX):
            if atom.operator is Operator.MAX:
                a, b, result = (combine((-1, polynomial)) for polynomial in (a, b, result))
            reached = either(at_least(result, a), at_least(result, b))
            return both(at_least(a, result), at_least(b, result), reached)
        if atom.right.constant is None:
            self._divisions[self.numbers[atom]] = atom.left, atom.right
        q, r = (
            self._polynomial(Apply(operator, atom.left, atom.right))
            for operator in (Operator.FLOORDIV, Operator.MOD)
        )
        divides = same(a, combine((1, multiply(q, b)), (1, r)))
        # This follows from the rest, but only by way of the product.
        shrinks = either(
            both(at_least(a, {}), at_least(q, {}), at_least(a, combine((1, q), (1, r)))),
            both(at_least({}, a, 1), at_least({}, q, 1), at_least(q, a)),
        )
        positive = both(at_least(b, {}, 1), divides, at_least(r, {}), at_least(b, r, 1))
        return either(
            positive if atom.right.constant else both(positive, shrinks),
            both(at_least({}, b, 1), divides, at_least({}, r), at_least(r, b, 1)),
            both(same(b, {}), same(q, {}), same(r, {})),
        )
