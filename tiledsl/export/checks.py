"""What an exported function tests before it touches an array."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator

from tiledsl.codegen.cpu.symbols import Symbols
from tiledsl.codegen.llvm import types as ll
from tiledsl.export.interface import Interface
from tiledsl.export.routine import NULL, Routine
from tiledsl.ir.conditions import Compare, Condition, at_most
from tiledsl.ir.expr import Apply, Atom, Expr, Sym, as_expr
from tiledsl.ir.types import Array, Role

_VAST = 2.0**62


def check_arguments(f: Routine, interface: Interface) -> None:
    symbols = f.new_symbols()
    for symbol, limit in interface.limits.items():
        inside = f.compare("ule", symbols.emit(symbol), limit)
        f.require(inside, f"{symbol} must be from 0 to {limit}")
    for condition in interface.kernel.where:
        # The proofs took it as it holds of exact integers.
        for side in _sides(condition):
            if side.constant is None and not isinstance(side, Sym):
                _refuse_vast(f, symbols, [side], f"{side} is too large")
        f.require(symbols.holds(condition), f"it needs {condition}")
    spans = {array: _check_array(f, symbols, array) for array in interface.arrays}
    for a, b in itertools.combinations(spans, 2):
        if (a.role, b.role) != (Role.IN, Role.IN):
            start = f.lanewise("umax", spans[a][0], spans[b][0])
            stop = f.lanewise("umin", spans[a][1], spans[b][1])
            message = f"`{a.name}` and `{b.name}` overlap, and one of them is written"
            f.fail_if(f.compare("ult", start, stop), message)


def size_in_bytes(f: Routine, symbols: Symbols, array: Array) -> ll.Value:
    """The function fails unless the array can exist."""
    factors = [as_expr(array.dtype.itemsize), *array.shape]
    _refuse_vast(f, symbols, factors, f"`{array.name}` would be too large")
    for extent in array.shape:
        message = f"`{array.name}` cannot have an axis of {extent}, which is negative"
        f.require(symbols.holds(at_most(0, extent)), message)
    return functools.reduce(f.mul, map(symbols.emit, factors))


def _check_array(f: Routine, symbols: Symbols, array: Array) -> tuple[ll.Value, ll.Value]:
    """Gives its first address, and the one just past its last."""
    size, pointer = size_in_bytes(f, symbols, array), f.arguments[array]
    missing = f.binary("and", f.compare("eq", pointer, NULL), f.compare("ne", size, 0))
    f.fail_if(missing, f"`{array.name}` has elements, but is null")
    start, itemsize = f.cast("ptrtoint", pointer, ll.I64), array.dtype.itemsize
    misplaced = f.compare("ne", f.binary("and", start, itemsize - 1), 0)
    f.fail_if(misplaced, f"`{array.name}` must start at a multiple of {itemsize} bytes")
    return start, f.add(start, size)


def _sides(condition: Condition) -> Iterator[Expr]:
    if isinstance(condition, Compare):
        yield from (condition.left, condition.right)
    else:
        yield from (side for part in condition.parts for side in _sides(part))


def _refuse_vast(f: Routine, symbols: Symbols, factors: Iterable[Expr], message: str) -> None:
    """Fails if their product, or any step on the way to a factor, might wrap."""

    def product(numbers: Iterable[ll.Value]) -> ll.Value:
        return functools.reduce(lambda a, b: f.binary("fmul", a, b), numbers)

    def bounded(number: ll.Value) -> ll.Value:
        f.require(f.compare("olt", number, ll.constant(ll.DOUBLE, _VAST)), message)
        return number

    def magnitude(expr: Expr) -> ll.Value:
        if isinstance(expr, Apply):
            bounded(magnitude(expr.left))
            bounded(magnitude(expr.right))
        if isinstance(expr, Atom):
            return f.lanewise("fabs", f.cast("sitofp", symbols.emit(expr), ll.DOUBLE))
        total = ll.constant(ll.DOUBLE, 0)
        for atoms, factor in expr.terms:
            term = product([ll.constant(ll.DOUBLE, abs(factor)), *map(magnitude, atoms)])
            total = f.binary("fadd", total, term)
        return total

    bounded(product(bounded(magnitude(factor)) for factor in factors))
