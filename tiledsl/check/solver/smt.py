"""The one door to Z3."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.check.solver.elimination import Exhausted
from tiledsl.check.solver.formulas import Formula, Group, Point

_RESOURCE_LIMIT = 400_000
"""Z3's own count of steps. Unlike a timeout, it ends a query at the same place on any machine."""


def solve(formulas: Sequence[Formula]) -> Point | None:
    """An integer solution, or None if there is none. Raises `Exhausted`."""
    import z3

    constraints = (constraint for formula in formulas for constraint in formula.constraints())
    variables = sorted({v for c in constraints for monomial, _ in c.terms for v in monomial})
    # A shared context would let earlier queries steer this one.
    context = z3.Context()
    solver = z3.SimpleSolver(ctx=context)
    solver.set("rlimit", _RESOURCE_LIMIT)
    declarations = "".join(f"(declare-const v{variable} Int)" for variable in variables)
    solver.from_string(declarations + "".join(f"(assert {_text(f)})" for f in formulas))
    answer = solver.check()
    if answer == z3.unknown:
        raise Exhausted
    if answer == z3.unsat:
        return None
    model = solver.model()
    return Point({(v,): model.eval(z3.Int(f"v{v}", context), True).as_long() for v in variables})


def _text(formula: Formula) -> str:
    if isinstance(formula, Group):
        parts = " ".join(map(_text, formula.parts))
        return f"(and true {parts})" if formula.every else f"(or false {parts})"
    products = (
        f"(* {f'(- {-factor})' if factor < 0 else factor} 1{''.join(f' v{v}' for v in monomial)})"
        for monomial, factor in formula.terms
    )
    return f"({'=' if formula.exact else '>='} (+ 0 {' '.join(products)}) 0)"
