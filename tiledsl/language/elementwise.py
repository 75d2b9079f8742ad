"""Operations on each element. All share one type rule, and take their meaning from a primitive."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tiledsl import numerics
from tiledsl.ir import expr, primitives
from tiledsl.ir.dtypes import DType, Kind, bool_, f32, f64, i8, i64, u64
from tiledsl.ir.primitives import FLOATS, Form, Primitive
from tiledsl.language.casts import astype, elements_as, value_as
from tiledsl.language.context import Refusal, trace
from tiledsl.language.operands import as_tile, broadcast, fitted
from tiledsl.language.promotion import common_dtype, holds_literal, is_storage, must_hold_literal
from tiledsl.language.symbolic import symbolic
from tiledsl.language.tile import Tile

_ON_BOOL_TILES = {
    primitives.ADD: primitives.OR,
    primitives.MAXIMUM: primitives.OR,
    primitives.MUL: primitives.AND,
    primitives.MINIMUM: primitives.AND,
}
_KEEP_INTEGERS = (primitives.FLOOR, primitives.CEIL, primitives.ROUND)
_COMPARISONS = (primitives.EQ, primitives.NE, primitives.LT, primitives.LE)


def apply(primitive: Primitive, *operands: object) -> Tile:
    tiles = [as_tile(operand) for operand in operands]
    if primitive in _COMPARISONS:
        return _compare(primitive, *tiles)
    dtype, weak = common_dtype(tiles), _all_weak(tiles)
    if primitive in _KEEP_INTEGERS and not dtype.is_float:
        return tiles[0]
    if dtype is bool_ and not weak:
        if primitive is primitives.ABS:
            return tiles[0]
        primitive = _ON_BOOL_TILES.get(primitive, primitive)
    dtype = _working_dtype(primitive, dtype, weak)
    for tile in tiles:
        must_hold_literal(dtype, tile)
    result = _map(primitive, tiles, [dtype] * len(tiles))
    result.sparse = _sparse_axis(primitive, tiles, result)
    return result


def _all_weak(tiles: Sequence[Tile]) -> bool:
    return all(tile.weak for tile in tiles)


def _working_dtype(primitive: Primitive, dtype: DType, weak: bool) -> DType:
    if is_storage(dtype):
        wider = f32 if dtype.is_float else i8
        if primitive.form is Form.PREDICATE:
            return wider
        message = f"{dtype} is for storage, and takes no arithmetic"
        raise Refusal("dtype", message, f"convert with .astype({wider})")
    if dtype.kind in primitive.kinds:
        return dtype
    if primitive.kinds == FLOATS:
        return f64 if weak else f32
    if dtype is bool_ and (weak or primitive not in (primitives.SUB, primitives.NEG)):
        return i64 if weak else i8
    advice = "use ^ or ~" if dtype is bool_ else "convert with .astype, or take its bits with .view"
    raise Refusal("dtype", f"`{primitive.name}` does not take {dtype}", advice)


def _map(primitive: Primitive, tiles: Sequence[Tile], dtypes: Sequence[DType]) -> Tile:
    """Applies `primitive` to the tiles, each converted to its dtype."""
    extents = broadcast(*(tile.extents for tile in tiles), tiles=tiles)
    dtype = bool_ if primitive.form is Form.PREDICATE else dtypes[-1]
    weak = _all_weak(tiles)
    if all(isinstance(tile.data, np.ndarray | int | float) for tile in tiles):
        elements = primitive.evaluate(dtype, *map(elements_as, tiles, dtypes))
        positional = all(tile.positional for tile in tiles)
        return Tile(dtype, extents, elements.item() if weak else elements, weak, positional)
    if weak and (result := symbolic(primitive, tiles)) is not None:
        return result
    values = (fitted(value, extents) for value in map(value_as, tiles, dtypes))
    return Tile.of(trace().map(primitive, *values), weak)


def _sparse_axis(primitive: Primitive, tiles: Sequence[Tile], result: Tile) -> int | None:
    """Scaling and negating keep zeros where they are."""
    if primitive in (primitives.MUL, primitives.DIV, primitives.NEG, primitives.ABS):
        for tile in tiles if primitive is primitives.MUL else tiles[:1]:
            if tile.sparse is not None:
                return tile.sparse + result.ndim - tile.ndim
    return None


def _compare(primitive: Primitive, left: Tile, right: Tile) -> Tile:
    """Integers are compared exactly, whatever their widths and signs."""
    tiles = left, right
    if not (left.dtype.is_integer and right.dtype.is_integer):
        dtype = common_dtype(tiles)
        if is_storage(dtype):
            left, right = astype(left, dtype), astype(right, dtype)
        return _map(primitive, (left, right), [_working_dtype(primitive, dtype, False)] * 2)
    for tile, other in (tiles, tiles[::-1]):
        if other.number is not None and holds_literal(tile.dtype, other):
            return _map(primitive, tiles, [_working_dtype(primitive, tile.dtype, False)] * 2)
    unsigned = [t.dtype.kind is Kind.UNSIGNED or not holds_literal(i64, t) for t in tiles]
    widest = [t.dtype is u64 or not holds_literal(i64, t) for t in tiles]
    if not any(widest):
        exact = left.weak or right.weak or is_storage(left.dtype) or is_storage(right.dtype)
        return _map(primitive, tiles, [i64 if exact else common_dtype(tiles)] * 2)
    result = _map(primitive, tiles, [u64] * 2)
    if all(unsigned):
        return result
    signed = tiles[unsigned.index(False)]
    return where(signed < 0, apply(primitive, *map(int, unsigned)), result)


def truth(operand: object) -> Tile:
    """Whether each element is not zero."""
    tile = as_tile(operand)
    return tile if tile.dtype is bool_ else apply(primitives.NE, tile, 0)


def logical_not(operand: object) -> Tile:
    return apply(primitives.NOT, truth(operand))


def where(condition: object, x: object, y: object) -> Tile:
    """`x` where `condition` holds, and `y` elsewhere."""
    flags, choices = truth(condition), (as_tile(x), as_tile(y))
    dtype = common_dtype(choices)
    if dtype is f64 and _all_weak(choices) and not flags.weak:
        dtype = f32
    for tile in choices:
        must_hold_literal(dtype, tile)
    return _map(primitives.SELECT, (flags, *choices), (bool_, dtype, dtype))


def clip(t: object, min: object = None, max: object = None) -> Tile:
    """Limits each element to the range from `min` to `max`. Either may be None."""
    tile = as_tile(t)
    for primitive, limit in ((primitives.MAXIMUM, min), (primitives.MINIMUM, max)):
        tile = tile if limit is None else apply(primitive, tile, limit)
    return tile


def cdiv(a: object, b: object) -> Tile:
    """The quotient of two integers, rounded up."""
    left, right = as_tile(a), as_tile(b)
    if not (left.dtype.is_integer and right.dtype.is_integer):
        raise Refusal("dtype", f"`cdiv` takes integers, not {left.type} and {right.type}")
    if left.weak and right.weak and (right.number or 0) > 0 and isinstance(left.data, expr.Expr):
        # The form that loops count their spans by, so that the two are equal at sight.
        return (left + (right - 1)) // right
    if left.weak and right.weak:
        result = -(-left // right)
        return result.number if type(a) is type(b) is int else result  # type: ignore[return-value]
    return left // right + (left % right != 0)


def _function(primitive: Primitive) -> Callable[..., Tile]:
    def function(*operands: object) -> Tile:
        if len(operands) != primitive.arity:
            message = (
                f"tile.{primitive.name} takes {primitive.arity}, not {len(operands)}, operands"
            )
            raise Refusal("syntax", message)
        return apply(primitive, *operands)

    function.__name__ = function.__qualname__ = primitive.name
    function.__doc__ = f"`{primitive.name}` of each element."
    return function


FUNCTIONS = {
    primitive.name: _function(primitive)
    for primitive in (
        *(primitives.MAXIMUM, primitives.MINIMUM, primitives.ABS, primitives.SQRT, primitives.FMA),
        *_KEEP_INTEGERS,
        *numerics.FUNCTIONS.values(),
    )
}
"""The operations that are no more than a primitive, by their public names."""
