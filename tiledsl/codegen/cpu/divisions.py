"""Moves `LANE` out of the divisions in an index, so that it needs no gather."""

from __future__ import annotations

from collections.abc import Callable

from tiledsl.codegen.cpu.symbols import LANE
from tiledsl.ir.conditions import Condition, at_most
from tiledsl.ir.expr import ZERO, Apply, Expr, Operator, apply, as_expr

_FAR = 1 << 62
"""Adding a lane's number to anything below this does not wrap."""


def by_alignment(expr: Expr, lanes: int) -> Expr:
    """For the reshapes and unpackings of a buffer, where nothing wraps. With 8 lanes:

    (8 * i + LANE) // 2  =>  4 * i + LANE // 2          (8 * i + LANE) % 32  =>  8 * i % 32 + LANE
    """

    def rule(is_quotient: bool, start: Expr, spread: Expr, right: Expr) -> Expr | None:
        def aligned(multiple: int) -> bool:
            return all(factor % multiple == 0 for _, factor in start.terms)

        divisor = right.constant or 0
        if divisor > 0 and aligned(divisor):
            return start // divisor + spread // divisor if is_quotient else spread % divisor
        if divisor > 0 and spread == LANE and aligned(lanes) and divisor % lanes == 0:
            return start // divisor if is_quotient else start % divisor + LANE
        return None

    return _rewritten(expr, rule)


def within_one_row(expr: Expr, lanes: int, conditions: list[Condition]) -> Expr:
    """Equal to `expr` where no quotient changes within the vector, which it adds to `conditions`.

    (i + LANE) // n  =>  i // n          (i + LANE) % n  =>  i % n + LANE
    """

    def rule(is_quotient: bool, start: Expr, spread: Expr, right: Expr) -> Expr | None:
        if spread != LANE or (right.constant or lanes) < lanes:
            return None
        needed = at_most(lanes, right), at_most(start % right, right - lanes), at_most(start, _FAR)
        conditions.extend(needed)
        return start // right if is_quotient else start % right + LANE

    return _rewritten(expr, rule)


def _rewritten(expr: Expr, rule: Callable[[bool, Expr, Expr, Expr], Expr | None]) -> Expr:
    """`rule` sees each division of a start plus a function of `LANE`, innermost first."""

    def atom_of(atom: Expr) -> Expr:
        if not isinstance(atom, Apply) or LANE not in atom.symbols:
            return atom
        left, right = _rewritten(atom.left, rule), _rewritten(atom.right, rule)
        start = left.substitute({LANE: 0})
        simpler = None
        divides = atom.operator in (Operator.FLOORDIV, Operator.MOD) and LANE not in right.symbols
        if divides and (left - start).symbols == {LANE}:
            simpler = rule(atom.operator is Operator.FLOORDIV, start, left - start, right)
        return simpler or apply(atom.operator, left, right)

    total = ZERO
    for atoms, factor in expr.terms:
        term = as_expr(factor)
        for atom in atoms:
            term *= atom_of(atom)
        total += term
    return total
