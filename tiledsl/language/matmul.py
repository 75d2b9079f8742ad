"""Matrix multiplication."""

from __future__ import annotations

import numpy as np

from tiledsl.ir import ops
from tiledsl.ir.dtypes import DType, bf16, bool_, f16, f32, f64, i8, i32, u8
from tiledsl.ir.expr import ONE
from tiledsl.ir.types import Value
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal, trace, tracing
from tiledsl.language.creation import filled
from tiledsl.language.operands import agree, as_tile, broadcast, must_fit
from tiledsl.language.promotion import common_dtype, is_storage, promote
from tiledsl.language.shapes import expanded, permute, reshaped
from tiledsl.language.tile import Tile


def dot(a: object, b: object, acc: object = None, *, precision: str | None = None) -> Tile:
    """NumPy's `matmul`, added to `acc`.

    Narrow floats give `f32`, and 8-bit integers `i32`. `f32` is true `f32` unless `precision` is
    "tf32"; "fast" allows the hardware's narrower accumulator for 8-bit floats.
    """
    choices = {choice.value: choice for choice in ops.Precision}
    if precision is not None and precision not in choices:
        raise Refusal("syntax", f"{precision!r} is not a precision", 'write "tf32" or "fast"')
    left, right = as_tile(a, quantized=True), as_tile(b, quantized=True)
    if not (left.extents and right.extents):
        message = f"`dot` takes tiles with axes, not {left.type} and {right.type}"
        raise Refusal("shape", message, "scale with *")
    left, right, dtype = _in_working_dtypes(left, right)
    message = f"{left.type} @ {right.type}: the inner extents must be equal"
    inner = right.extents[-min(right.ndim, 2)]
    depth = agree(left.extents[-1], inner, message, "transpose an operand with .T")
    batch = broadcast(left.extents[:-2], right.extents[:-2], tiles=(left, right))
    rows, columns = left.extents[-2:-1], right.extents[-1:] if right.ndim > 1 else ()
    shape = (*batch, *rows, *columns)

    start = as_tile(0 if acc is None else acc)
    must_fit(start, shape, "the product")
    if common_dtype([start, Tile(dtype, (), 0)]) is not dtype:
        return start + dot(a, b, precision=precision)
    if not tracing():
        wide = (f64 if dtype.is_float else dtype).numpy
        with np.errstate(all="ignore"):
            product = np.matmul(left.elements.astype(wide), right.elements.astype(wide))
            return Tile.holding(product + astype(start, dtype).elements, dtype)
    if start.ndim == len(shape) and ONE not in start.extents and rows and columns:
        shape = start.extents
        batch, rows, columns = shape[:-2], shape[-2:-1], shape[-1:]
    if right.ndim == 1:
        right = reshaped(right, (inner, ONE))
    matrix = (*batch, *(rows or (ONE,)), *(columns or (ONE,)))
    result = _product(
        expanded(left, (*matrix[:-1], depth)),
        expanded(right, (*batch, depth, matrix[-1])),
        reshaped(filled(shape, start, dtype), matrix),
        choices[precision or "exact"],
    )
    return reshaped(result, shape)


def _in_working_dtypes(left: Tile, right: Tile) -> tuple[Tile, Tile, DType]:
    """The operands as a matrix unit takes them, and the dtype of their product."""
    if left.quantized or right.quantized:
        plain = [tile.dtype for tile in (left, right) if not tile.quantized]
        dtype: DType = plain[0] if plain and plain[0] in (f16, bf16, f64) else f32
    elif all(tile.dtype.is_float and tile.dtype.bits == 8 for tile in (left, right)):
        return left, right, f32
    elif all(tile.dtype in (i8, u8) for tile in (left, right)):
        return left, right, i32
    else:
        dtype = promote(left.dtype, right.dtype)
    if dtype is bool_ or is_storage(dtype):
        raise Refusal("dtype", f"`dot` does not take {dtype}", "convert with .astype")
    octets = dtype.is_integer and left.dtype.bits == right.dtype.bits == 8
    result = f32 if dtype.is_narrow_float else i32 if octets else dtype
    return astype(left, dtype), astype(right, dtype), result


def _product(left: Tile, right: Tile, acc: Tile, precision: ops.Precision) -> Tile:
    last = acc.ndim - 1
    if left.sparse != last and right.sparse == last - 1:
        # Sparse instructions take their sparse operand on the left.
        swap = (*range(last - 1), last, last - 1)
        left, right, acc = (permute(tile, swap) for tile in (right, left, acc))
        return permute(_product(left, right, acc, precision), swap)
    result, sparse = Value(acc.dtype, acc.extents), left.sparse == last
    values = left.value, right.value, acc.value
    trace().add(ops.Dot(result, *values, precision, sparse, trace().requires))
    return Tile.of(result)
