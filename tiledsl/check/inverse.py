"""Guesses which turn of which loop writes a given element.

    y[8 * i + j] is y[x]   ->   i = x // 8, j = x % 8

A guess is only ever tried, never trusted, so nothing here bears on soundness.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tiledsl.check.model.indices import ratio
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.logic import map_atoms
from tiledsl.check.model.reading import Model
from tiledsl.check.model.vocabulary import Named, Wrapped
from tiledsl.ir.expr import ONE, ZERO, Apply, Atom, Expr, Operator, Sym


def invert(
    model: Model,
    counts: Mapping[Sym, Expr | None],
    stages: Iterable[Iterable[Expr]],
    last: bool,
) -> dict[Sym, Expr]:
    """Values for the variables of `counts` that may make each expression of `stages` 0.

    Each variable runs from 0 to below its count. One that is left free takes its first value, or
    its `last`.
    """
    inversion = _Inversion(model, counts)
    for stage in stages:
        inversion.solve(list(map(inversion.opened, stage)))
    inversion.solve(inversion.divisions)
    for variable, count in counts.items():
        if variable not in inversion.values:
            inversion.assign(variable, count - 1 if last and count else ZERO)
    return {variable: inversion.values[variable] for variable in counts}


class _Inversion:
    def __init__(self, model: Model, counts: Mapping[Sym, Expr | None]) -> None:
        self._vocabulary = model.vocabulary
        self._blocks = model.blocks
        self._counts = dict(counts)
        self._quotients: dict[tuple[Expr, Expr], tuple[Sym, Sym]] = {}
        self.divisions: list[Expr] = []
        """Equations that tie each new quotient and remainder to what was divided."""
        self.values: dict[Sym, Expr] = {v: ZERO for v, count in counts.items() if count == ONE}

    def assign(self, variable: Sym, value: Expr) -> None:
        substitute = self._vocabulary.substitute
        (value,) = substitute([value], self.values)
        value = ZERO if variable in self._vocabulary.reach([value]) else value
        earlier = substitute(self.values.values(), {variable: value})
        self.values = {**dict(zip(self.values, earlier, strict=True)), variable: value}

    def solve(self, equations: list[Expr]) -> None:
        while equations:
            equations = list(self._vocabulary.substitute(equations, self.values))
            equation = min(equations, key=lambda e: len(self._slopes(e)))
            equations.remove(equation)
            self._read_digits(equation)

    def _free(self, expr: Expr) -> bool:
        return any(
            s in self._counts and s not in self.values for s in self._vocabulary.reach([expr])
        )

    def opened(self, expr: Expr) -> Expr:
        """`expr` with the free variables laid bare, and a new one for each `//` and `%` of them."""
        return map_atoms(expr, self._opened_atom)

    def _opened_atom(self, atom: Atom) -> Expr:
        match self._vocabulary.meanings.get(atom) if isinstance(atom, Sym) else atom:
            case Named(Apply(Operator.MIN)):
                pass  # A span's length, which cancels against the count of its positions.
            case Named(expr) | Wrapped(expr, _) if self._free(expr):
                return self.opened(expr)
            case Apply(Operator.MIN | Operator.MAX, left, right) if self._free(atom):
                return self.opened(left if self._free(left) else right)
            case Apply(operator, left, right) if self._free(left) and not self._free(right):
                return self._divided(self.opened(left), right)[operator is Operator.MOD]
        return atom

    def _divided(self, dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        if (dividend, divisor) in self._quotients:
            return self._quotients[dividend, divisor]
        quotient, remainder = (self._vocabulary.variable(Interval(0, 0)) for _ in range(2))
        self._counts.update({quotient: None, remainder: divisor})
        self._quotients[dividend, divisor] = quotient, remainder
        self.divisions.append(dividend - quotient * divisor - remainder)
        return quotient, remainder

    def _slopes(self, equation: Expr) -> dict[Sym, Expr]:
        """The free variables in which `equation` is linear, from the least stride up."""
        present = (v for v in self._counts if v not in self.values and v in equation.variables)
        parts = ((v, equation.split(v)) for v in present)
        slopes = {v: part[0] for v, part in parts if part and not self._free(part[0])}
        bounded_by = {v: self._vocabulary.reach([v, self._counts[v] or v]) for v in slopes}

        def weight(variable: Sym) -> tuple[tuple[int, ...], int]:
            """A loop over blocks outweighs those that divide up one block."""
            if self._blocks.isdisjoint(slopes[variable].symbols):
                return self._magnitude(slopes[variable]), 0
            inside = [slopes[v] for v in slopes if variable in bounded_by[v]]
            return max(map(self._magnitude, inside)), len(inside)

        return {variable: slopes[variable] for variable in sorted(slopes, key=weight)}

    def _sign(self, stride: Expr) -> int:
        low, high = self._vocabulary.interval(stride)
        leading = max(stride.terms, key=lambda term: len(term[0]))[1]
        return 1 if low >= 0 or (high > 0 and leading > 0) else -1

    def _magnitude(self, stride: Expr) -> tuple[int, ...]:
        """Takes a block size for a little more than 1, and a dim for more than any number."""
        return max(
            (sum(atom not in self._blocks for atom in atoms), abs(factor), len(atoms))
            for atoms, factor in stride.terms
        )

    def _read_digits(self, equation: Expr) -> None:
        """Takes the free variables for the digits of one number."""
        slopes = self._slopes(equation)
        if not slopes:
            return
        signs = [self._sign(slope) for v, slope in slopes.items() if self._counts[v]] or [1]
        sign = signs[-1]
        number = (sum((v * slope for v, slope in slopes.items()), ZERO) - equation) * sign
        tops: dict[Sym, Expr] = {}
        for variable, slope in slopes.items():
            if self._sign(slope) != sign:
                count = self._counts[variable]
                tops[variable] = (
                    self._vocabulary.substitute([count - 1], self.values)[0] if count else ZERO
                )
                number -= slope * sign * tops[variable]
        digits = _digits(number, [slope * self._sign(slope) for slope in slopes.values()])
        for variable, digit in zip(slopes, digits, strict=True):
            self.assign(variable, tops[variable] - digit if variable in tops else digit)


def _digits(number: Expr, strides: list[Expr]) -> list[Expr]:
    """Dividing by one radix at a time keeps the products short, so that is preferred."""
    if len(strides) == 1:
        return [number // strides[0]]
    ratios = [ratio(stride, strides[1]) for stride in strides[1:]]
    if (radix := ratio(strides[1], strides[0])) and all(ratios):
        number //= strides[0]
        return [number % radix, *_digits(number // radix, [r for r in ratios if r])]
    return [*_digits(number % strides[-1], strides[:-1]), number // strides[-1]]
