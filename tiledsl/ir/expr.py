"""Symbolic integers: sizes, loop variables and indices.

An expression is kept as a polynomial over atoms, in one canonical form, so `==` is structural
equality and `a - b` cancels. At run time it is a 64-bit integer that wraps. `//` and `%` round as
Python's do, and give 0 for a divisor of 0, as NumPy's do.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum

from tiledsl.forks import cached_property
from tiledsl.frozen import frozen

Monomial = tuple["Atom", ...]


class Expr:
    """`Sym`, `Coord`, `Apply` or `Sum`. Build them with operators, never directly."""

    @property
    def terms(self) -> tuple[tuple[Monomial, int], ...]:
        """Products of atoms, each with its coefficient. The constant term has no atoms."""
        raise NotImplementedError

    @property
    def constant(self) -> int | None:
        """The value, if it depends on nothing."""
        return None if any(monomial for monomial, _ in self.terms) else self.offset

    @property
    def offset(self) -> int:
        """The constant term."""
        return next((factor for monomial, factor in self.terms if not monomial), 0)

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset(atom for atom in self.atoms() if isinstance(atom, Sym | Coord))

    @cached_property
    def symbols(self) -> frozenset[Sym]:
        return frozenset(v for v in self.variables if isinstance(v, Sym))

    @cached_property
    def axes(self) -> frozenset[int]:
        """The tile axes along which this varies."""
        return frozenset(v.axis for v in self.variables if isinstance(v, Coord))

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones included."""
        for monomial, _ in self.terms:
            for atom in monomial:
                yield atom
                if isinstance(atom, Apply):
                    yield from atom.left.atoms()
                    yield from atom.right.atoms()

    def split(self, atom: Atom) -> tuple[Expr, Expr] | None:
        """`(a, b)` such that this is `a * atom + b`, or None if it is not linear in `atom`."""
        slope = _sum(
            (tuple(a for a in monomial if a != atom), factor)
            for monomial, factor in self.terms
            if monomial.count(atom) == 1
        )
        rest = self - slope * atom
        return None if atom in slope.atoms() or atom in rest.atoms() else (slope, rest)

    def substitute(self, values: Substitution) -> Expr:
        """Replaces variables, all at once."""
        if not any(variable in values for variable in self.variables):
            return self

        def replace(atom: Atom) -> Expr:
            if isinstance(atom, Apply):
                return apply(
                    atom.operator, atom.left.substitute(values), atom.right.substitute(values)
                )
            return as_expr(values[atom]) if atom in values else atom  # type: ignore[index]

        products = (math.prod(map(replace, m), start=as_expr(factor)) for m, factor in self.terms)
        return _sum(term for product in products for term in product.terms)

    def evaluate(self, values: Mapping[Sym, int] | Mapping[Variable, int]) -> int:
        """The exact value, without wrapping."""

        def value(atom: Atom) -> int:
            if isinstance(atom, Apply):
                return atom.operator.evaluate(
                    atom.left.evaluate(values), atom.right.evaluate(values)
                )
            return values[atom]  # type: ignore[index]

        return sum(math.prod(map(value, monomial), start=factor) for monomial, factor in self.terms)

    def __add__(self, other: Expr | int) -> Expr:
        return _sum((*self.terms, *as_expr(other).terms))

    def __mul__(self, other: Expr | int) -> Expr:
        return _sum(
            (tuple(sorted(a + b, key=str)), x * y)
            for a, x in self.terms
            for b, y in as_expr(other).terms
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return self + -other

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __floordiv__(self, other: Expr | int) -> Expr:
        return apply(Operator.FLOORDIV, self, as_expr(other))

    def __mod__(self, other: Expr | int) -> Expr:
        return apply(Operator.MOD, self, as_expr(other))

    def __repr__(self) -> str:
        return str(self)


class Atom(Expr):
    @property
    def terms(self) -> tuple[tuple[Monomial, int], ...]:
        return (((self,), 1),)


@frozen(repr=False)
class Sym(Atom):
    """A dim, an `int` argument, a loop variable or a bound scalar. Its name is its identity."""

    name: str

    def __str__(self) -> str:
        return self.name


@frozen(repr=False)
class Coord(Atom):
    """An element's position along one axis of the tile that an operation makes or stores."""

    axis: int

    def __str__(self) -> str:
        return f"${self.axis}"


Variable = Sym | Coord
Substitution = (
    Mapping[Sym, "Expr | int"] | Mapping[Coord, "Expr | int"] | Mapping[Atom, "Expr | int"]
)


class Operator(Enum):
    FLOORDIV = "//"
    MOD = "%"
    MIN = "min"
    MAX = "max"

    def evaluate(self, left: int, right: int) -> int:
        match self:
            case Operator.FLOORDIV:
                return left // right if right else 0
            case Operator.MOD:
                return left % right if right else 0
            case Operator.MIN:
                return min(left, right)
            case Operator.MAX:
                return max(left, right)


@frozen(repr=False)
class Apply(Atom):
    operator: Operator
    left: Expr
    right: Expr

    @cached_property
    def _text(self) -> str:
        if self.operator in (Operator.MIN, Operator.MAX):
            return f"{self.operator.value}({self.left}, {self.right})"
        left, right = (
            f"({e})" if isinstance(e, Sum) and e.constant is None else str(e)
            for e in (self.left, self.right)
        )
        return f"({left} {self.operator.value} {right})"

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)


