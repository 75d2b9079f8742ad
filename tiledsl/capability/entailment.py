"""Whether one capability implies another on every conceivable target. Z3 decides it.

A target that meets the premise has a witness fact for each clause that it relies on, and perhaps
nothing else. So the conclusion follows unless some choice of witnesses fails it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import z3

from tiledsl.capability.loading import named_table
from tiledsl.capability.syntax import (
    OPERATORS,
    Apply,
    Clause,
    Expression,
    Junction,
    Leaf,
    Like,
    Term,
    Variable,
)
from tiledsl.capability.target import Target
from tiledsl.capability.vocabulary import MAX_SIZE, Kind
from tiledsl.errors import TargetError
from tiledsl.frozen import frozen

_EFFORT = 2_000_000
"""In Z3's own units, which unlike seconds are the same on every machine."""

Formula = Any

# A divisor is a positive constant, for which Z3's division is Python's.
_OPERATORS = {**OPERATORS, "//": lambda left, right: left / right, "not": z3.Not}


@frozen()
class _Witness:
    present: Formula
    kind: Kind
    arguments: list[Formula]


def entails(premise: Expression, conclusion: Expression) -> bool:
    query = _Query()
    query.solver.add(query.combine(premise, query.assume))
    query.solver.add(z3.Not(query.combine(conclusion, query.conclude)))
    verdict = query.solver.check()
    if verdict == z3.unknown:
        raise TargetError("these constraints are too hard to compare; multiply fewer variables")
    return bool(verdict == z3.unsat)


class _Query:
    def __init__(self) -> None:
        self.context = z3.Context()
        self.solver = z3.Solver(ctx=self.context)
        self.solver.set("rlimit", _EFFORT)
        self.witnesses: list[_Witness] = []
        self.tables: list[tuple[Formula, Target]] = []
        self.codes: dict[str, int] = {}

    def combine(self, expression: Expression, leaf: Callable[[Leaf], Formula]) -> Formula:
        if not isinstance(expression, Junction):
            return leaf(expression)
        parts = (self.combine(part, leaf) for part in expression.parts)
        return (z3.And if expression.every else z3.Or)(*parts, self.context)

    def assume(self, leaf: Leaf) -> Formula:
        present = z3.FreshBool(ctx=self.context)
        if isinstance(leaf, Like):
            self.tables.append((present, named_table(leaf.table)))
            return present
        if leaf.kind is Kind.FAMILY:
            # A family is never provided without one of its instructions.
            self.witness(present, Kind.MATMUL)
        return z3.And(present, self.admits(leaf, self.witness(present, leaf.kind)))

    def conclude(self, leaf: Leaf) -> Formula:
        ways = [present for present, table in self.tables if table.meets(leaf)]
        if isinstance(leaf, Clause):
            fitting = (each for each in self.witnesses if each.kind is leaf.kind)
            ways += (z3.And(each.present, self.admits(leaf, each)) for each in fitting)
        return z3.Or(*ways, self.context)

    def witness(self, present: Formula, kind: Kind) -> _Witness:
        arguments = [z3.FreshInt(ctx=self.context) for _ in kind.parameters]
        for argument, sort in zip(arguments, kind.parameters.values(), strict=True):
            choices = [argument == self.term(word, {}) for word in sort.words]
            self.solver.add(
                z3.Or(choices) if choices else z3.And(argument >= 1, argument <= MAX_SIZE)
            )
        self.witnesses.append(_Witness(present, kind, arguments))
        return self.witnesses[-1]

    def admits(self, clause: Clause, witness: _Witness) -> Formula:
        places = list(zip(clause.arguments, witness.arguments, strict=True))
        values = {pattern: value for pattern, value in places if isinstance(pattern, Variable)}
        return z3.And(
            *(self.term(pattern, values) == value for pattern, value in places),
            *(self.term(constraint, values) for constraint in clause.constraints),
        )

    def term(self, term: Term, values: dict[Variable, Formula]) -> Formula:
        match term:
            case Variable():
                return values[term]
            case Apply(sign, operands):
                return _OPERATORS[sign](*(self.term(operand, values) for operand in operands))
            case str():
                return z3.IntVal(self.codes.setdefault(term, len(self.codes)), self.context)
        return z3.IntVal(term, self.context)
