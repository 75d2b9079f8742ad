"""`dot` by plain multiply-adds, for whatever no matrix unit takes."""

from __future__ import annotations

import math
from dataclasses import replace

from tiledsl.codegen.gpu.builder import integer
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.codegen.gpu.shared import VECTOR_BYTES, Strided
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32
from tiledsl.ir.layout import Point

_UNROLLED = 1024
"""The most multiply-adds in a step, past which ptxas loads so far ahead that it spills."""


def lower_dot(ctx: Context, op: ops.Dot) -> None:
    """Both factors go to shared memory. Each step loads a few columns and rows from there."""
    b, dtype, rank = ctx.b, op.result.dtype, op.result.rank
    layout = ctx.layouts[op.result]
    left, right, acc = ctx.tile(op.a), ctx.tile(op.b), ctx.tile(op.acc, layout)
    vector = VECTOR_BYTES // dtype.itemsize
    places = [Strided(integer(0, i32), dtype, t.shape, rank - 1, vector) for t in (left, right)]
    base = ctx.memory.borrow(places[0].bytes + places[1].bytes)
    places = [replace(places[0], base=base), replace(places[1], base=b.plus(base, places[0].bytes))]
    ctx.publish(list(zip(places, (left, right), strict=True)))

    depth = left.shape[-1]
    # A longer step lets the loads for its later part run under the arithmetic of the first.
    steps = (n * vector for n in (4, 2) if n * vector * len(acc.registers) <= _UNROLLED)
    step = math.gcd(depth, next(steps, vector))
    sums = dict(zip(acc.registers, b.variables(list(acc.registers.values())), strict=True))
    with b.counting(integer(0, i32), depth, step) as k:
        slices = []
        for place, summed in zip(places, (rank - 1, rank - 2), strict=True):
            held = layout.moved([None if axis == summed else axis for axis in range(rank)])
            shape = [step if axis == summed else size for axis, size in enumerate(place.shape)]
            moved = replace(place, base=b.plus(place.base, b.times(k, place.strides[summed])))
            slices.append(moved.load(ctx.elements(held, shape)))
        totals: dict[Point, Operand] = dict(sums)
        for inner in range(step):
            for point, total in totals.items():
                *batch, row, column = point
                x, y = slices[0][*batch, row, inner], slices[1][*batch, inner, column]
                totals[point] = (
                    b.compute(prim.FMA, x, y, total)
                    if dtype.is_float
                    else b.plus(b.times(x, y), total)
                )
        b.assign(list(sums.values()), list(totals.values()))
    ctx[op.result] = Tile(layout, acc.shape, sums)
