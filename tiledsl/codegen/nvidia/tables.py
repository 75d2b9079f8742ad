"""Widens floats of four bits by one shuffle: each lane holds one of their sixteen values."""

from __future__ import annotations

import numpy as np

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import LaneBuilder
from tiledsl.codegen.gpu.lanes import Immediate, Operand
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.builder import Builder
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, f4e2m1, f32, i32, nf4, u8
from tiledsl.ir.primitives import INTEGERS, Elements, Form, Primitive
from tiledsl.ir.types import Value

_CODES = 16


def _look_up(dtype: DType) -> Primitive:
    def meaning(codes: Elements, result: DType) -> Elements:
        return convert((codes % _CODES).astype(np.uint8).view(dtype.numpy), result)

    return Primitive(f"widen {dtype}", 1, INTEGERS, meaning, Form.CONVERT)


_LOOK_UPS = {dtype: _look_up(dtype) for dtype in (nf4, f4e2m1)}


def widened(b: Builder, op: ops.Map) -> Value | None:
    """Only for a tile, since a scalar may be computed by some lanes alone."""
    (source, *_), is_widening = op.operands, op.primitive is prim.CAST and op.result.dtype is f32
    if not (is_widening and source.dtype in _LOOK_UPS and source.shape):
        return None
    codes = b.cast(b.map(prim.BITCAST, source, dtype=u8), i32)
    return b.map(_LOOK_UPS[source.dtype], codes, dtype=f32)


def shuffle_tables(body: lanes.Body) -> lanes.Body:
    b, tables = LaneBuilder(), dict[Primitive, Operand]()

    def table(look_up: Primitive) -> Operand:
        if look_up not in tables:
            code = b.divide(b.special(lanes.Special.THREAD, i32), _CODES)[1]
            tables[look_up] = Immediate(f32, 0.0)
            for each, value in enumerate(look_up.evaluate(f32, np.arange(_CODES)).tolist()):
                is_own = b.compute(prim.EQ, code, each)
                tables[look_up] = b.select(is_own, Immediate(f32, value), tables[look_up])
        return tables[look_up]

    def shuffled(op: lanes.Instruction) -> lanes.Instruction:
        match op:
            case lanes.Compute(result, primitive, (code,)) if primitive in _LOOK_UPS.values():
                return lanes.Shuffle(result, table(primitive), code)
        return lanes.map_bodies(op, lambda inner: tuple(map(shuffled, inner)))

    rest = tuple(map(shuffled, body))
    return (*b.body, *rest)
