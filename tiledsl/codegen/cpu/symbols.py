"""Symbolic integers and conditions as LLVM instructions."""

from __future__ import annotations

import functools

from tiledsl.codegen.cpu.vectors import alike, in_all_lanes, iota, is_vector
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Block, Function
from tiledsl.ir.conditions import Condition, Junction, Relation
from tiledsl.ir.expr import Apply, Atom, Expr, Operator, Sym, as_expr

LANE = Sym("<lane>")
"""The number of a lane in the vector being computed."""

_PREDICATES = {Relation.EQ: "eq", Relation.NE: "ne", Relation.LT: "slt", Relation.LE: "sle"}


class Symbols:
    """The register that each symbol is in: an `i64`, or a vector of them."""

    def __init__(self, f: Function) -> None:
        self.f = f
        self._values: dict[Atom, ll.Value] = {}
        self._quotients: dict[Block, dict[tuple[Expr, Expr, int], ll.Value]] = {}
        """The vector divisions that a block may use again. They branch, so LLVM shares none."""

    def bind(self, symbol: Sym, value: ll.Value) -> None:
        if symbol in self._values:
            self._quotients.clear()
        self._values[symbol] = value

    def name(self, value: ll.Value) -> Sym:
        """A new symbol for `value`."""
        self.bind(symbol := Sym(f"<{len(self._values)}>"), value)
        return symbol

    def quotient(self, left: ll.Value, right: ll.Value) -> ll.Value:
        """Of two unsigned scalars.

        LLVM works addresses out again in the loops that use them, and does not move a division
        back out. An empty piece of assembly hides where the number came from.
        """
        divided = self.f.binary("udiv", left, right)
        return self.f.asm("", ["=r", "0"], [ll.I64], divided, effects=False)[0]

    def computed(self, expr: Expr) -> Expr:
        """`expr`, computed here once and for all."""
        return expr if expr.constant is not None else self.name(self.emit(expr))

    def bound(self) -> frozenset[Atom]:
        return frozenset(self._values)

    def varies(self, expr: Expr) -> bool:
        """Whether `expr` may differ from lane to lane."""
        return any(s == LANE or is_vector(self._values[s]) for s in expr.symbols)

    def emit(self, expr: Expr | int, lanes: int = 1) -> ll.Value:
        """A scalar, unless `expr` varies."""
        f, total = self.f, None
        # Scalars come first, so that they are added up before they are spread over the lanes.
        terms = sorted(as_expr(expr).terms, key=lambda term: any(map(self.varies, term[0])))
        for atoms, factor in terms:
            factors = [ll.constant(ll.I64, factor)] if factor != 1 or not atoms else []
            factors += [self._atom(atom, lanes) for atom in sorted(atoms, key=self.varies)]
            term = functools.reduce(lambda a, b: f.mul(*alike(f, a, b)), factors)
            total = f.add(*alike(f, total, term)) if total else term
        return total or ll.constant(ll.I64, 0)

    def holds(self, condition: Condition, lanes: int = 1) -> ll.Value:
        f = self.f
        if isinstance(condition, Junction):
            opcode, result = "and" if condition.every else "or", ll.constant(ll.I1, condition.every)
            for part in condition.parts:
                result = f.binary(opcode, *alike(f, result, self.holds(part, lanes)))
            return result
        sides = alike(f, self.emit(condition.left, lanes), self.emit(condition.right, lanes))
        return f.compare(_PREDICATES[condition.relation], *sides)

    def _atom(self, atom: Atom, lanes: int) -> ll.Value:
        if atom == LANE:
            return iota(ll.I64, lanes)
        if not isinstance(atom, Apply):
            return self._values[atom]
        f = self.f
        left, right = alike(f, self.emit(atom.left, lanes), self.emit(atom.right, lanes))
        if atom.operator in (Operator.MIN, Operator.MAX):
            return f.lanewise(f"s{atom.operator.value}", left, right)
        divisor = atom.right.constant or 0
        if 0 < divisor < 1 << 63 and divisor.bit_count() == 1:
            quotient = f.binary("ashr", left, divisor.bit_length() - 1)
        elif is_vector(left):
            key = atom.left, atom.right, lanes
            known = self._quotients.pop(f.block, {})
            quotient = known[key] = known.get(key) or self._divide_lanes(left, right, divisor)
            self._quotients[f.block] = known
        else:
            quotient = self._floor_divide(left, right)
        if atom.operator is Operator.FLOORDIV:
            return quotient
        return f.select(f.compare("ne", right, 0), f.sub(left, f.mul(quotient, right)), 0)

    def _divide_lanes(self, left: ll.Value, right: ll.Value, constant: int) -> ll.Value:
        """Vector units cannot divide 64-bit integers, but positions seldom need 32 bits."""
        f, doubles = self.f, ll.DOUBLE.like(left.type)

        def narrow() -> list[ll.Value]:
            a, b = f.resize(left, ll.I32), f.resize(right, ll.I32)
            if constant:
                return [f.resize(f.binary("udiv", a, b), ll.I64)]
            exact = f.binary("fdiv", f.cast("sitofp", a, doubles), f.cast("sitofp", b, doubles))
            return [f.resize(f.cast("fptosi", exact, a.type), ll.I64)]

        bits = functools.reduce(functools.partial(f.binary, "or"), (left, right, f.sub(right, 1)))
        fit = in_all_lanes(f, f.compare("ult", bits, 1 << 31))
        return f.choose(fit, narrow, lambda: [self._floor_divide(left, right)])[0]

    def _floor_divide(self, left: ll.Value, right: ll.Value) -> ll.Value:
        f = self.f
        # The machine's division traps on 0 and may on -1. For both, the quotient is the product.
        plain = f.compare("ugt", f.add(right, 1), 1)
        divisor = f.select(plain, right, 1)
        quotient, rest = f.binary("sdiv", left, divisor), f.binary("srem", left, divisor)
        opposite = f.compare("slt", f.binary("xor", rest, divisor), 0)
        rounded_up = f.binary("and", opposite, f.compare("ne", rest, 0))
        return f.select(plain, f.sub(quotient, f.resize(rounded_up, ll.I64)), f.mul(left, right))
