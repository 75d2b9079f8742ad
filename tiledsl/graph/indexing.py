"""Arithmetic on indices, which unlike a kernel's never wrap, so that reshapes can cancel.

(b * S + s) // S  =>  b            m // S * S + m % S  =>  m
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from tiledsl.graph.algebra import Shape
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.expr import (
    ONE,
    ZERO,
    Apply,
    Atom,
    Coord,
    Expr,
    Monomial,
    Operator,
    Sym,
    apply,
    as_expr,
    coords,
)
from tiledsl.ir.ops import DIM_LIMIT

Indices = tuple[Expr, ...]
_remembered = functools.lru_cache(maxsize=1 << 14)


class Loaded(Sym):
    """An index that is read from a tensor, and so may have any value."""


def product(factors: Iterable[Expr]) -> Expr:
    return math.prod(factors, start=ONE)


def is_fixed(expr: Expr) -> bool:
    """Whether it is the same for all elements."""
    return not any(isinstance(v, Coord | Loaded) for v in expr.variables)


@_remembered
def identity(shape: Shape) -> Indices:
    return tuple(ZERO if n == ONE else c for c, n in zip(coords(len(shape)), shape, strict=True))


@_remembered
def dense_strides(shape: Shape, order: tuple[int, ...] | None = None) -> Shape:
    """Those of a dense array whose axes lie in `order`, outermost first. Size 1 has stride 0."""
    strides, reach = [ZERO] * len(shape), ONE
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != ONE:
            strides[axis], reach = reach, reach * shape[axis]
    return tuple(strides)


@_remembered
def dense_order(shape: Shape, strides: Shape) -> tuple[int, ...] | None:
    """The inverse of `dense_strides`, or None if the strides leave gaps or overlap."""
    left, order, reach = [a for a, n in enumerate(shape) if n != ONE], [], ONE
    while left:
        if (axis := next((a for a in reversed(left) if strides[a] == reach), None)) is None:
            return None
        left.remove(axis)
        order.append(axis)
        reach *= shape[axis]
    return (*(a for a, n in enumerate(shape) if n == ONE), *reversed(order))


@_remembered
def nonnegative(expr: Expr, domain: Shape) -> bool:
    """Whether it is proved at least 0 at every point of `domain`."""
    if expr.constant is not None:
        return expr.constant >= 0
    # Where a domain has a point, none of its sizes is 0, nor is any of their factors.
    if any((gap := (expr - size).constant) is not None and gap >= -1 for size in domain):
        return True
    positive = {a for size in domain if len(size.terms) == 1 for a in size.terms[0][0]}
    bounds = Bounds()
    for symbol in sorted(expr.symbols.union(*(size.symbols for size in domain)), key=str):
        if not isinstance(symbol, Loaded):
            bounds = bounds.within(symbol, int(symbol in positive), DIM_LIMIT)
    return bounds.over(domain).nonnegative(expr)


def within(expr: Expr, size: Expr, domain: Shape) -> bool:
    return nonnegative(expr, domain) and nonnegative(size - 1 - expr, domain)


@_remembered
def exact_quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    """By long division of polynomials. None if something is left."""

    def leading(expr: Expr) -> tuple[Monomial, int]:
        return min(expr.terms, key=lambda term: (-len(term[0]), [str(a) for a in term[0]]))

    if divisor == ZERO:
        return None
    (atoms, factor), quotient = leading(divisor), ZERO
    while dividend != ZERO:
        top, scale = leading(dividend)
        if scale % factor or any(top.count(a) < atoms.count(a) for a in atoms):
            return None
        left = list(top)
        for atom in atoms:
            left.remove(atom)
        term = product(left) * (scale // factor)
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


@_remembered
def slopes(expr: Expr) -> dict[Monomial, Expr]:
    """The fixed factor of each product of atoms that vary. The fixed part is that of `()`."""
    found: dict[Monomial, Expr] = {}
    for atoms, factor in expr.terms:
        varying = tuple(atom for atom in atoms if not is_fixed(atom))
        found[varying] = found.get(varying, ZERO) + product(filter(is_fixed, atoms)) * factor
    return found


@_remembered
def as_strides(expr: Expr, rank: int) -> tuple[Expr, Shape] | None:
    """The offset and the stride along each axis, if it is linear in the coordinates."""
    found = slopes(expr)
    if found.keys() - {(), *((coord,) for coord in coords(rank))}:
        return None
    return found.get((), ZERO), tuple(found.get((coord,), ZERO) for coord in coords(rank))


def _multiples(expr: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(q, r)` such that `expr` is `q * divisor + r`."""
    parts = ((atoms, exact_quotient(slope, divisor)) for atoms, slope in slopes(expr).items())
    quotient = sum((product(atoms) * q for atoms, q in parts if q is not None), ZERO)
    if divisor.constant:
        quotient += (expr - quotient * divisor).offset // divisor.constant
    return quotient, expr - quotient * divisor


