"""Indices are 64-bit, and narrowed only where their bounds allow."""

import numpy as np
from gpu_plans import blank, functions_of, of_kind

from tiledsl import i32, i64, kernels
from tiledsl.codegen.gpu import lanes
from tiledsl.ir.primitives import LE, LT


def compared_widths(x):
    (function,) = functions_of(kernels.transpose, x)
    computed = of_kind(function.body, lanes.Compute)
    return {op.operands[0].dtype for op in computed if op.primitive in (LT, LE)}


def test_indices_that_are_proved_small_are_compared_in_32_bits():
    assert compared_widths(blank(1000, 3000)) == {i32}


def test_indices_past_32_bits_keep_their_width():
    assert i64 in compared_widths(np.broadcast_to(blank(1, 8), (1 << 33, 8)))
