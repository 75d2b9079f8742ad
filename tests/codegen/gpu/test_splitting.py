"""Long loops in few programs are cut into parts, whatever they carry that can be merged."""

import numpy as np
import pytest
from gpu_plans import assert_close, blank, functions_of, normal, on_hopper, planned, wide
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32, i32, kernels

B, D, K, M, N = tile.dims("B D K M N")


def grids(kernel, *args, **kwargs):
    return len(functions_of(kernel, *args, **kwargs))


def in_parts(kernel, simulate, *args, splits=3, **kwargs):
    kernel = kernel.schedule(splits=splits)
    assert grids(kernel, *args, **kwargs) == 2
    return kernel.on("sm_90", simulate=simulate)(*args, **kwargs)


def test_a_deep_product_with_few_programs_is_split():
    assert grids(kernels.matmul, blank(512, 32768), blank(32768, 512)) == 2
    assert grids(kernels.matmul, blank(4096, 32768), blank(32768, 4096)) == 1


def test_attention_is_split_only_where_few_queries_meet_many_keys():
    def count(queries, keys):
        return grids(kernels.attention, *(blank(1, 8, n, 128) for n in (queries, keys, keys)))

    assert (count(1, 32768), count(1, 256), count(4096, 4096)) == (2, 1, 1)


@on_hopper
@pytest.mark.parametrize("splits", [2, 3, 7])
def test_a_split_sum_gets_its_epilogue_once(simulate, splits):
    x, w, bias = normal(70, 328), normal(40, 328), normal(40)
    given = {"bias": bias, "activation": kernels.relu}
    found = in_parts(kernels.linear, simulate, x, w, splits=splits, **given)
    assert_close(found, np.maximum(wide(x) @ wide(w).T + wide(bias), 0))


@tile.kernel
def centered_in_blocks(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc - tile.max(acc, axis=1, keepdims=True)


@on_hopper
def test_an_epilogue_that_sees_its_blocks_keeps_them(simulate):
    a, b = normal(20, 328), normal(328, 96)
    blocks = (wide(a) @ wide(b)).reshape(20, 3, 32)
    expected = (blocks - blocks.max(2, keepdims=True)).reshape(20, 96)
    assert_close(in_parts(centered_in_blocks.schedule(n=32), simulate, a, b), expected, 1e-5)


@on_hopper
@pytest.mark.parametrize(("length", "causal"), [(333, False), (333, True), (40, True)])
def test_attention_in_parts_gives_the_same_results(simulate, length, causal):
    q, k, v = normal(1, 4, 37, 32), normal(1, 2, length, 32), normal(1, 2, length + 1, 32)[:, :, 1:]
    found = in_parts(kernels.attention.schedule(n=32), simulate, q, k, v, lse=True, causal=causal)
    exact = reference.attention(wide(q), wide(k), wide(v), causal=causal)
    for ours, expected in zip(found, exact, strict=True):
        assert_close(ours, expected, 1e-2)


@tile.kernel
def pooled(x: In[f32, B, N], v: In[f32, N, D], lengths: In[i32, B], y: Out[f32, B, D], *, fault=""):
    for b in tile.grid(B):
        peak, total, acc = tile.full((), -tile.inf, f32), tile.zeros((), f32), tile.zeros((D,), f32)
        for n in tile.blocks(min(lengths[b], N), size=32):
            new = tile.maximum(peak, tile.max(x[b, n]))
            weights, decay = tile.exp2(x[b, n] - new), tile.exp2(peak - new)
            if fault == "squared":
                weights *= weights
            if fault == "offset":
                weights += 1
            if fault == "other base":
                decay = tile.exp(peak - new)
            if fault == "old peak":
                weights = tile.exp2(x[b, n] - peak)
            total = total * (1 if fault == "no decay" else decay) + tile.sum(weights)
            acc = acc * decay + tile.sum(weights[:, None] * v[n, :], axis=0)
            if fault == "halved":
                acc *= 0.5
            peak = new
        y[b, :] = acc / (total + 1)


@on_hopper
def test_parts_may_be_empty_or_wholly_masked(simulate):
    x, v = 9 * normal(6, 300, dtype=np.float32), normal(300, 8, dtype=np.float32)
    x[1, 90:230], x[2, 5:], x[3, :32] = -np.inf, -np.inf, -np.inf
    lengths = np.array([300, 300, 999, 300, 33, -4], np.int32)
    found = in_parts(pooled, simulate, x, v, lengths)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, pooled.on("numpy")(x, v, lengths), 1e-4, 1e-6)
    assert np.isnan(found).all(1).tolist() == [False, False, False, True, False, False]


@pytest.mark.parametrize(
    "fault", ["squared", "offset", "other base", "old peak", "no decay", "halved"]
)
def test_a_loop_that_only_resembles_a_softmax_stays_whole(fault):
    arrays = blank(2, 300, dtype=np.float32), blank(300, 8, dtype=np.float32)
    assert grids(pooled.schedule(splits=3), *arrays, blank(2, dtype=np.int32), fault=fault) == 1


@tile.kernel
def crossed(x: In[f32, N, D, D], y: Out[f32, D, D], *, turned=False):
    for _ in tile.grid(1):
        peak, total = tile.zeros((D, 1), f32), tile.zeros((D, D), f32)
        for n in tile.blocks(N):
            values = tile.sum(x[n], axis=0)
            new = tile.maximum(peak, tile.max(values, axis=1, keepdims=True))
            weights = tile.exp(values - new)
            total = total * tile.exp(peak - new) + (weights.T if turned else weights)
            peak = new
        y[:, :] = total


def test_a_term_must_have_the_peak_of_its_own_row():
    x, kernel = blank(99, 8, 8, dtype=np.float32), crossed.schedule(splits=3)
    assert (grids(kernel, x), grids(kernel, x, turned=True)) == (2, 1)


@tile.kernel
def decaying(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K, size=64):
            acc = tile.dot(a[m, k], b[k, n], acc * 0.5)
        c[m, n] = acc


def test_a_sum_that_decays_stays_whole():
    assert grids(decaying.schedule(splits=4), blank(64, 4096), blank(4096, 64)) == 1


@on_hopper
def test_the_second_pass_over_a_few_long_rows_is_shared_out_too(simulate):
    x, weight = normal(2, 70008), normal(70008)
    assert grids(kernels.softmax, x) == 2
    assert_close(in_parts(kernels.softmax, simulate, x), reference.softmax(wide(x)))
    found = in_parts(kernels.rms_norm, simulate, x, weight, rstd=True, splits=5)
    for ours, expected in zip(found, reference.rms_norm(wide(x), wide(weight)), strict=True):
        assert_close(ours, expected)


@tile.kernel
def last_block(x: In[f32, M, N], y: InOut[f32, M]):
    for m in tile.grid(M):
        total = tile.zeros((), f32)
        for n in tile.blocks(N):
            total += tile.sum(x[m, n])
        for n in tile.blocks(N):
            y[m] = tile.sum(x[m, n]) / total


def test_a_second_pass_whose_order_matters_is_not_shared_out():
    arrays = blank(2, 70008, dtype=np.float32), blank(2, dtype=np.float32)
    assert grids(last_block.schedule(splits=3), *arrays) == 1


def test_many_lengths_of_one_row_share_a_few_plans():
    rows = (blank(1, n) for n in range(70000, 400000, 8008))
    assert len({planned(kernels.softmax, x)[0].choices.structure for x in rows}) <= 4
