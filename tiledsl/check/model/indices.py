"""Puts an index in the form that is easiest to reason about, where the facts allow it.

    x[p // (H * W), p // W % H, p % W]   ->   x[p // W // H, p // W % H, p % W]

Each division then takes one more digit off the same number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tiledsl.check.model.logic import map_atoms, symbols, within
from tiledsl.check.model.vocabulary import Vocabulary, Wrapped
from tiledsl.ir.conditions import Condition, less
from tiledsl.ir.expr import ONE, ZERO, Apply, Atom, Expr, Operator, apply, as_expr

Holds = Callable[[Condition], bool]
_DIVISIONS = (Operator.FLOORDIV, Operator.MOD)


def unwrapped(term: Expr, vocabulary: Vocabulary, holds: Holds, depth: int = 4) -> Expr:
    """`term`, without the wrapping that is shown not to happen, down to `depth` layers of it."""
    for symbol in dict.fromkeys(symbols(term) if depth else ()):
        if isinstance(meaning := vocabulary.meanings.get(symbol), Wrapped):
            exact = unwrapped(meaning.expr, vocabulary, holds, depth - 1)
            if not holds(within(exact, meaning.range.low, meaning.range.high + 1)):
                exact = vocabulary.wrap(exact, meaning.range)
            term = term.substitute({symbol: exact})
    return term


def chained(index: Sequence[Expr], holds: Holds) -> tuple[Expr, ...]:
    atoms = (atom for term in index for atom in term.atoms() if isinstance(atom, Apply))
    divisions = dict.fromkeys((a.left, a.right) for a in atoms if a.operator in _DIVISIONS)

    def rest(multiple: Expr, unit: Expr) -> Expr | None:
        """The other factor, if both are positive."""
        factor = ratio(multiple, unit)
        if factor and factor != ONE and holds(less(0, unit)) and holds(less(0, factor)):
            return factor
        return None

    def divided(operator: Operator, dividend: Expr, divisor: Expr) -> Expr:
        match dividend:
            case Apply(Operator.MOD, whole, modulus) if factor := rest(modulus, divisor):
                low = divided(operator, whole, divisor)
                return low if operator is Operator.MOD else low % factor
        if operator is Operator.FLOORDIV:
            for unit in (right for left, right in divisions if left == dividend):
                if factor := rest(divisor, unit):
                    return divided(operator, divided(operator, dividend, unit), factor)
        return apply(operator, dividend, divisor)

    def rewritten(atom: Atom) -> Expr:
        if isinstance(atom, Apply) and atom.operator in _DIVISIONS:
            return divided(atom.operator, map_atoms(atom.left, rewritten), atom.right)
        return atom

    # What divides a remainder will come to divide the whole.
    divisions |= {(a.left, right): None for a, right in divisions if isinstance(a, Apply)}
    return tuple(map_atoms(term, rewritten) for term in index) if divisions else tuple(index)


def ratio(multiple: Expr, unit: Expr) -> Expr | None:
    """`multiple / unit`, where that is plain to see."""
    (atoms, factor), result = unit.terms[0], ZERO
    for top, scale in multiple.terms if len(unit.terms) == 1 else multiple.terms[:1]:
        others = list(top)
        for atom in atoms:
            if atom in others:
                others.remove(atom)
        result += math.prod(others, start=as_expr(scale // factor))
    return result if result != ZERO and result * unit == multiple else None
