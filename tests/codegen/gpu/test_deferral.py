"""Running sums cross lanes after their loops, however they are written."""

import numpy as np
import pytest
from gpu_plans import assert_close, functions_of, normal, of_kind, on_hopper, wide

import tiledsl as tile
from tiledsl import In, Out, bf16, f32, i32, i64
from tiledsl.codegen.gpu import lanes

B, C, D, M, S = tile.dims("B C D M S")


@tile.kernel
def by_channel(x: In[i32, B, C, S], y: Out[i64, C]):
    for c in tile.grid(C):
        total = tile.full((), 7, i64)
        for b in range(B):
            for s in tile.blocks(S):
                total += tile.sum(x[b, c, s].astype(i64))
        y[c] = total


@tile.kernel
def decaying(q: In[bf16, M, D], k: In[bf16, S, D], decay: In[f32, M], y: Out[f32, M]):
    for m in tile.grid(tile.blocks(M)):
        queries, total = q[m, :], tile.zeros((m,), f32)
        for s in tile.blocks(S, size=64):
            total = total * decay[m] + tile.sum(queries @ k[s, :].T, axis=1)
        y[m] = total


def shuffles_in_loops(kernel, *arrays, depth=1):
    (function,) = functions_of(kernel, *arrays)
    bodies = [function.body]
    for _ in range(depth):
        bodies = [loop.body for body in bodies for loop in of_kind(body, lanes.While)]
    assert bodies and of_kind(function.body, lanes.Shuffle)
    return sum(len(of_kind(body, lanes.Shuffle)) for body in bodies)


@on_hopper
@pytest.mark.parametrize(("length", "pins"), [(700, {}), (2100, {"s": 1024}), (0, {"s": 1024})])
def test_a_sum_through_nested_loops_keeps_its_first_value(simulate, length, pins):
    x = np.random.default_rng(0).integers(-99, 99, (3, 2, length), np.int32)
    kernel = by_channel.schedule(warps=4, splits=1, **pins)
    np.testing.assert_array_equal(kernel.on("sm_90", simulate=simulate)(x), 7 + x.sum((0, 2)))
    assert not shuffles_in_loops(kernel, x)


@on_hopper
def test_a_scaled_sum_need_not_keep_its_axis(simulate):
    q, k, decay = normal(70, 64), normal(192, 64), np.linspace(0, 1, 70, dtype=np.float32)
    parts = (wide(q) @ wide(k).T).reshape(70, 3, 64).sum(2)
    exact = (parts * decay[:, None] ** np.arange(3)[::-1]).sum(1)
    assert_close(decaying.on("sm_90", simulate=simulate)(q, k, decay), exact, 1e-5)
    # The outermost loop deals out the programs.
    assert not shuffles_in_loops(decaying, q, k, decay, depth=2)


@tile.kernel
def column_figures(x: In[f32, S, D], sums: Out[f32, D], peaks: Out[f32, D], lows: Out[f32, D]):
    for d in tile.grid(tile.blocks(D, size=16)):
        total = peak = low = tile.full((d,), 1, f32)
        for s in tile.blocks(S, size=64):
            total += tile.sum(x[s, d], axis=0)
            peak = tile.maximum(peak, tile.max(x[s, d], axis=0))
            low = tile.minimum(tile.min(x[s, d], axis=0), low)
        sums[d], peaks[d], lows[d] = total, peak, low


@on_hopper
@pytest.mark.parametrize("order", "CF")
def test_sums_and_extremes_of_columns_are_deferred_too(simulate, order):
    x = np.array(normal(204, 40, dtype=np.float32), order=order)
    x[:, 0], x[:, 1], x[77, 2] = -5, 5, np.nan
    kernel = column_figures.schedule(splits=1)
    found = kernel.on("sm_90", simulate=simulate)(x)
    expected = 1 + x.sum(0), x.max(0, initial=1), x.min(0, initial=1)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-4)
    assert not shuffles_in_loops(kernel, x)
