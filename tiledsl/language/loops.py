"""Spans, and the loops that yield them. The frontend traces a loop; here it is run as Python."""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, as_expr
from tiledsl.language.context import Refusal, Run, running, trace
from tiledsl.language.creation import positions
from tiledsl.language.elementwise import logical_not
from tiledsl.language.operands import as_constant, as_integer, describe, nonnegative, with_capacity
from tiledsl.language.tile import Tile

_REFERENCE_SIZE = 16
_REFERENCE_SPANS = 8
"""The reference mode takes small blocks, so that edges are met, but no more spans than this."""


@frozen(eq=False, repr=False)
class Span:
    """Consecutive positions along an axis."""

    first: Expr
    extent: Expr
    ordinal: Expr

    @property
    def start(self) -> Tile:
        return Tile.scalar(self.first)

    @property
    def stop(self) -> Tile:
        return Tile.scalar(self.first + self.extent)

    @property
    def number(self) -> Tile:
        """Its ordinal among the spans of its loop, counted from the lowest."""
        return Tile.scalar(self.ordinal)

    @property
    def index(self) -> Tile:
        """The tile of its positions."""
        return positions(self.first, self.extent)

    def __len__(self) -> int:
        """Only the reference mode asks, where the extent is a number."""
        return self.extent.offset

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> Any:
        """As for slices: whether both ends are the same."""
        if not isinstance(other, Span):
            message = f"a span can equal only a span, not {describe(other)}"
            raise Refusal("dtype", message, "compare its .start, .number or .index")
        return (self.start == other.start) & (self.stop == other.stop)

    def __ne__(self, other: object) -> Any:
        return logical_not(self == other)

    def __iter__(self) -> Iterator[Tile]:
        advice = "a span is one axis; for its positions, loop over range(span.start, span.stop)"
        raise Refusal("syntax", "a span cannot be unpacked or looped over", advice)

    def __add__(self, shift: object) -> Span:
        return replace(self, first=self.first + as_integer(shift))

    def __sub__(self, shift: object) -> Span:
        return replace(self, first=self.first - as_integer(shift))

    def __mul__(self, factor: object) -> Span:
        scale = nonnegative(as_integer(factor))
        return replace(self, first=self.first * scale, extent=with_capacity(self.extent * scale))

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"{self.first}:{self.first + self.extent}"


@frozen()
class Counting:
    """`range`, with bounds that may be known only at run time."""

    start: Expr
    stop: Expr
    step: Expr = ONE

    @staticmethod
    def of(*bounds: object) -> Counting:
        if not 1 <= len(bounds) <= 3:
            raise Refusal("syntax", f"`range` takes 1 to 3 arguments, not {len(bounds)}")
        ends = [as_integer(bound) for bound in bounds]
        return Counting(ZERO, ends[0]) if len(ends) == 1 else Counting(*ends)

    def __reversed__(self) -> Counting:
        if self.step == ONE:
            return Counting(self.stop - 1, self.start - 1, -ONE)
        count = ops.Steps(Sym(""), self.start, self.stop, self.step).count
        return Counting(self.start + (count - 1) * self.step, self.start - self.step, -self.step)

    @property
    def known(self) -> range | None:
        """Its values, if they are known at compile time."""
        if self.start.variables or self.stop.variables or not self.step.constant:
            return None
        return range(self.start.offset, self.stop.offset, self.step.offset)

    def open(self, variable: str) -> tuple[ops.Range, object]:
        """The loop's range in the IR, and what its variable stands for."""
        symbol = Sym(trace().fresh(variable))
        return ops.Steps(symbol, self.start, self.stop, self.step), Tile.scalar(symbol)

    def values(self, run: Run, variable: str | None) -> Iterable[object]:
        return map(Tile.scalar, range(self.start.offset, self.stop.offset, self.step.offset))


@frozen()
class Blocks:
    low: Expr
    high: Expr
    size: int | None
    reverse: bool = False

    def __reversed__(self) -> Any:
        return replace(self, reverse=not self.reverse)

    def __iter__(self) -> Iterator[Any]:
        run = _run()
        (variable,) = _variables(run, 1)
        return iter(self.values(run, variable))

    def open(self, variable: str) -> tuple[ops.Range, object]:
        name = trace().fresh(variable)
        number, start, length = (Sym(f"{name}.{part}") for part in ("number", "start", "length"))
        size = trace().block_size(name, variable) if self.size is None else as_expr(self.size)
        over = ops.Spans(number, start, length, self.low, self.high, size, self.reverse)
        return over, Span(start, length, number)

    def values(self, run: Run, variable: str | None) -> Iterable[object]:
        low, high = self.low.offset, self.high.offset
        least = 1 << (max(high - low - 1, 0) // _REFERENCE_SPANS).bit_length()
        size = self.size or run.pins.get(variable or "") or max(_REFERENCE_SIZE, least)
        starts = range(low, high, size)[:: -1 if self.reverse else 1]
        return (
            Span(as_expr(start), as_expr(min(size, high - start)), as_expr((start - low) // size))
            for start in starts
        )


@frozen()
class Grid:
    axes: tuple[Counting | Blocks, ...]

    def __iter__(self) -> Iterator[Any]:
        run = _run()
        variables = _variables(run, len(self.axes))
        values = (axis.values(run, name) for axis, name in zip(self.axes, variables, strict=True))
        return self._programs(run, itertools.product(*values))

    def _programs(self, run: Run, points: Iterable[tuple[object, ...]]) -> Iterator[object]:
        steered = run.steered
        for point in points:
            yield point[0] if len(point) == 1 else point
            run.steered = steered


def blocks(start: object, stop: object = None, size: object = None) -> Blocks:
    """Spans that cover `start` to `stop`, or 0 to `start`. The compiler picks their size."""
    low, high = (0, start) if stop is None else (start, stop)
    pinned = None if size is None else as_constant(size, "the size of a block")
    if pinned is not None and pinned < 1:
        raise Refusal("shape", f"the size of a block must be positive, not {pinned}")
    return Blocks(as_integer(low), as_integer(high), pinned)


def grid(*axes: object) -> Grid:
    """The parallel loop. An axis is `tile.blocks(...)`, or an integer `n` for `range(n)`."""
    if not axes:
        raise Refusal("syntax", "a grid needs an axis", "tile.grid(1) makes a single program")
    return Grid(tuple(as_range(axis) or Counting.of(axis) for axis in axes))


def as_range(iterable: object) -> Counting | Blocks | None:
    if isinstance(iterable, range):
        return Counting.of(iterable.start, iterable.stop, iterable.step)
    return iterable if isinstance(iterable, Counting | Blocks) else None


def loop_variables(target: ast.expr, count: int) -> Sequence[str]:
    """The name of each axis of a loop, by which a schedule pins its block size."""
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target] * count
    names = [part.id if isinstance(part, ast.Name) else "_" for part in parts]
    return names if len(names) == count else ["_"] * count


def _variables(run: Run, count: int) -> Sequence[str | None]:
    """The variables of the `for` statement that is starting to iterate."""
    statement = run.statement(sys._getframe(2)) if run.pins else None
    if isinstance(statement, ast.For):
        return loop_variables(statement.target, count)
    return [None] * count


def _run() -> Run:
    if (run := running()) is None:
        raise Refusal(
            "syntax",
            "tile.blocks and tile.grid can only be what a `for` statement of a kernel loops over",
            "write `for n in tile.blocks(N):`; n.number counts the spans",
        )
    return run
