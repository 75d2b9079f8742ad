"""Tensors of 8-bit codes. Their products are computed exactly, in floats."""

from __future__ import annotations

from typing import Unpack

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.ir.dtypes import DType, f32, f64, i32, u8
from tiledsl.ir.expr import ONE, Coord
from tiledsl.onnx._operators.products import matmul
from tiledsl.onnx._operators.table import Context, along, lowers
from tiledsl.onnx._operators.windows import Window, convolution
from tiledsl.onnx._reading import dtype_of


def _factors(at: Context, x: Node, given: Node, axis: int, block_size: int) -> Node:
    """A scale or zero point for each element of `x`, from one for each tensor, slice or block."""
    if given.size == ONE:
        return g.reshape(given, ())
    if not block_size:
        return at.sizes.broadcast(along(given, axis, x.rank), x)[0]
    blocks = g.indices((x.shape[g.axis_of(axis, x.rank)],), Coord(0) // block_size)
    return at.sizes.broadcast(g.take(given, blocks, axis), x)[0]


@lowers("QuantizeLinear")
def _quantize(
    at: Context,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else u8
    codes = g.widened(g.cast(x, scale.dtype) / _factors(at, x, scale, axis, block_size))
    codes = g.rint(codes) if dtype.is_integer else codes
    if zero:
        codes += g.cast(_factors(at, x, zero, axis, block_size), codes.dtype)
    return g.cast(codes, dtype)


@lowers("DequantizeLinear")
def _dequantize(
    at: Context,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    values = _centered(x, zero and _factors(at, x, zero, axis, block_size), f32)
    values *= g.cast(_factors(at, x, scale, axis, block_size), f32)
    return g.cast(values, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _centered(codes: Node, zero: Node | None, dtype: DType) -> Node:
    return g.cast(codes, dtype) - g.cast(zero, dtype) if zero else g.cast(codes, dtype)


@lowers("MatMulInteger")
def _integer_matmul(
    at: Context, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    if a_zero and a_zero.rank == 1 < a.rank:
        a_zero = along(a_zero, -2, a.rank)
    return g.cast(matmul(at, _centered(a, a_zero, f64), _centered(b, b_zero, f64)), i32)


@lowers("ConvInteger")
def _integer_convolution(
    at: Context,
    x: Node,
    weight: Node,
    x_zero: Node | None = None,
    weight_zero: Node | None = None,
    *,
    group: int,
    **sliding: Unpack[Window],
) -> Node:
    weight = _centered(weight, weight_zero and along(weight_zero, 0, weight.rank), f64)
    return g.cast(convolution(at, _centered(x, x_zero, f64), weight, group=group, **sliding), i32)
