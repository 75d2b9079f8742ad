"""Moves `LANE` out of the divisions in an index, so that it needs no gather."""

from __future__ import annotations

import math
from collections.abc import Callable

from tiledsl.codegen.cpu.symbols import LANE
from tiledsl.ir.conditions import Condition, at_most, equal
from tiledsl.ir.expr import ZERO, Apply, Expr, Operator, apply, as_expr

_FAR = 1 << 62
"""Adding a lane's number to anything below this does not wrap."""


def by_alignment(expr: Expr, lanes: int) -> Expr:
    """For the reshapes and unpackings of a tile, where nothing wraps. With 8 lanes:

    (8 * i + LANE) // 2  =>  4 * i + LANE // 2          (8 * i + LANE) % 32  =>  8 * i % 32 + LANE
    """

    def rule(is_quotient: bool, left: Expr, right: Expr) -> Expr | None:
        if (divisor := right.constant or 0) <= 0:
            return None
        whole, rest = _divided(left, divisor)
        common = math.gcd(divisor, *(factor for atoms, factor in rest.terms if atoms))
        (rest, least), divisor = _divided(rest, common), divisor // common
        start = rest - LANE
        if divisor % lanes == 0 and LANE not in start.symbols and _divided(start, lanes)[1] == ZERO:
            quotient, remainder = start // divisor, start % divisor + LANE
        else:
            quotient, remainder = rest // divisor, rest % divisor
        return whole + quotient if is_quotient else remainder * common + least

    return _rewritten(expr, rule)


def without_multiples(expr: Expr) -> Expr:
    """Drops what a power of two divides from a remainder by it, which holds even if `expr` wraps.

    (8 * i + LANE) % 2  =>  LANE % 2
    """

    def rule(is_quotient: bool, left: Expr, right: Expr) -> Expr | None:
        divisor = right.constant or 0
        if is_quotient or not 0 < divisor < _FAR or divisor.bit_count() != 1:
            return None
        return _divided(left, divisor)[1] % divisor

    return _rewritten(expr, rule)


def within_one_row(expr: Expr, lanes: int, conditions: list[Condition]) -> Expr:
    """Equal to `expr` if the vector lies in one row or starts one, which it adds to `conditions`.

    (i + LANE) // n  =>  i // n       (i + LANE) % n  =>  i % n + LANE
    (i + LANE) // 2  =>  i // 2 + LANE // 2
    """

    def rule(is_quotient: bool, left: Expr, right: Expr) -> Expr | None:
        start = left - LANE
        if LANE in start.symbols | right.symbols:
            return None
        if (divisor := right.constant or lanes) >= lanes:
            conditions.extend((at_most(lanes, right), at_most(start % right, right - lanes)))
            simpler = start // right if is_quotient else start % right + LANE
        elif is_quotient and divisor > 0 and lanes % divisor == 0 and start != ZERO:
            conditions.append(equal(start % right, 0))
            simpler = start // right + LANE // right
        else:
            return None
        conditions.append(at_most(start, _FAR))
        return simpler

    return _rewritten(expr, rule)


def _divided(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`(whole, rest)` such that `expr` is `whole * divisor + rest`."""
    whole = as_expr(expr.offset // divisor)
    for atoms, factor in expr.terms:
        if atoms and factor % divisor == 0:
            whole += math.prod(atoms, start=as_expr(factor // divisor))
    return whole, expr - whole * divisor


def _rewritten(expr: Expr, rule: Callable[[bool, Expr, Expr], Expr | None]) -> Expr:
    """`rule` sees each quotient and remainder, innermost first."""

    def atom_of(atom: Expr) -> Expr:
        if not isinstance(atom, Apply):
            return atom
        left, right = _rewritten(atom.left, rule), _rewritten(atom.right, rule)
        simpler = None
        if atom.operator in (Operator.FLOORDIV, Operator.MOD):
            simpler = rule(atom.operator is Operator.FLOORDIV, left, right)
        return simpler or apply(atom.operator, left, right)

    if not any(isinstance(atom, Apply) for atom in expr.atoms()):
        return expr
    terms = (math.prod(map(atom_of, atoms), start=as_expr(n)) for atoms, n in expr.terms)
    return sum(terms, ZERO)
