"""How the arguments of operations are read: as tiles, integers, axes and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tiledsl import language
from tiledsl.ir.conditions import Compare, Junction, at_most, equal
from tiledsl.ir.dtypes import DTYPES, DType, bool_
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, Sym, as_expr, maximum
from tiledsl.ir.types import Shape, Value
from tiledsl.language.context import (
    NotConstant,
    Refusal,
    Run,
    current,
    evident,
    require,
    trace,
    tracing,
)
from tiledsl.language.tile import Size, Tile, not_scalar

_HOST_DTYPES = {dtype.numpy: dtype for dtype in DTYPES.values()}


def dims(names: str) -> Any:
    """Symbolic sizes, one for each name. `*X` stands for any number of leading axes."""
    made = []
    for name in names.replace(",", " ").split():
        if not name.removeprefix("*").isidentifier():
            raise Refusal("syntax", f"{name!r} cannot name a dim", 'write tile.dims("M N *X")')
        dim = Tile.scalar(Sym(name.removeprefix("*")))
        made.append(Dim(dim.dtype, (), dim.data, weak=True, variadic=name.startswith("*")))
    return made[0] if len(made) == 1 else tuple(made)


class Dim(Size):
    """A lone dim unpacks, so that both `N = dims("N")` and `(N,) = dims("N")` work."""

    def __iter__(self) -> Any:
        yield self


def as_tile(operand: object, quantized: bool = False) -> Tile:
    """`quantized` says that the operation takes the tiles of a quantized array too."""
    advice = None
    match operand:
        case Size():
            return _resolved(operand)
        case Tile():
            if operand.quantized and not quantized:
                message = "a quantized tile holds codes and scales, not values"
                raise Refusal("dtype", message, "take its values with .astype(bf16)")
            return operand
        case np.generic():
            return as_tile(operand.item())
        case bool() | float():
            return Tile.scalar(operand)
        case int():
            return Tile.scalar(int(operand))
        case np.ndarray() if current() is None and operand.dtype in _HOST_DTYPES:
            return Tile.holding(operand, _HOST_DTYPES[operand.dtype])
        case np.ndarray():
            advice = "pass it to the kernel as an In argument"
        case language.memory.ArrayRef():
            advice = (
                f"load from it first, as in {operand.name}[{', '.join(':' * operand.ndim) or '()'}]"
            )
        case language.loops.Span():
            advice = "use its .index, .start or .stop"
        case tuple() | list():
            advice = "give its entries one by one, or join them with tile.stack"
    raise Refusal("dtype", f"a tile or a number is needed here, not {describe(operand)}", advice)


def describe(operand: object) -> str:
    match operand:
        case Tile():
            return operand.type
        case language.memory.ArrayRef():
            return f"the array `{operand.name}`"
        case language.loops.Span():
            return "a span"
        case None | bool() | int() | float() | str() | type():
            return repr(operand)
    return f"a value of type {type(operand).__name__}"


def _resolved(size: Size) -> Tile:
    """What a dim, or an expression of dims, stands for in the kernel at hand."""
    context, form = current(), size.data
    if context is None or not isinstance(form, Expr | Compare | Junction):
        return size
    values = context.sizes if isinstance(context, Run) else context.fixed
    form = form.substitute(values)
    known = () if isinstance(context, Run) else context.dims
    if unknown := sorted(map(str, form.variables.difference(known))):
        message = f"the dim {unknown[0]} is not in this kernel's signature"
        raise Refusal("shape", message, "use it in the shape of an argument")
    return Tile.scalar(form)


def sizes(extents: Shape) -> tuple[Any, ...]:
    """Extents as a kernel sees them."""
    return tuple(Tile.scalar(e) if e.constant is None else e.constant for e in extents)


def bound(value: object) -> object:
    """The dtype that a type variable of the kernel's signature stands for. All else is itself."""
    if isinstance(value, TypeVar) and (context := current()):
        return context.dtypes.get(value.__name__, value)
    return value


def as_dtype(dtype: object) -> DType:
    dtype = bound(dtype)
    if not isinstance(dtype, DType):
        message = f"a dtype is needed here, not {describe(dtype)}"
        if isinstance(dtype, language.loops.Span | Tile | int):
            raise Refusal("dtype", message, "a shape is one tuple, as in tile.zeros((m, n), f32)")
        raise Refusal("dtype", message, "write one such as tile.f32, or x.dtype")
    return dtype


def as_integer(operand: object) -> Expr:
    """An integer scalar, as a size, a bound or an index."""
    tile = as_tile(operand)
    if tile.extents:
        raise not_scalar(tile)
    if not tile.dtype.is_integer:
        advice = "divide with // or tile.cdiv, or convert with .astype(i64)"
        raise Refusal("dtype", f"an integer is needed here, not {tile.type}", advice)
    if isinstance(tile.data, Value):
        narrow = tile.dtype.bits < 8
        return trace().symbol_of(
            language.casts.value_as(tile, DTYPES["i8"]) if narrow else tile.data
        )
    return tile.data if isinstance(tile.data, Expr) else as_expr(tile.__index__())


def as_constant(operand: object, what: str) -> int:
    if (number := as_integer(operand).constant) is None:
        message = f"{what} must be known at compile time"
        raise NotConstant("syntax", message, "write a number, or make it a Const parameter")
    return number


def as_flag(operand: object, what: str) -> bool:
    tile = as_tile(operand)
    return bool(as_constant(tile + 0 if tile.dtype is bool_ else tile, what))


