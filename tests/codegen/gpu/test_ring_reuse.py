"""Grids with several loops in a row."""

import numpy as np
import pytest
from gpu_plans import assert_close, blank, functions_of, normal, on_hopper, schedule_of, wide
from tiledsl.kernels import reference
from tiledsl.kernels.softmax_attention import absorb, begin

import tiledsl as tile
from tiledsl import In, Out, bf16, f32, kernels

D, E, K, M, N, S = tile.dims("D E K M N S")


@tile.kernel
def two_sums(
    a: In[bf16, M, K], b: In[bf16, K, N], x: In[bf16, M, E], y: In[bf16, E, N], c: Out[bf16, M, N]
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc += a[m, k] @ b[k, n]
        for e in tile.blocks(E):
            acc += x[m, e] @ y[e, n]
        c[m, n] = acc


def test_a_second_loop_like_the_first_takes_no_more_shared_memory():
    a, pins = blank(4096, 4096), {"m": 128, "n": 256, "k": 64, "stages": 4}
    (one,) = functions_of(kernels.matmul.schedule(**pins), a, a)
    (two,) = functions_of(two_sums.schedule(e=64, **pins), a, a, a, a)
    assert one.launch.shared_bytes == two.launch.shared_bytes


@on_hopper
@pytest.mark.parametrize("warps", [4, 8])
@pytest.mark.parametrize(("first", "second"), [(200, 328), (0, 72), (136, 0)])
def test_a_ring_runs_on_from_one_loop_into_the_next(simulate, warps, first, second):
    a, b = normal(300, 328)[:, :first], normal(328, 72)[:first]
    x, y = normal(300, 336)[:, :second], normal(336, 72)[:second]
    kernel = two_sums.schedule(m=128, n=64, k=64, e=64, stages=3, warps=warps)
    expected = wide(a) @ wide(b) + wide(x) @ wide(y)
    assert_close(kernel.on("sm_90", simulate=simulate)(a, b, x, y), expected)


@tile.kernel
def windowed(q: In[bf16, S, D], k: In[bf16, S, D], v: In[bf16, S, D], o: Out[bf16, S, D], *, width):
    for m in tile.grid(tile.blocks(S)):
        queries, places = q[m, :], m.index[:, None]
        peak, total, acc = begin(m, D)
        first, whole = max(m.start - width, 0), min(max(m.stop - width, 0), m.start)
        for n in tile.blocks(first, whole):
            scores = tile.where(places - n.index < width, queries @ k[n, :].T, -tile.inf)
            peak, total, acc = absorb(scores, v[n, :], peak, total, acc)
        for n in tile.blocks(whole, m.start):
            peak, total, acc = absorb(queries @ k[n, :].T, v[n, :], peak, total, acc)
        for n in tile.blocks(m.start, m.stop):
            scores = tile.where(places >= n.index, queries @ k[n, :].T, -tile.inf)
            peak, total, acc = absorb(scores, v[n, :], peak, total, acc)
        o[m, :] = acc / total


@on_hopper
def test_three_loops_in_a_row_get_large_blocks(simulate):
    sizes = schedule_of(windowed, *[blank(65536, 128)] * 3, width=4096).blocks
    assert min(sizes.values()) >= 64
    q, k, v = (normal(1, 1, n, 32)[:, :, :500] for n in (500, 501, 502))
    expected = reference.attention(wide(q), wide(k), wide(v), scale=1, causal=True, window=270)[0]
    found = windowed.on("sm_90", simulate=simulate)(q[0, 0], k[0, 0], v[0, 0], width=270)
    assert_close(found, expected[0, 0], 1e-2)


@tile.kernel
def normalized_first(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        size, acc = tile.zeros((m, 1), f32), tile.zeros((m, n), f32)
        for j in tile.blocks(K):
            size += tile.sum(abs(a[m, j]), axis=1, keepdims=True)
        for k in tile.blocks(K):
            acc += a[m, k] @ b[k, n]
        c[m, n] = acc / size


@on_hopper
def test_a_loop_without_products_does_not_go_element_by_element(simulate):
    sizes = schedule_of(normalized_first, blank(4096, 1024), blank(1024, 4096)).blocks
    assert min(sizes.values()) >= 64
    a, b = normal(70, 200), normal(200, 40)
    expected = wide(a) @ wide(b) / np.abs(wide(a)).sum(1, keepdims=True)
    assert_close(normalized_first.on("sm_90", simulate=simulate)(a, b), expected, 1e-5)
