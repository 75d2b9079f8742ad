"""Conditions on symbolic integers."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

from tiledsl.frozen import frozen
from tiledsl.ir.expr import Expr, Substitution, Sym, Variable, as_expr


class Relation(Enum):
    EQ = "=="
    NE = "!="
    LT = "<"
    LE = "<="


@frozen()
class Compare:
    """Both sides are kept, since their difference may wrap where they do not."""

    left: Expr
    relation: Relation
    right: Expr

    @property
    def variables(self) -> frozenset[Variable]:
        return self.left.variables | self.right.variables

    @property
    def slack(self) -> Expr | None:
        """For `<` and `<=`, the expression that is at least 0 exactly when this holds."""
        if self.relation in (Relation.EQ, Relation.NE):
            return None
        return self.right - self.left - int(self.relation is Relation.LT)

    def negated(self) -> Compare:
        match self.relation:
            case Relation.EQ:
                return Compare(self.left, Relation.NE, self.right)
            case Relation.NE:
                return Compare(self.left, Relation.EQ, self.right)
            case Relation.LT:
                return Compare(self.right, Relation.LE, self.left)
            case Relation.LE:
                return Compare(self.right, Relation.LT, self.left)

    def substitute(self, values: Substitution) -> Compare:
        return Compare(self.left.substitute(values), self.relation, self.right.substitute(values))

    def evaluate(self, values: Mapping[Sym, int] | Mapping[Variable, int]) -> bool:
        left, right = self.left.evaluate(values), self.right.evaluate(values)
        match self.relation:
            case Relation.EQ:
                return left == right
            case Relation.NE:
                return left != right
            case Relation.LT:
                return left < right
            case Relation.LE:
                return left <= right

    def __str__(self) -> str:
        return f"{self.left} {self.relation.value} {self.right}"


@frozen()
class Junction:
    """All of `parts`, or any of them."""

    every: bool
    parts: tuple[Condition, ...]

    @property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(part.variables for part in self.parts))

    def negated(self) -> Junction:
        return Junction(not self.every, tuple(part.negated() for part in self.parts))

    def substitute(self, values: Substitution) -> Junction:
        return Junction(self.every, tuple(part.substitute(values) for part in self.parts))

    def evaluate(self, values: Mapping[Sym, int] | Mapping[Variable, int]) -> bool:
        return (all if self.every else any)(part.evaluate(values) for part in self.parts)

    def __str__(self) -> str:
        if not self.parts:
            return str(self.every)
        texts = (f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)
        return (" and " if self.every else " or ").join(texts)


Condition = Compare | Junction


def equal(left: Expr | int, right: Expr | int) -> Compare:
    return Compare(as_expr(left), Relation.EQ, as_expr(right))


def less(left: Expr | int, right: Expr | int) -> Compare:
    return Compare(as_expr(left), Relation.LT, as_expr(right))


def at_most(left: Expr | int, right: Expr | int) -> Compare:
    return Compare(as_expr(left), Relation.LE, as_expr(right))


def all_of(*parts: Condition) -> Condition:
    return parts[0] if len(parts) == 1 else Junction(True, parts)


def any_of(*parts: Condition) -> Condition:
    return parts[0] if len(parts) == 1 else Junction(False, parts)