def as_axis(axis: object, rank: int) -> int:
    if isinstance(axis, float) or (isinstance(axis, Tile) and axis.type != "int"):
        advice = "for the greater or lesser of two values, write tile.maximum or tile.minimum"
        raise Refusal("dtype", f"an axis is needed here, not {describe(axis)}", advice)
    number = as_constant(axis, "an axis")
    if not -rank <= number < rank:
        raise Refusal("shape", f"there is no axis {number} in a tile of rank {rank}")
    return number % rank


def as_axes(axis: object, rank: int) -> tuple[int, ...]:
    """One axis, several, or for None all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(as_axis(each, rank) for each in as_entries(axis))
    if len(set(axes)) < len(axes):
        raise Refusal("shape", f"an axis is repeated in {axis}")
    return axes


def as_entries(entries: object) -> tuple[object, ...]:
    return tuple(entries) if isinstance(entries, tuple | list) else (entries,)


def as_extent(entry: object) -> Expr:
    """One entry of a tile's shape: a span, a dim or an integer."""
    if isinstance(entry, language.loops.Span):
        return entry.extent
    return with_capacity(nonnegative(as_integer(entry)))


def as_shape(shape: object) -> Shape:
    return tuple(map(as_extent, as_entries(shape)))


def nonnegative(size: Expr) -> Expr:
    if not evident(at_most(0, size)):
        require(at_most(0, size), "shape", f"the size {size} must not be negative")
    return size


def clamped(count: Expr) -> Expr:
    """`max(count, 0)`, left as it is where that is plainly the same."""
    return count if evident(at_most(0, count)) else maximum(count, 0)


def with_capacity(extent: Expr) -> Expr:
    if extent.variables and not trace().has_capacity(extent):
        raise NotConstant(
            "shape",
            f"the extent {extent} has no bound that is known before the kernel runs",
            "loop over it with `for n in tile.blocks(start, stop)`",
        )
    return extent


def agree(first: Expr, second: Expr, message: str, help: str | None = None) -> Expr:
    """The one extent that two must be."""
    if first != second:
        require(equal(first, second), "shape", message, help)
    return second if first.constant is None and second.constant is not None else first


def broadcast(*shapes: Shape, tiles: Sequence[Tile] = ()) -> Shape:
    """The shape of an elementwise result. `tiles` are named if there is none."""
    result: Shape = ()
    for shape in shapes:
        if shape == result or not shape:
            continue
        rank = max(len(result), len(shape))
        columns = zip(padded(result, rank), padded(shape, rank), strict=True)
        result = tuple(
            b if a in (ONE, b) else a if b == ONE else agree(a, b, *_mismatch(a, b, tiles))
            for a, b in columns
        )
    return result


def _mismatch(first: Expr, second: Expr, tiles: Sequence[Tile]) -> tuple[str, str]:
    types = " and ".join(tile.type for tile in tiles if tile.extents)
    return (
        f"the extents {first} and {second} must be equal{types and ', in ' + types}",
        "only a missing leading axis, or one of constant size 1, broadcasts; "
        "t[:, None] adds one, and keepdims=True keeps one",
    )


def padded(shape: Shape, rank: int) -> Shape:
    return (ONE,) * (rank - len(shape)) + shape


def must_fit(tile: Tile, shape: Shape, place: str) -> None:
    """Obliges `tile` to broadcast to `shape`."""
    if tile.extents == shape:
        return
    message = f"{tile.type} does not fit {place}, of shape [{', '.join(map(str, shape))}]"
    if tile.ndim > len(shape):
        raise Refusal("shape", message, "drop an axis, or reduce without keepdims")
    for extent, wanted in zip(reversed(tile.extents), reversed(shape), strict=False):
        if extent != ONE:
            agree(extent, wanted, message)


def fitted(value: Value, shape: Shape) -> Value:
    """A value that broadcasts to `shape`, as one that fits it by the IR's stricter rule."""
    if not value.shape:
        return value
    columns = zip(padded(value.shape, len(shape)), shape, strict=True)
    return stretched(value, tuple(ONE if own == ONE else wanted for own, wanted in columns))


def stretched(value: Value, shape: Shape) -> Value:
    """A value that broadcasts to `shape`, as one of that very shape."""
    if value.shape == shape:
        return value
    axes = enumerate(value.shape, len(shape) - value.rank)
    return trace().view(value, shape, [ZERO if extent == ONE else Coord(i) for i, extent in axes])


def numbers(shape: Shape) -> tuple[int, ...]:
    """A shape of the reference mode, for NumPy."""
    return tuple(extent.offset for extent in shape)


def viewed(tile: Tile, shape: Shape, index: Sequence[Expr | Value]) -> Tile:
    """The tile whose element `c` is `tile[index(c)]`. Refinements stay where they still hold."""
    view = trace().view(tile.value, shape, index)
    sparse = None if tile.sparse is None else sparse_axis(shape, index, tile.sparse)
    return replace(Tile.of(view), sparse=sparse, quantized=tile.quantized)


def sparse_axis(shape: Shape, index: Sequence[Expr | Value], source_axis: int) -> int | None:
    """The axis of `shape` that runs over whole groups of a source's 2:4 axis, if one does."""
    along = index[source_axis]
    if not isinstance(along, Expr) or len(along.axes) != 1 or not (found := tracing()):
        return None
    (axis,) = along.axes
    others = (subscript for i, subscript in enumerate(index) if i != source_axis)
    start = along - Coord(axis)
    crosses = any(
        axis in s.axes if isinstance(s, Expr) else s.shape[axis : axis + 1] not in ((), (ONE,))
        for s in others
    )
    whole = not start.axes and not crosses and found.align(start) and found.align(shape[axis])
    return axis if whole else None
