"""Which dtype results when values meet, and which conversions need no `astype`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tiledsl.ir.dtypes import DTYPES, DType, Kind, bool_, f32, f64, i64, integer_range, u64
from tiledsl.language.context import Refusal, tracing
from tiledsl.language.tile import Tile


def is_storage(dtype: DType) -> bool:
    """Whether values of `dtype` can be moved and compared, but take no arithmetic."""
    return dtype.bits < 8 or (dtype.is_float and dtype.bits == 8)


def promote(first: DType, second: DType) -> DType:
    if first is second or second is bool_:
        return first
    if first is bool_:
        return second
    low, high = sorted((first, second), key=lambda dtype: (dtype.is_float, dtype.bits))
    if not (is_storage(low) or is_storage(high)):
        if low.is_float != high.is_float or (low.kind is high.kind and low.bits < high.bits):
            return high
        if low.is_integer and u64 not in (low, high):
            bits = max(d.bits * (2 if d.kind is Kind.UNSIGNED else 1) for d in (low, high))
            return DTYPES[f"i{bits}"]
    wider = f32 if high.is_float else i64
    raise Refusal("dtype", f"{first} and {second} do not mix", f"convert with .astype({wider})")


def common_dtype(tiles: Sequence[Tile]) -> DType:
    """The dtype in which an operation on these tiles is carried out."""
    strong = [tile.dtype for tile in tiles if not tile.weak]
    weak: DType = reduce(promote, [bool_, *(tile.dtype for tile in tiles if tile.weak)])
    if not strong:
        return weak
    dtype = reduce(promote, strong)
    if weak is f64 and not dtype.is_float:
        return f32
    return i64 if weak is i64 and dtype is bool_ else dtype


def holds_literal(dtype: DType, tile: Tile) -> bool:
    """False only for an integer literal that is outside the range of an integer dtype."""
    if dtype.is_float or not isinstance(tile.number, int):
        return True
    low, high = integer_range(dtype)
    return low <= tile.number <= high


def must_hold_literal(dtype: DType, tile: Tile) -> None:
    # The reference mode cannot tell a literal from a run-time integer, and those wrap.
    if not holds_literal(dtype, tile) and tracing():
        advice = "widen the tile with .astype, or write a number in its range"
        if dtype.kind is Kind.UNSIGNED and isinstance(tile.number, int) and tile.number < 0:
            advice = f"for the same bits, write {tile.number % (1 << dtype.bits):#x}"
        raise Refusal("dtype", f"{tile.number} is outside the range of {dtype}", advice)


def must_convert(tile: Tile, dtype: DType, place: str) -> None:
    """Obliges `tile` to become `dtype` without `astype`: by widening, or by rounding to a float."""
    source = tile.dtype
    if dtype.is_float or source is bool_ or source is dtype:
        return
    if tile.weak and source is i64 and (dtype is not bool_ or tile.number is not None):
        return must_hold_literal(dtype, tile)
    if source.is_integer:
        (least, greatest), (low, high) = integer_range(source), integer_range(dtype)
        if low <= least and greatest <= high:
            return
    message = f"{tile.type} would be narrowed to {dtype}, for {place}"
    raise Refusal("dtype", message, f"convert with .astype({dtype})")