@_remembered
def floordiv(expr: Expr, divisor: Expr, domain: Shape = ()) -> Expr:
    if not is_fixed(divisor) or not nonnegative(divisor - 1, (*domain, divisor)):
        return expr // divisor
    quotient, rest = _multiples(expr, divisor)
    if within(rest, divisor, domain):
        return quotient
    if isinstance(rest, Apply) and rest.operator is Operator.FLOORDIV and is_fixed(rest.right):
        return quotient + floordiv(rest.left, rest.right * divisor, domain)
    for slope in slopes(rest).values():
        if slope != ONE and (times := exact_quotient(divisor, slope)) is not None:
            coarse, fine = _multiples(rest, slope)
            if within(fine, slope, domain):
                return quotient + floordiv(coarse, times, domain)
    return quotient + rest // divisor


@_remembered
def mod(expr: Expr, divisor: Expr, domain: Shape = ()) -> Expr:
    if not is_fixed(divisor):
        return expr % divisor
    _, rest = _multiples(expr, divisor)
    if within(rest, divisor, domain):
        return rest
    match rest:
        case Apply(Operator.FLOORDIV, left, right) if within(left, right * divisor, domain):
            return rest
    is_remainder = isinstance(rest, Apply) and rest.operator is Operator.MOD
    if is_remainder and isinstance(rest, Apply) and exact_quotient(rest.right, divisor):
        return mod(rest.left, divisor, domain)
    return rest % divisor


@_remembered
def at(expr: Expr, index: Indices, domain: Shape) -> Expr:
    """`expr` with `index` for its coordinates. `index` is in the coordinates of `domain`."""

    def replaced(atom: Atom) -> Expr:
        if isinstance(atom, Coord):
            return index[atom.axis]
        if not isinstance(atom, Apply) or not atom.axes:
            return atom
        left, right = at(atom.left, index, domain), at(atom.right, index, domain)
        if atom.operator in (Operator.FLOORDIV, Operator.MOD):
            return (mod if atom.operator is Operator.MOD else floordiv)(left, right, domain)
        return apply(atom.operator, left, right)

    total = sum((product(map(replaced, atoms)) * n for atoms, n in expr.terms), ZERO)
    return _recombined(total, domain)


@_remembered
def compose(outer: Indices, index: Indices, domain: Shape) -> Indices:
    return tuple(at(expr, index, domain) for expr in outer)


@_remembered
def address(index: Indices, strides: Shape, domain: Shape) -> Expr:
    return _recombined(sum((i * s for i, s in zip(index, strides, strict=True)), ZERO), domain)


@_remembered
def unravel(
    position: Expr, shape: Shape, domain: Shape, order: Sequence[int] | None = None
) -> Indices:
    """The element at this position of a dense array."""
    axes = [a for a in (range(len(shape)) if order is None else order) if shape[a] != ONE]
    index, strides = [ZERO] * len(shape), dense_strides(shape, order)
    for axis in axes:
        digit = floordiv(position, strides[axis], domain)
        index[axis] = digit if axis == axes[0] else mod(digit, shape[axis], domain)
    return tuple(index)


def _recombined(expr: Expr, domain: Shape) -> Expr:
    """Writes a remainder by its quotient wherever that cancels another."""

    def divisions(each: Expr) -> set[Apply]:
        tops = (atom for atoms, _ in each.terms for atom in atoms)
        return {atom for atom in tops if isinstance(atom, Apply) and not is_fixed(atom)}

    found = divisions(expr)
    for atom in sorted(found, key=str) if len(found) > 1 else ():
        if atom.operator is Operator.MOD and (line := expr.split(atom)):
            whole = floordiv(atom.left, atom.right, domain) * atom.right
            other = line[0] * (atom.left - whole) + line[1]
            if len(divisions(other)) < len(found):
                return _recombined(other, domain)
    return expr


def sizes(shape: Iterable[Expr | int]) -> Shape:
    return tuple(map(as_expr, shape))
