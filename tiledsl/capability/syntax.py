"""Parsed capability expressions, and what they mean."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tiledsl.capability.vocabulary import Atom, Fact, Kind, Sort
from tiledsl.errors import TargetError
from tiledsl.frozen import frozen

MAX_INSTANCES = 4096
"""The most facts that one clause of a table may stand for."""


@frozen()
class Variable:
    name: str


@frozen()
class Apply:
    """An operator of `OPERATORS`. Only `and` and `or` take more than two operands."""

    sign: str
    operands: tuple[Term, ...]


Term = Atom | Variable | Apply

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": np.logical_not,
    "and": lambda *parts: functools.reduce(operator.and_, parts),
    "or": lambda *parts: functools.reduce(operator.or_, parts),
}


def evaluate(term: Term, values: Mapping[Variable, Any]) -> Any:
    """The value of a term. The values of the variables may be arrays."""
    match term:
        case Variable():
            return values[term]
        case Apply(sign, operands):
            return OPERATORS[sign](*(evaluate(operand, values) for operand in operands))
    return term


def variables(term: Term) -> set[Variable]:
    if isinstance(term, Apply):
        return set().union(*map(variables, term.operands))
    return {term} if isinstance(term, Variable) else set()


@frozen()
class Clause:
    """The facts of one kind that fit `arguments` and meet all of `constraints`.

    A table that states it provides all of them. A kernel that requires it needs any one.
    """

    kind: Kind
    arguments: tuple[Atom | Variable, ...]
    constraints: tuple[Term, ...] = ()

    @property
    def sorts(self) -> dict[Variable, Sort]:
        places = zip(self.arguments, self.kind.parameters.values(), strict=True)
        return {argument: sort for argument, sort in places if isinstance(argument, Variable)}

    def admits(self, fact: Fact) -> bool:
        if fact.kind is not self.kind:
            return False
        values: dict[Variable, Atom] = {}
        for argument, atom in zip(self.arguments, fact.arguments, strict=True):
            wanted = (
                values.setdefault(argument, atom) if isinstance(argument, Variable) else argument
            )
            if wanted != atom:
                return False
        return all(evaluate(constraint, values) for constraint in self.constraints)

    def instances(self) -> list[Fact]:
        """Every fact that it admits."""
        domains = {variable: np.array(sort.values) for variable, sort in self.sorts.items()}
        for constraint in self.constraints:
            if len(used := variables(constraint)) == 1:
                (variable,) = used
                domains[variable] = domains[variable][evaluate(constraint, domains)]
        count = math.prod(map(len, domains.values()))
        if count > MAX_INSTANCES:
            raise TargetError(
                f"its variables take {count} combinations of values, and the limit is "
                f"{MAX_INSTANCES}: bound each one with `where`"
            )
        mesh = np.meshgrid(*domains.values(), indexing="ij")
        values = {variable: grid.ravel() for variable, grid in zip(domains, mesh, strict=True)}
        kept = np.ones(count, bool)
        for constraint in self.constraints:
            kept &= evaluate(constraint, values)
        columns = (np.broadcast_to(evaluate(each, values), count) for each in self.arguments)
        rows = zip(*(column[kept].tolist() for column in columns), strict=True)
        return [Fact(self.kind, row) for row in rows]


@frozen()
class Like:
    """All that the table of this name or path provides."""

    table: str


@frozen()
class Junction:
    """All of `parts`, or any of them."""

    every: bool
    parts: tuple[Expression, ...]


Leaf = Clause | Like
Expression = Leaf | Junction


def leaves(expression: Expression) -> Iterator[Leaf]:
    if isinstance(expression, Junction):
        for part in expression.parts:
            yield from leaves(part)
    else:
        yield expression


def holds(expression: Expression, test: Callable[[Leaf], bool]) -> bool:
    """Whether an expression is true, given which of its leaves are."""
    if isinstance(expression, Junction):
        return (all if expression.every else any)(holds(part, test) for part in expression.parts)
    return test(expression)


def met_by(expression: Expression, facts: Iterable[Fact]) -> bool:
    """Whether these facts alone satisfy an expression that names no table."""
    given = tuple(facts)
    return holds(expression, lambda leaf: isinstance(leaf, Clause) and any(map(leaf.admits, given)))