@frozen(repr=False)
class Sum(Expr):
    """Any polynomial other than a lone atom, constants included."""

    addends: tuple[tuple[Monomial, int], ...]

    @property
    def terms(self) -> tuple[tuple[Monomial, int], ...]:
        return self.addends

    def __str__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.addends, key=lambda term: term[1] < 0):
            number = [] if abs(factor) == 1 and monomial else [str(abs(factor))]
            text += f" {'-' if factor < 0 else '+'} " + " * ".join([*number, *map(str, monomial)])
        return (text[3:] if text.startswith(" + ") else text.replace(" - ", "-", 1)) or "0"


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Expr:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    kept = [term for term in total.items() if term[1]]
    if len(kept) == 1 and kept[0][1] == 1 and len(kept[0][0]) == 1:
        return kept[0][0][0]
    return Sum(tuple(sorted(kept, key=lambda term: (not term[0], [str(a) for a in term[0]]))))


def as_expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else Sum((((), int(value)),) if value else ())


ZERO, ONE = as_expr(0), as_expr(1)


def apply(operator: Operator, left: Expr, right: Expr) -> Expr:
    """`operator` on two expressions, folded only in ways that hold even if they wrap."""
    if left.constant is not None and right.constant is not None:
        return as_expr(operator.evaluate(left.constant, right.constant))
    if operator in (Operator.MIN, Operator.MAX):
        return left if left == right else Apply(operator, *sorted((left, right), key=str))
    if left == ZERO or right == ZERO:
        return ZERO
    if right == ONE:
        return left if operator is Operator.FLOORDIV else ZERO
    return Apply(operator, left, right)


def minimum(left: Expr | int, right: Expr | int) -> Expr:
    return apply(Operator.MIN, as_expr(left), as_expr(right))


def maximum(left: Expr | int, right: Expr | int) -> Expr:
    return apply(Operator.MAX, as_expr(left), as_expr(right))


def cdiv(left: Expr | int, right: Expr | int) -> Expr:
    """The quotient rounded up, for a positive divisor."""
    return (as_expr(left) + right - 1) // right


def coords(rank: int) -> tuple[Coord, ...]:
    return tuple(map(Coord, range(rank)))


def shifted_coords(rank: int, axis: int, start: int) -> tuple[Expr, ...]:
    """The index of a slice that begins at `start` along `axis`."""
    return tuple(c + start if c.axis == axis else c for c in coords(rank))
