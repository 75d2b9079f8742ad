"""Symbolic integers and conditions as lane code, in 32 bits wherever their bounds allow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tiledsl.codegen.gpu.builder import FALSE, TRUE, LaneBuilder, integer
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.conditions import Condition, Junction, Relation
from tiledsl.ir.dtypes import DType, i32, i64
from tiledsl.ir.expr import Apply, Atom, Expr, Operator
from tiledsl.ir.traversal import bound_symbols, expressions, walk

COMPARISONS = {
    Relation.EQ: prim.EQ,
    Relation.NE: prim.NE,
    Relation.LT: prim.LT,
    Relation.LE: prim.LE,
}


@frozen()
class Indices:
    """The variables in scope, and what is known of them."""

    b: LaneBuilder
    bounds: Bounds
    variables: Mapping[Atom, Operand]

    def binding(self, variables: Mapping[Atom, Operand], bounds: Bounds | None = None) -> Indices:
        return replace(
            self, variables={**self.variables, **variables}, bounds=bounds or self.bounds
        )

    def ahead_of(self, loop: ops.Loop) -> Indices:
        """Does the divisions that are the same in every iteration.

        LLVM moves no division by a variable out of a branch, since it might be by zero.
        """
        whole = ops.Region((loop,))
        fixed = self.variables.keys() - {s for op in walk(whole) for s in bound_symbols(op)}
        atoms = dict.fromkeys(atom for expr in expressions(whole) for atom in expr.atoms())
        divisions = (
            atom
            for atom in atoms
            if isinstance(atom, Apply)
            and atom.operator in (Operator.FLOORDIV, Operator.MOD)
            and atom.right.constant is None
        )
        return self.binding(
            {d: self._atom(d) for d in divisions if not d.axes and d.symbols <= fixed}
        )

    def width(self, *exprs: Expr) -> DType:
        return i32 if self.bounds.exact(*exprs, bits=32) else i64

    def value(self, expr: Expr, dtype: DType) -> Operand:
        """The value wrapped to `dtype`, which sums and products may be done in throughout."""
        total: Operand = integer(0, dtype)
        for atoms, factor in expr.terms:
            product: Operand = integer(factor, dtype)
            for atom in atoms:
                product = self.b.times(self.b.cast(self._atom(atom), dtype), product)
            total = self.b.plus(total, product)
        return total

    def test(self, condition: Condition) -> Operand:
        if isinstance(condition, Junction):
            result: Operand = TRUE if condition.every else FALSE
            for part in condition.parts:
                result = self.b.compute(
                    prim.AND if condition.every else prim.OR, result, self.test(part)
                )
            return result
        dtype = self.width(condition.left, condition.right)
        left, right = self.value(condition.left, dtype), self.value(condition.right, dtype)
        return self.b.compute(COMPARISONS[condition.relation], left, right)

    def _atom(self, atom: Atom) -> Operand:
        if not isinstance(atom, Apply) or atom in self.variables:
            return self.variables[atom]
        b, dtype = self.b, self.width(atom)
        left, right = self.value(atom.left, dtype), self.value(atom.right, dtype)
        if atom.operator in (Operator.MIN, Operator.MAX):
            return b.compute(
                prim.MINIMUM if atom.operator is Operator.MIN else prim.MAXIMUM, left, right
            )
        # A shift and a mask round down for negative values too.
        is_shift = (atom.right.constant or 0) > 0 and atom.right.offset.bit_count() == 1
        if is_shift or (
            self.bounds.exact(atom)
            and self.bounds.lower(atom.left) >= 0
            and self.bounds.lower(atom.right) > 0
        ):
            quotient, remainder = b.divide(left, right)
        else:
            quotient, remainder = self._floor_divide(left, right)
        return quotient if atom.operator is Operator.FLOORDIV else remainder

    def _floor_divide(self, left: Operand, right: Operand) -> tuple[Operand, Operand]:
        b = self.b
        # The machine's division is undefined for 0, and for -1 on the least integer.
        special = b.every(b.compute(prim.LE, -1, right), b.compute(prim.LE, right, 0))
        divisor = b.select(special, 1, right)
        quotient = b.compute(prim.QUOTIENT, left, divisor)
        remainder = b.compute(prim.SUB, left, b.times(quotient, divisor))
        signs_differ = b.compute(prim.LT, b.compute(prim.XOR, remainder, divisor), 0)
        down = b.every(b.compute(prim.NE, remainder, 0), signs_differ)
        quotient = b.select(down, b.plus(quotient, -1), quotient)
        return b.select(special, b.times(left, right), quotient), b.select(
            down, b.plus(remainder, divisor), remainder
        )
