"""Turns conditions into formulas: each `//`, `%`, `min` and `max` becomes a defined variable."""

from __future__ import annotations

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
from tiledsl.ir.conditions import Condition, Junction, Relation
from tiledsl.ir.expr import Apply, Atom, Expr, Operator


class Encoder:
    def __init__(self) -> None:
        self.numbers: dict[Atom, int] = {}
        self.definitions: dict[int, Formula] = {}
        """What fixes the value of each variable that stands for an operator."""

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
        q, r = (
            self._polynomial(Apply(operator, atom.left, atom.right))
            for operator in (Operator.FLOORDIV, Operator.MOD)
        )
        divides = same(a, combine((1, multiply(q, b)), (1, r)))
        return either(
            both(at_least(b, {}, 1), divides, at_least(r, {}), at_least(b, r, 1)),
            both(at_least({}, b, 1), divides, at_least({}, r), at_least(r, b, 1)),
            both(same(b, {}), same(q, {}), same(r, {})),
        )
