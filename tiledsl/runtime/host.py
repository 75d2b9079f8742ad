"""Steps through what stands outside a kernel's grids.

That part reads no array, so it is run ahead, and leaves a list of steps that can be repeated.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.codegen.backend import Captures, Placement, outermost_grids
from tiledsl.errors import ArgumentError, CompilerError
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Compare, Condition
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Apply, Expr, Sym, as_expr
from tiledsl.ir.types import Value
from tiledsl.runtime.findings import failure, printed
from tiledsl.runtime.scalars import element, word


@frozen()
class Allocation:
    """A scratch array comes into being."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    zeroed: bool


@frozen()
class Launch:
    grid: int
    placements: Mapping[str, Placement]
    lengths: tuple[int, ...]
    words: tuple[int, ...]
    inputs: tuple[tuple[int, str], ...]
    """The words that each call fills in, with the array or scalar argument that goes there."""


Step = Allocation | Launch | str
"""A string is printed."""


@frozen()
class Trace:
    steps: tuple[Step, ...]
    consulted: frozenset[str]
    """The scalar arguments whose values the steps depend on. Any others only pass through."""


class HostPart:
    def __init__(self, kernel: ops.Kernel) -> None:
        self.kernel = kernel
        self.grids = {
            grid: (number, Captures.of(grid, kernel))
            for number, grid in enumerate(outermost_grids(kernel.body))
        }

    def trace(
        self,
        sizes: Mapping[Sym, int],
        placements: Mapping[str, Placement],
        numbers: Mapping[str, ops.Number],
    ) -> Trace:
        stepper = _Stepper(self, sizes, placements, numbers)
        stepper.region(self.kernel.body)
        return Trace(tuple(stepper.steps), frozenset(stepper.consulted))


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


class _Stepper:
    def __init__(
        self,
        host: HostPart,
        sizes: Mapping[Sym, int],
        placements: Mapping[str, Placement],
        numbers: Mapping[str, ops.Number],
    ) -> None:
        self._host, self._numbers = host, numbers
        self._symbols, self._placements = dict(sizes), dict(placements)
        self._values: dict[Value, NDArray[Any]] = {}
        self.steps: list[Step] = []
        self.consulted: set[str] = set()

    def region(self, region: ops.Region, *arguments: NDArray[Any]) -> list[NDArray[Any]]:
        self._define(region.params, arguments)
        for op in region.ops:
            self._op(op)
        return [self._value(value) for value in region.yields]

    def _op(self, op: ops.Op) -> None:
        match op:
            case ops.Grid():
                self._launch(op)
            case ops.Constant(result, number):
                self._values[result] = np.array(number, result.dtype.numpy)
            case ops.Index(result, expr):
                self._values[result] = np.array(self._integer(expr), np.int64)
            case ops.Holds(result, condition):
                self._values[result] = np.array(self._holds(condition))
            case ops.Map(result, primitive, operands):
                self._values[result] = primitive.evaluate(result.dtype, *map(self._value, operands))
            case ops.Bind(symbol, value):
                self._symbols[symbol] = _wrapped(int(self._value(value)))
            case ops.If(results, condition, then, otherwise):
                self._define(results, self.region(then if self._value(condition) else otherwise))
            case ops.Loop():
                self._loop(op)
            case ops.Scratch(array, zeroed):
                shape = tuple(map(self._integer, array.shape))
                if any(size < 0 for size in shape):
                    raise ArgumentError(f"the scratch array at {op.at} has the shape {shape}")
                self._placements[array.name] = Placement.fresh(shape)
                self.steps.append(Allocation(array.name, shape, array.dtype, zeroed))
            case ops.Assert(condition, message):
                if not self._value(condition):
                    raise failure(message, op.at)
            case ops.Print(parts):
                self.steps.append(
                    printed(p if isinstance(p, str) else self._value(p) for p in parts)
                )
            case ops.Assume():
                pass
            case _:
                raise CompilerError(f"{type(op).__name__} stands outside the grids, at {op.at}")

    def _loop(self, loop: ops.Loop) -> None:
        carried = [self._value(value) for value in loop.inits]
        for symbols in self._iterations(loop):
            self._symbols.update(symbols)
            carried = self.region(loop.body, *carried)
            if loop.breaks and carried.pop():
                break
        self._define(loop.results, carried)

    def _iterations(self, loop: ops.Loop) -> Iterator[dict[Sym, int]]:
        match loop.range:
            case None:
                return repeat({})
            case ops.Steps(symbol, first, last, stride):
                start, stop, step = map(self._integer, (first, last, stride))
                return ({symbol: i} for i in (range(start, stop, step) if step else ()))
        raise CompilerError(f"a loop over spans stands outside the grids, at {loop.at}")

    def _launch(self, grid: ops.Grid) -> None:
        lengths = tuple(self._integer(over.positions) for over in grid.ranges)
        if any(length <= 0 for length in lengths):
            return
        (number, captures), kernel = self._host.grids[grid], self._host.kernel
        placements = {array.name: self._placements[array.name] for array in captures.arrays}
        words: list[int] = []
        inputs: list[tuple[int, str]] = []
        for name, placement in placements.items():
            inputs.append((len(words), name))
            words += [0, *placement.strides]
        scalars: list[Sym | Value] = [*captures.symbols, *captures.values]
        for item in scalars:
            if item in kernel.integers or item in kernel.scalars:
                inputs.append((len(words), item.name))
                words.append(0)
            else:
                words.append(
                    self._symbol(item) if isinstance(item, Sym) else word(self._value(item))
                )
        self.steps.append(Launch(number, placements, lengths, tuple(words), tuple(inputs)))

    def _define(self, values: Sequence[Value], contents: Sequence[NDArray[Any]]) -> None:
        self._values.update(zip(values, contents, strict=True))

    def _value(self, value: Value) -> NDArray[Any]:
        if value not in self._values:
            self.consulted.add(value.name)
            self._values[value] = element(self._numbers[value.name], value.dtype)
        return self._values[value]

    def _symbol(self, symbol: Sym) -> int:
        if symbol not in self._symbols:
            self.consulted.add(symbol.name)
            self._symbols[symbol] = int(self._numbers[symbol.name])
        return self._symbols[symbol]

    def _integer(self, expr: Expr) -> int:
        """Unlike `Expr.evaluate`, this wraps at each step, as compiled code does."""
        if isinstance(expr, Sym):
            return self._symbol(expr)
        if isinstance(expr, Apply):
            left, right = self._integer(expr.left), self._integer(expr.right)
            return _wrapped(expr.operator.evaluate(left, right))
        total = 0
        for monomial, factor in expr.terms:
            for atom in monomial:
                factor *= self._integer(atom)
            total += factor
        return _wrapped(total)

    def _holds(self, condition: Condition) -> bool:
        if isinstance(condition, Compare):
            left, right = (as_expr(self._integer(e)) for e in (condition.left, condition.right))
            return Compare(left, condition.relation, right).evaluate(self._symbols)
        return (all if condition.every else any)(map(self._holds, condition.parts))
