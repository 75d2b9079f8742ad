"""Moves a computed factor to where a matrix unit reads it."""

from __future__ import annotations

from tiledsl.codegen.gpu.builder import integer
from tiledsl.codegen.gpu.context import Context, Packed
from tiledsl.codegen.gpu.lanes import Instruction
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import Pack, Stage
from tiledsl.ir.dtypes import i32


def stage(ctx: Context, op: Stage, fence: Instruction | None) -> None:
    shared = Swizzled.of(op.buffer, integer(ctx.memory.place(op.buffer, op.buffer.bytes), i32))
    ctx.publish([(shared, ctx.tile(op.source))], fence, op.first, op.last)
    ctx[op.result] = shared


def pack(ctx: Context, op: Pack) -> None:
    registers, together = (
        ctx.tile(op.source, ctx.layouts[op.result]).registers,
        max(32 // op.source.dtype.bits, 1),
    )
    starts = ((row, k) for row, k in registers if k % together == 0)
    ctx[op.result] = Packed(
        {
            (row, k): ctx.b.pack([registers[row, k + i] for i in range(together)])
            for row, k in starts
        }
    )
