"""How a value in the call on one shard relates to that value in the call on the whole."""

from __future__ import annotations

from tiledsl.errors import Position
from tiledsl.frozen import frozen
from tiledsl.ir import ops, primitives
from tiledsl.ir.dtypes import DType, bf16, f16, f32, f64
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.types import Value

SUMMABLE: tuple[DType, ...] = (f16, bf16, f32, f64)
"""A cast among these only rounds. One to any other dtype saturates, and so is not linear."""


class Unsplittable(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.at: Position | None = None


@frozen()
class Shifted:
    """The whole's value is the shard's, plus `by` times the place at which the shard begins."""

    by: Expr


@frozen()
class Part:
    """The whole's value is the sum of the shards'.

    Within `walk`, a loop over the dim, it is what one block adds to such a sum.
    """

    walk: ops.Range | None


@frozen()
class Nothing:
    """Zero, which is the same on every shard and also a part of itself."""


@frozen()
class Running:
    """What a loop over the dim carries as `start`, plus the parts added in this iteration."""

    start: Value


Relation = Shifted | Part | Nothing | Running
SAME, NOTHING = Shifted(ZERO), Nothing()


def same(*relations: Relation) -> Relation:
    """Of an operation that is not linear."""
    for relation in relations:
        if relation not in (SAME, NOTHING):
            raise misused(relation)
    return SAME


def misused(relation: Relation) -> Unsplittable:
    match relation:
        case Part():
            return Unsplittable("a sum over it is used in a way that is not linear")
        case Running():
            return Unsplittable("a value is carried along it, and is more than a sum")
    return position_as_value()


def position_as_value() -> Unsplittable:
    return Unsplittable("a position along it is used as a value")


def either(first: Relation, second: Relation) -> Relation:
    """Of a choice that every shard makes alike."""
    if first == second:
        return first
    for zero, other in (first, second), (second, first):
        if zero == NOTHING and (other == SAME or isinstance(other, Part)):
            return other
    return same(first, second)


def plus(first: Relation, second: Relation, walk: ops.Range | None) -> Relation:
    for total, term in (first, second), (second, first):
        if isinstance(total, Running):
            if not is_term(term, walk):
                raise misused(total)
            return total
    if isinstance(first, Shifted) and isinstance(second, Shifted):
        return Shifted(first.by + second.by)
    return either(first, second)


def is_term(relation: Relation, walk: ops.Range | None) -> bool:
    """Whether to add it once in each iteration gives a sum that shards can share out.

    A block's value must be a sum over its elements, since a shard's blocks are not the whole's.
    """
    return relation in (NOTHING, SAME if isinstance(walk, ops.Steps) else Part(walk))


def scaled(relation: Relation) -> Relation:
    """Of a linear function of one value."""
    return relation if isinstance(relation, Part | Nothing) else same(relation)


def times(first: Relation, second: Relation) -> Relation:
    if isinstance(second, Part) or first == SAME:
        first, second = second, first
    same(second)
    return scaled(first)


def mapped(op: ops.Map, operands: list[Relation], walk: ops.Range | None) -> Relation:
    match op.primitive, operands:
        case primitives.ADD, [a, b]:
            return plus(a, b, walk)
        case primitives.SUB, [a, b]:
            return plus(a, scaled(b), walk)
        case primitives.NEG, [a]:
            return scaled(a)
        case primitives.MUL, [a, b]:
            return times(a, b)
        case primitives.FMA, [a, b, c]:
            return plus(times(a, b), c, walk)
        case primitives.DIV, [a, b]:
            same(b)
            return scaled(a)
        case primitives.SELECT, [condition, a, b]:
            same(condition)
            return either(a, b)
        case primitives.CAST, [a] if (
            op.operands[0].dtype in SUMMABLE and op.result.dtype in SUMMABLE
        ):
            return scaled(a)
    return same(*operands)
