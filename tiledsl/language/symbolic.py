"""Arithmetic on Python integers and bools that keeps them symbolic, for as long as it can."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from tiledsl import numerics
from tiledsl.ir import primitives
from tiledsl.ir.conditions import Compare, Condition, Junction, Relation
from tiledsl.ir.dtypes import bool_, i64
from tiledsl.ir.expr import ONE, ZERO, Expr, maximum, minimum
from tiledsl.ir.primitives import Primitive
from tiledsl.language.context import current
from tiledsl.language.operands import as_integer
from tiledsl.language.tile import Size, Tile

_MAX_TERMS = 32
"""Products multiply out, so longer polynomials are left to the machine."""


def _below(limit: int, rule: Callable[[Expr, int], Expr]) -> Callable[[Expr, Expr], Expr | None]:
    """A rule that holds for a constant right operand from 0 to below `limit`."""
    return lambda a, b: rule(a, b.offset) if b.constant in range(limit) else None


def _low_bits(value: Expr, mask: Expr) -> Expr | None:
    modulus = (mask.constant or 0) + 1
    return value % modulus if 1 < modulus < 1 << 63 and modulus.bit_count() == 1 else None


def _comparison(relation: Relation) -> Callable[[Expr, Expr], Condition]:
    return lambda a, b: Compare(ZERO, relation, ZERO) if a == b else Compare(a, relation, b)


_ON_INTEGERS: dict[Primitive, Callable[..., Expr | Condition | None]] = {
    primitives.ADD: operator.add,
    primitives.SUB: operator.sub,
    primitives.MUL: operator.mul,
    primitives.NEG: operator.neg,
    primitives.MINIMUM: minimum,
    primitives.MAXIMUM: maximum,
    primitives.ABS: lambda a: maximum(a, -a),
    primitives.NOT: lambda a: -a - 1,
    primitives.AND: _low_bits,
    numerics.FLOORDIV: operator.floordiv,
    numerics.MOD: operator.mod,
    numerics.POW: _below(5, lambda a, n: math.prod([a] * n, start=ONE)),
    numerics.SHIFT_LEFT: _below(63, lambda a, n: a * (1 << n)),
    numerics.SHIFT_RIGHT: _below(63, lambda a, n: a // (1 << n)),
    primitives.EQ: _comparison(Relation.EQ),
    primitives.NE: _comparison(Relation.NE),
    primitives.LT: _comparison(Relation.LT),
    primitives.LE: _comparison(Relation.LE),
}


def _junction(every: bool, *parts: Condition) -> Condition:
    if any(not part.variables and part.evaluate({}) != every for part in parts):
        return Junction(not every, ())
    open_parts = tuple(part for part in parts if part.variables)
    return open_parts[0] if len(open_parts) == 1 else Junction(every, open_parts)


def _select(condition: Condition, then: Condition, otherwise: Condition) -> Condition:
    if not then.variables and then.evaluate({}):
        return _junction(False, condition, otherwise)
    if not otherwise.variables and otherwise.evaluate({}):
        return _junction(False, condition.negated(), then)
    cases = _junction(True, condition, then), _junction(True, condition.negated(), otherwise)
    return _junction(False, *cases)


_ON_BOOLS: dict[Primitive, Callable[..., Condition]] = {
    primitives.AND: lambda a, b: _junction(True, a, b),
    primitives.OR: lambda a, b: _junction(False, a, b),
    primitives.NOT: lambda a: a.negated(),
    primitives.SELECT: _select,
}


def as_condition(tile: Tile) -> Condition | None:
    if isinstance(tile.data, bool):
        return Junction(tile.data, ())
    return tile.data if isinstance(tile.data, Compare | Junction) else None


def symbolic(primitive: Primitive, tiles: Sequence[Tile]) -> Tile | None:
    """`primitive` on weak scalars, if the result can be written as an expression or a condition."""
    result: Expr | Condition | None = None
    if primitive in _ON_INTEGERS and all(tile.dtype is i64 for tile in tiles):
        result = _ON_INTEGERS[primitive](*map(as_integer, tiles))
    elif primitive in _ON_BOOLS and all(t.dtype is bool_ and as_condition(t) for t in tiles):
        result = _ON_BOOLS[primitive](*map(as_condition, tiles))
    if result is None or (isinstance(result, Expr) and not _practical(result)):
        return None
    tile = Tile.scalar(result)
    return tile if current() else Size(tile.dtype, (), tile.data, weak=True)


def _practical(expr: Expr) -> bool:
    return len(expr.terms) <= _MAX_TERMS and all(abs(n) < 1 << 63 for _, n in expr.terms)
