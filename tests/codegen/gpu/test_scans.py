"""Scans across rows, where each thread takes whole columns if there are enough."""

import numpy as np
import pytest
from gpu_plans import functions_of, of_kind, on_hopper

import tiledsl as tile
from tiledsl import In, Out, i32
from tiledsl.codegen.gpu import lanes

D, S = tile.dims("D S")


@tile.kernel
def down_columns(x: In[i32, S, D], y: Out[i32, S, D]):
    for d in tile.grid(tile.blocks(D)):
        carry = tile.zeros((1, d), i32)
        for s in tile.blocks(S):
            y[s, d] = (carry + tile.cumsum(x[s, d], axis=0)).astype(i32)
            carry += tile.sum(x[s, d], axis=0, keepdims=True).astype(i32)


def test_with_a_column_for_each_thread_none_waits_for_another():
    (function,) = functions_of(down_columns.schedule(d=128, s=16), np.zeros((99, 256), np.int32))
    assert not of_kind(function.body, lanes.Barrier)


@on_hopper
@pytest.mark.parametrize(
    ("d", "s", "warps"), [(128, 8, 4), (64, 32, 4), (2, 100, 4), (5, 7, 3), (24, 50, 6), (4, 3, 2)]
)
def test_threads_that_share_a_column_keep_its_order(simulate, d, s, warps):
    x = np.random.default_rng(0).integers(-99, 99, (2 * s + 3, d + 3), np.int32)
    found = down_columns.schedule(d=d, s=s, warps=warps).on("sm_90", simulate=simulate)(x)
    np.testing.assert_array_equal(found, x.cumsum(0))


@tile.kernel
def running_peaks(x: In[i32, S, D], y: Out[i32, S, D]):
    for d in tile.grid(tile.blocks(D)):
        last = tile.zeros((d,), i32)
        for s in tile.blocks(S):
            peaks = tile.maximum(tile.scan(tile.maximum, x[s, d], axis=0), last)
            y[s, d] = peaks
            last = peaks[-1]


@on_hopper
def test_the_last_row_of_a_ragged_block_is_picked_within_each_thread(simulate):
    x = np.random.default_rng(0).integers(0, 9999, (21, 130), np.int32)
    kernel = running_peaks.schedule(d=128, s=8)
    found = kernel.on("sm_90", simulate=simulate)(x)
    np.testing.assert_array_equal(found, np.maximum.accumulate(x))
    assert not of_kind(functions_of(kernel, x)[0].body, lanes.Barrier)
