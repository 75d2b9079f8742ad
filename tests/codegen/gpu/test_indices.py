"""Indices are 64-bit, and narrowed only where their bounds allow."""

import numpy as np
from gpu_plans import blank, functions_of, innermost_loops, of_kind

from tiledsl import i32, i64, kernels
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia.instructions import TmaLoad
from tiledsl.ir.primitives import LE, LT, QUOTIENT


def compared_widths(x):
    (function,) = functions_of(kernels.transpose, x)
    computed = of_kind(function.body, lanes.Compute)
    return {op.operands[0].dtype for op in computed if op.primitive in (LT, LE)}


def test_indices_that_are_proved_small_are_compared_in_32_bits():
    assert compared_widths(blank(1000, 3000)) == {i32}


def test_indices_past_32_bits_keep_their_width():
    assert i64 in compared_widths(np.broadcast_to(blank(1, 8), (1 << 33, 8)))


def test_a_division_that_no_iteration_changes_is_done_before_the_loop():
    q, k = blank(2, 8, 1024, 64), blank(2, 2, 1024, 64)
    (function,) = functions_of(kernels.attention, q, k, k)
    (loop,) = innermost_loops(function.body, TmaLoad)

    def divides(body):
        return any(op.primitive is QUOTIENT for op in of_kind(body, lanes.Compute))

    assert divides(function.body) and not divides(loop)
