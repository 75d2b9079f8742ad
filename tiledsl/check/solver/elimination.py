"""Fourier-Motzkin elimination, which takes each monomial for a variable of its own.

Every row that it derives holds for all integer solutions, so a contradiction is a proof.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from tiledsl.check.solver.formulas import Constraint, Monomial, Point, Polynomial, Rational

_MOST_ROWS = 400


class Exhausted(Exception):
    """The problem is too large for the quick methods."""


class Conflict(Exception):
    """There is no solution. `reasons` has the bits of the constraints that show it."""

    def __init__(self, reasons: int) -> None:
        self.reasons = reasons


class _Row(NamedTuple):
    terms: Polynomial
    constant: int
    reasons: int

    def plus(self, scale: int, other: _Row, own_scale: int = 1) -> _Row:
        terms = {monomial: own_scale * factor for monomial, factor in self.terms.items()}
        for monomial, factor in other.terms.items():
            if total := terms.get(monomial, 0) + scale * factor:
                terms[monomial] = total
            else:
                del terms[monomial]
        constant = own_scale * self.constant + scale * other.constant
        return _Row(terms, constant, self.reasons | other.reasons)

    def divided(self, divisor: int) -> _Row:
        """Rounds down, which over the integers loses no solution of an inequality."""
        if divisor == 1:
            return self
        terms = {m: factor // divisor for m, factor in self.terms.items() if factor // divisor}
        return _Row(terms, self.constant // divisor, self.reasons)

    def value(self, point: Point) -> Rational:
        return self.constant + sum(f * point.setdefault(m, 0) for m, f in self.terms.items())


def solve(constraints: Iterable[tuple[Constraint, int]]) -> Point:
    """A solution near 0, in integers where that comes easily. Raises `Conflict` or `Exhausted`."""
    equations: list[_Row] = []
    inequalities: list[_Row] = []
    for constraint, reasons in constraints:
        terms = dict(constraint.terms)
        row = _Row(terms, terms.pop((), 0), reasons)
        (equations if constraint.exact else inequalities).append(row)
    shifts = _eliminate_equations(equations, inequalities)
    point = Point()
    for variable, bounds in reversed(_eliminate_inequalities(inequalities)):
        point[variable] = _least(variable, bounds, point)
    for variable, shift in reversed(shifts):
        point[variable] = shift.value(point) + point[variable]
    return point


def _eliminate_equations(
    equations: list[_Row], inequalities: list[_Row]
) -> list[tuple[Monomial, _Row]]:
    """Empties `equations` by steps that each replace a variable `x` by `x + shift`."""
    shifts = []
    while equations:
        row = equations.pop()
        divisor = math.gcd(*row.terms.values())
        if row.constant % divisor if divisor else row.constant:
            raise Conflict(row.reasons)
        if not divisor:
            continue
        row = row.divided(divisor)
        variable = min(row.terms, key=lambda m: (abs(row.terms[m]), len(m), -m[-1]))
        factor = row.terms[variable]
        shift = row.divided(factor)
        shift = shift.plus(-2, shift)
        if abs(factor) != 1:
            # A step of Euclid's algorithm: a change of variables, which assumes nothing.
            del shift.terms[variable]
            shift = shift._replace(reasons=0)
            equations.append(row)
        for rows in (equations, inequalities):
            rows[:] = [r.plus(r.terms[variable], shift) if variable in r.terms else r for r in rows]
        shifts.append((variable, shift))
    return shifts


def _eliminate_inequalities(rows: list[_Row]) -> list[tuple[Monomial, list[_Row]]]:
    """Each variable, with the rows that bounded it when it was eliminated."""
    tightest: dict[frozenset[tuple[Monomial, int]], _Row] = {}
    steps: list[tuple[Monomial, list[_Row]]] = []
    while True:
        for row in rows:
            if not row.terms:
                if row.constant < 0:
                    raise Conflict(row.reasons)
                continue
            row = row.divided(math.gcd(*row.terms.values()))
            key = frozenset(row.terms.items())
            if key not in tightest or row[1:] < tightest[key][1:]:
                tightest[key] = row
        if not tightest:
            return steps
        variable = _cheapest(tightest.values())
        bounds = [tightest.pop(key) for key, r in list(tightest.items()) if variable in r.terms]
        lower = [row for row in bounds if row.terms[variable] > 0]
        upper = [row for row in bounds if row.terms[variable] < 0]
        if len(tightest) + len(lower) * len(upper) > _MOST_ROWS:
            raise Exhausted
        rows = [a.plus(a.terms[variable], b, -b.terms[variable]) for a in lower for b in upper]
        steps.append((variable, bounds))


def _cheapest(rows: Iterable[_Row]) -> Monomial:
    """The variable that makes fewest new rows, among those that leave no gap between integers."""
    counts: dict[Monomial, list[int]] = {}
    for row in rows:
        for monomial, factor in row.terms.items():
            count = counts.setdefault(monomial, [0, 0, 0, 0])
            count[factor > 0] += 1
            if abs(factor) > 1:
                count[2 + (factor > 0)] = 1

    def cost(monomial: Monomial) -> tuple[int, int]:
        upper, lower, steep_upper, steep_lower = counts[monomial]
        return steep_upper & steep_lower, upper * lower - upper - lower

    return min(counts, key=cost)


def _least(variable: Monomial, bounds: list[_Row], point: Point) -> Rational:
    """The integer nearest 0 that `bounds` allow, or else a fraction."""
    point[variable] = 0
    limits = [(row.terms[variable], -row.value(point)) for row in bounds]
    lowest = max((-(-limit // factor) for factor, limit in limits if factor > 0), default=-math.inf)
    highest = min((limit // factor for factor, limit in limits if factor < 0), default=math.inf)
    if lowest <= highest:
        return int(max(lowest, min(highest, 0)))
    return max(Fraction(limit, factor) for factor, limit in limits if factor > 0)
