"""Batches of products reach the matrix unit, and products with a vector stream."""

import numpy as np
import pytest
from gpu_plans import assert_close, blank, normal, on_hopper, schedule_of, wide

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32

B, M, N, K = tile.dims("B M N K")


@tile.kernel
def batched(a: In[bf16, B, M, K], b: In[bf16, B, K, N], scales: In[f32, B], c: Out[f32, B, M, N]):
    for i, m, n in tile.grid(tile.blocks(B), tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((i, m, n), f32)
        for k in tile.blocks(K):
            acc += a[i, m, k] @ b[i, k, n]
        c[i, m, n] = acc * scales[i][:, None, None] + i.index[:, None, None]


@on_hopper
@pytest.mark.parametrize("pins", [{}, {"i": 2, "m": 16, "n": 32}])
def test_a_batch_goes_to_the_unit_one_at_a_time_unless_pinned(simulate, pins):
    a, b, scales = normal(3, 20, 40), normal(3, 40, 24), normal(3, dtype=np.float32)
    kernel = batched.schedule(**pins)
    exact = wide(a) @ wide(b) * scales[:, None, None] + np.arange(3)[:, None, None]
    assert_close(kernel.on("sm_90", simulate=simulate)(a, b, scales), exact, 1e-5)
    assert ("wgmma" in kernel.compile("sm_90", a, b, scales).asm) == (not pins)


@tile.kernel
def both_sides(w: In[bf16, N, K], x: In[bf16, K], right: Out[f32, N], left: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        p, q = tile.zeros((n,), f32), tile.zeros((n,), f32)
        for k in tile.blocks(K):
            p, q = p + w[n, k] @ x[k], tile.dot(x[k], w[n, k].T, q)
        right[n], left[n] = p, q


@on_hopper
def test_a_vector_may_stand_on_either_side(simulate):
    w, x = normal(9, 300), normal(300)
    for ours in both_sides.on("sm_90", simulate=simulate)(w, x):
        assert_close(ours, wide(w) @ wide(x), 1e-5)


@tile.kernel
def columns(x: In[f32, M, N], total: Out[f32, N], peak: Out[f32, 1, N]):
    for n in tile.grid(tile.blocks(N)):
        acc, top = tile.ones((n,), f32), tile.full((1, n), 3, f32)
        for m in tile.blocks(M):
            acc += tile.sum(x[m, n], axis=0)
            top = tile.maximum(top, tile.max(x[m, n], axis=0, keepdims=True))
        total[n], peak[:, n] = acc, top


def test_a_long_reduction_in_few_programs_is_split_over_the_cores():
    assert len(schedule_of(columns, blank(32768, 256, dtype=np.float32)).grids) == 2
    assert len(schedule_of(columns, blank(64, 256, dtype=np.float32)).grids) == 1


@on_hopper
def test_the_parts_of_sums_and_maxima_are_combined(simulate):
    x, kernel = normal(700, 40, dtype=np.float32), columns.schedule(m=64, splits=5)
    assert len(schedule_of(kernel, x).grids) == 2
    total, peak = kernel.on("sm_90", simulate=simulate)(x)
    assert_close(total, 1 + wide(x).sum(0), 1e-5)
    assert np.array_equal(peak[0], np.maximum(x.max(0), 3))


@tile.kernel
def odd_columns(a: In[bf16, M, 2 * K], b: In[bf16, K, 2 * K], c: InOut[f32, M, K]):
    for m in tile.grid(tile.blocks(M)):
        c[m, :] += a[m, 1::2] @ b[:, ::-2]


@on_hopper
def test_a_derived_extent_may_come_to_one(simulate):
    a, b, c = normal(5, 2), normal(1, 2), np.ones((5, 1), np.float32)
    odd_columns.on("sm_90", simulate=simulate)(a, b, c)
    assert_close(c, 1 + wide(a)[:, 1:] * wide(b)[0, 1])
