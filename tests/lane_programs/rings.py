"""Rings that are filled by `cp.async`. Each can be given one `fault`."""

import numpy as np

from lane_programs import products
from lane_programs.writing import Code, operand, operands, shared
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.ir.dtypes import bf16, f32, i32


def copied_by_threads(fault=None):
    """One warpgroup brings a square by `cp.async`, and another multiplies it by its transpose."""
    x = products.small((64, 16), bf16, 14)
    code = Code({"x": x, "out": np.zeros((64, 64), np.float32)}, threads=256)
    code.expected = {"out": products.product(x, x.T)}
    t, full = code.thread, shared(2048)
    with code.when(t.equals(0)):
        code.add(ptx.MbarrierInit(full, 128))
    code.barrier()
    with code.when(t < 128):
        code.add(ptx.CopyAsync(shared((t ^ t // 8 & 1) * 16), code.at("x", t * 8), 16, operand(16)))
        code.add((ptx.MbarrierArrive if fault == "plain arrival" else ptx.CopyAsyncArrive)(full))
        code.add(ptx.FenceAsyncProxy())
    with code.otherwise():
        code.add(ptx.MbarrierWait(full, operand(0)))
        if fault != "only the producer fences":
            code.add(ptx.FenceAsyncProxy())
        sums, square = (
            [code.variable(f32, 0.0) for _ in range(32)],
            ptx.SharedMatrix(shared(0), 16, 256, 32),
        )
        results = operands(sums)
        code.add(
            ptx.WgmmaFence(results), ptx.Wgmma(results, square, square, bf16, bf16, products.TRUE)
        )
        code.add(ptx.WgmmaCommit(), ptx.WgmmaWait(results, 0))
        products.store_sums(code, sums, 0, 64)
    return code


def refilled_by_threads(fault=None):
    """One slot is filled three times by `cp.async`, and what it holds is added up."""
    x = np.arange(96, dtype=np.int32).reshape(3, 32)
    code = Code({"x": x, "out": np.zeros(32, np.int32)}, threads=64, expected={"out": x.sum(0)})
    t, full, empty = code.thread, shared(1024), shared(1032)
    with code.when(t.equals(0)):
        code.add(ptx.MbarrierInit(full, 32), ptx.MbarrierInit(empty, 32))
    code.barrier()
    with code.when(t < 32), code.loop(3) as i:
        code.add(ptx.MbarrierWait(empty, operand(i & 1 ^ 1)))
        if fault == "an ordinary store":
            code.store(shared(t * 4), t)
        else:
            code.add(ptx.CopyAsync(shared(t * 4), code.at("x", i * 32 + t), 4, operand(4)))
        code.add(ptx.CopyAsyncArrive(full))
    with code.otherwise():
        total = code.variable(i32, 0)
        with code.loop(3) as i:
            code.add(ptx.MbarrierWait(full, operand(i & 1)))
            total.set(total + code.load(shared(t * 4, -128), i32)[0])
            code.add(ptx.MbarrierArrive(empty))
        code.store(code.at("out", t, -32), total)
    return code
