import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import In, InOut, Out, Quantized, Sparse24, f32, i4, i32, kernels, testing

X, K, M, N = tile.dims("*X K M N")
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def widening(form):
    @tile.kernel
    def widen(w: In[form, N, K], y: Out[f32, N, K]):
        for n, k in tile.grid(tile.blocks(N), tile.blocks(K)):
            y[n, k] = w[n, k].astype(f32)

    return widen


@pytest.mark.parametrize(
    ("dtype", "group", "scale"),
    [
        (tile.u4, 6, tile.f16),
        (tile.nf4, 64, f32),
        (tile.f4e2m1, 32, tile.f8e8m0),
        (tile.i8, 7, tile.bf16),
        (tile.f8e4m3, (128, 128), f32),
    ],
)
def test_a_load_gives_the_values(dtype, group, scale, backend):
    w = tile.quantize(normal(130, 141), dtype, group, scale=scale)
    np.testing.assert_array_equal(backend(widening(Quantized[dtype, group, scale]))(w), w.dense())


def test_a_load_may_be_shifted_strided_gathered_or_masked(backend):
    @tile.kernel
    def pick(w: In[Quantized[i4, 8], 3, 21], ids: In[i32, 8], y: Out[f32, 5, 8]):
        for _ in tile.grid(1):
            y[0, :] = w[1, 3:11].astype(f32)
            y[1, :] = w[2, 20:4:-2].astype(f32)
            y[2, :] = w[0, ids[:]].astype(f32)
            y[3, :] = tile.load(w, (1, slice(16, 24)), fill=7, where=ids[:] != 5).astype(f32)
            y[4, :] = w[2, :][ids[:] % 21].astype(f32)

    w, ids = tile.quantize(normal(3, 21), i4, 8, zeros=True), np.int32([20, 5, 21, -1, 0, 7, 8, 99])
    d = w.dense()
    gathered = np.where((ids >= 0) & (ids < 21), d[0, ids % 21], 0)
    masked = [d[1, 16], 7, *d[1, 18:], 7, 7, 7]
    expected = d[1, 3:11], d[2, 20:4:-2], gathered, masked, d[2, ids % 21]
    np.testing.assert_array_equal(backend(pick)(w, ids), expected)


def test_bounds_are_those_of_the_values_and_not_of_the_last_byte():
    @tile.kernel
    def past(w: In[Quantized[i4, 8], 7], y: Out[f32, ()]):
        for _ in tile.grid(1):
            y[()] = w[7].astype(f32)

    (error,) = (d for d in past.check("cpu").diagnostics if d.severity == "error")
    assert error.code == "bounds"
    assert error.message == "a read of w leaves it on axis 0"


def test_int4_linear_takes_zero_points(backend):
    x = normal(5, 301).astype(ml_dtypes.bfloat16)
    w = tile.quantize(normal(20, 301) + 1, i4, group=128, zeros=True)
    y = backend(accepted.int4_linear)(x, w).astype("d")
    # The specification lets so few rows meet the weights before those are rounded.
    either = (x.astype("d") @ w.dense().astype(dtype).astype("d").T for dtype in (x.dtype, "f"))
    assert any(np.allclose(y, expected, rtol=2**-8, atol=1e-4) for expected in either)


def test_a_repeated_call_reads_its_own_arguments_and_tests_them(held):
    x = normal(2, 256)
    for zeros in (False, False, True, False, True):
        w = tile.quantize(held(normal(8, 256)), i4, zeros=zeros)
        expected = x @ np.asarray(w.dense()).T
        np.testing.assert_allclose(kernels.int4_linear(held(x), w), expected, atol=1e-4)
    with pytest.raises(tile.ArgumentError, match=r"but is a Quantized\[u4, 128, f32\]"):
        kernels.int4_linear(held(x), tile.quantize(held(normal(8, 256)), tile.u4))
    with pytest.raises(tile.ArgumentError, match=r"`w` must have the shape \(N, K\)"):
        kernels.int4_linear(held(x), tile.quantize(held(normal(8, 255)), i4))


def test_an_ordinary_array_is_neither_sparse_nor_quantized():
    x = normal(4, 8)
    for _ in range(3):
        kernels.sparse_linear(x, tile.prune24(x))
    with pytest.raises(tile.ArgumentError, match="sparse_linear: `w` must be a Sparse24"):
        kernels.sparse_linear(x, x)
    with pytest.raises(tile.ArgumentError, match=r"make one with tile.quantize\(..., i4, 128"):
        kernels.int4_linear(x, x)


@pytest.mark.parametrize(
    ("target", "reason"), [("cpu", "has no sparse instruction"), ("gfx90a", "instruction for f16")]
)
def test_the_dense_fallback_is_named(target, reason):
    x = np.ones((64, 64), np.float16)
    text = str(kernels.sparse_linear.explain(target, x, tile.prune24(x)))
    assert "multiplied as a dense one" in text
    assert reason in text


def test_the_example_of_the_manual_runs():
    manual = (Path(__file__).parents[2] / "docs/narrow.md").read_text()
    assert tile.from_source(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]).linear


@tile.kernel
def rescale(a: InOut[Sparse24[f32], M, K], before: Out[Sparse24[f32], M, K], total: Out[f32, M]):
    for m in tile.grid(tile.blocks(M)):
        before[m, :] = a[m, :]
        total[m] = tile.sum(a[m, :], axis=1)
        a[m, :] *= 2


def test_a_kernel_writes_and_returns_sparse_arrays(backend):
    a = tile.prune24(normal(3, 8))
    dense = a.dense()
    before, total = backend(rescale)(a)
    np.testing.assert_array_equal([before.dense(), a.dense()], [dense, 2 * dense])
    np.testing.assert_allclose(total, dense.sum(1), atol=1e-6)
    assert backend(rescale)(a, before)[0] is before


@tile.kernel
def row_sums(w: In[Quantized[i4, 16], X, K], y: Out[f32, X]):
    for m in tile.grid(tile.blocks(X)):
        y[m] = tile.sum(w[m, :].astype(f32), axis=1)


def test_testing_draws_sparse_and_quantized_arguments():
    testing.check(row_sums, lambda w: w.sum(-1), given={"K": 37}, examples=6)
    testing.check(rescale, on="numpy", examples=6)
    with pytest.raises(testing.Mismatch, match=r"Quantized\[i4, 16, f32\]"):
        testing.check(row_sums, lambda w: -w.sum(-1), on="numpy", given={"X": 1, "K": 3})


def test_numpy_s_arrays_travel_to_a_gpu_in_parts(cuda):
    row_sums.on("sm_90")(tile.quantize(normal(3, 40), i4, 16, zeros=True))
    assert len(cuda.launches) == 1


def test_a_backward_rule_gets_the_weight_whole():
    torch = pytest.importorskip("torch")
    linear = tile.kernel(kernels.int4_linear.definition.fn)
    linear.backward(lambda dy, w: dy @ w.dense())
    x, w = torch.ones(2, 256, requires_grad=True), tile.quantize(torch.randn(8, 256), i4)
    linear(x, w).sum().backward()
    torch.testing.assert_close(x.grad, w.dense().sum(0).expand(2, 256))


@pytest.mark.sweep
def test_torch_compiles_such_calls_without_a_break():
    torch = pytest.importorskip("torch")

    def both(x, w, s):
        return kernels.int4_linear(x, w) + kernels.sparse_linear(x, s)

    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        x, w = torch.randn(2, 256), torch.randn(8, 256)
        arguments = x, tile.quantize(w, i4), tile.prune24(w)
        torch.testing.assert_close(compiled(*arguments), both(*arguments))
