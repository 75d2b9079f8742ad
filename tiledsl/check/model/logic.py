"""Small helpers on conditions, which here speak of unbounded integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from tiledsl.ir.conditions import Compare, Condition, Junction, at_most, equal, less
from tiledsl.ir.expr import ZERO, Atom, Expr, Sym, as_expr

TRUE, FALSE = Junction(True, ()), Junction(False, ())


def join(every: bool, parts: Iterable[Condition]) -> Condition:
    """A flat junction, with constant parts folded."""
    kept: list[Condition] = []
    for part in parts:
        if isinstance(part, Compare) and not part.variables:
            part = TRUE if part.evaluate({}) else FALSE
        if isinstance(part, Junction) and part.every == every:
            kept += part.parts
        elif isinstance(part, Junction) and not part.parts:
            return part
        else:
            kept.append(part)
    return kept[0] if len(kept) == 1 else Junction(every, tuple(kept))


def both(*parts: Condition) -> Condition:
    return join(True, parts)


def either(*parts: Condition) -> Condition:
    return join(False, parts)


def conjuncts(*parts: Condition) -> tuple[Condition, ...]:
    whole = both(*parts)
    return whole.parts if isinstance(whole, Junction) and whole.every else (whole,)


def within(expr: Expr, low: Expr | int, stop: Expr | int) -> Condition:
    return both(at_most(low, expr), less(expr, stop))


def inside(index: Sequence[Expr], extents: Sequence[Expr]) -> Condition:
    return both(*(within(i, 0, extent) for i, extent in zip(index, extents, strict=True)))


def coincide(first: Sequence[Expr], second: Sequence[Expr]) -> Condition:
    return both(*(equal(a, b) for a, b in zip(first, second, strict=True) if a != b))


def map_atoms(expr: Expr, replace: Callable[[Atom], Expr]) -> Expr:
    """`expr` with each factor of each of its terms replaced."""
    if isinstance(expr, Atom):
        return replace(expr)
    return sum((math.prod(map(replace, atoms), start=as_expr(n)) for atoms, n in expr.terms), ZERO)


def symbols(item: Expr | Condition) -> Iterator[Sym]:
    """In order of appearance. A set's order would let verdicts vary from run to run."""
    match item:
        case Junction(_, parts):
            for part in parts:
                yield from symbols(part)
        case Compare(left, _, right):
            yield from symbols(left)
            yield from symbols(right)
        case _:
            yield from (atom for atom in item.atoms() if isinstance(atom, Sym))
