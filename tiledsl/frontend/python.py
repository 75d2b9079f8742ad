"""Python's own functions in a kernel: done at compile time where they can be, and else traced."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from tiledsl.errors import TargetError, TileError
from tiledsl.frontend.merging import leaves
from tiledsl.frontend.unsupported import advice_on_call
from tiledsl.frozen import frozen
from tiledsl.ir import ops, primitives
from tiledsl.ir.dtypes import DType, f64, i64
from tiledsl.ir.types import Value
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal, trace
from tiledsl.language.elementwise import FUNCTIONS, apply, truth, where
from tiledsl.language.loops import Blocks, Counting, Grid, Span
from tiledsl.language.memory import ArrayRef
from tiledsl.language.operands import as_tile, bound, describe
from tiledsl.language.tile import Tile, not_scalar

UNROLL_LIMIT = 1024


def is_dynamic(value: object) -> bool:
    """Whether some of `value` is known only at run time."""
    kinds = Tile | Span | ArrayRef | Counting | Blocks | Grid | Text
    return any(isinstance(leaf, kinds) for leaf in leaves(value))


def settled(value: object) -> object:
    """A weak scalar whose value is known is a plain number, which Python can use."""
    if isinstance(value, Tile) and value.weak:
        value = as_tile(value)
        return value if value.number is None else value.number
    return bound(value)


def in_library(module: str | None) -> bool:
    return (module or "").startswith("tiledsl.language")


def natively(fn: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    """Calls `fn` now. What it raises is the kernel's fault, unless tiledsl's own code raised it."""
    try:
        return fn(*args, **kwargs)
    except TargetError as error:
        raise Refusal("capability", str(error)) from None
    except TileError:
        raise
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        if in_library(frames[-1][0].f_globals.get("__name__")):
            raise
        advice = advice_on_call(args, kwargs) if isinstance(error, TypeError) else None
        raise Refusal("syntax", f"{type(error).__name__}: {error}", advice) from None


def unrolled(iterable: object) -> tuple[object, ...]:
    if isinstance(iterable, Counting | Blocks | Grid):
        message = "this is a run-time loop, so only a `for` statement can take it"
        raise Refusal("syntax", message, "write a `for` loop that updates a tile")
    items = natively(lambda: tuple(itertools.islice(iterable, UNROLL_LIMIT + 1)))  # type: ignore[call-overload]
    if len(items) > UNROLL_LIMIT:
        message = f"at most {UNROLL_LIMIT} iterations are unrolled"
        raise Refusal("resource", message, "loop over a range instead")
    return tuple(map(settled, items))


def scalar(operand: object) -> Tile:
    tile = as_tile(operand)
    if tile.extents:
        raise not_scalar(tile)
    return tile


def _weak(dtype: DType) -> Callable[[object], Tile]:
    def conversion(operand: object) -> Tile:
        tile = scalar(operand)
        return tile if tile.weak and tile.dtype is dtype else astype(tile, dtype).weakened()

    return conversion


def _extreme(greatest: bool) -> Callable[..., Tile]:
    def better(best: Tile, other: Tile) -> Tile:
        if best.dtype is other.dtype and best.dtype.is_integer and best.weak == other.weak:
            return apply(primitives.MAXIMUM if greatest else primitives.MINIMUM, best, other)
        return where(other > best if greatest else other < best, other, best)

    def extreme(first: object, *rest: object) -> Tile:
        if not rest and isinstance(first, Tile):
            name = "max" if greatest else "min"
            raise Refusal("syntax", f"Python's {name} takes scalars", f"write tile.{name}(t)")
        return functools.reduce(better, map(scalar, (first, *rest) if rest else unrolled(first)))

    return extreme


def _quantifier(join: Callable[[Tile, Tile], Tile], empty: bool) -> Callable[[object], Tile]:
    def quantifier(items: object) -> Tile:
        if isinstance(items, Tile):
            name = "all" if empty else "any"
            raise Refusal("syntax", f"Python's {name} takes scalars", f"write tile.{name}(t)")
        flags = (truth(scalar(item)) for item in unrolled(items))
        return functools.reduce(join, flags, as_tile(empty)).weakened()

    return quantifier


def _length(sized: Any) -> object:
    if isinstance(sized, Span):
        return Tile.scalar(sized.extent)
    if not isinstance(sized, Tile | ArrayRef):
        return len(sized)
    if not sized.ndim:
        raise Refusal("shape", f"{describe(sized)} has rank 0, and so no length")
    return sized.shape[0]


def _from_math(name: str) -> Callable[..., Tile]:
    def function(*operands: object) -> Tile:
        result = FUNCTIONS[name](*map(_weak(f64), operands))
        return _weak(i64)(result) if name in ("floor", "ceil") else result

    return function


TRACED: dict[object, Callable[..., object]] = {
    range: Counting.of,
    int: _weak(i64),
    float: _weak(f64),
    bool: lambda operand: truth(scalar(operand)).weakened(),
    max: _extreme(greatest=True),
    min: _extreme(greatest=False),
    len: _length,
    any: _quantifier(operator.or_, False),
    all: _quantifier(operator.and_, True),
    math.prod: lambda factors, start=1: functools.reduce(operator.mul, unrolled(factors), start),
    **{getattr(math, name): _from_math(name) for name in FUNCTIONS if hasattr(math, name)},
}
"""What these do with operands that are known only at run time."""


@frozen()
class Text:
    """A formatted string that holds run-time values."""

    parts: tuple[str | Value, ...]


def text_of(value: object) -> Iterable[str | Value]:
    match value:
        case Text(parts):
            return parts
        case Tile():
            return [as_tile(value).value]
        case Span():
            return [*text_of(settled(value.start)), ":", *text_of(settled(value.stop))]
        case tuple() if is_dynamic(value):
            inner = [part for item in value for part in (", ", *text_of(item))]
            return ["(", *inner[1:], ",)" if len(value) == 1 else ")"]
    if is_dynamic(value):
        raise Refusal("dtype", f"{describe(value)} cannot be printed", "print a tile, as in x[m]")
    return [str(value)]


def traced_print(*values: object, sep: str = " ") -> None:
    parts = [part for value in values for part in (sep, *text_of(value))]
    trace().add(ops.Print(tuple(parts[1:])))
