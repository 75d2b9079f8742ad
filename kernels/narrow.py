"""Linear layers whose weights are sparse or quantized."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import FP8, Const, In, Out, Quantized, Sparse24, bf16, cdiv, f8e4m3, f32, i4

K, M, N = tile.dims("K M N")

GROUP = 128
GREATEST_FP8 = 448


@tile.kernel
def sparse_linear(x: In[T, M, K], w: In[Sparse24[T], N, K], y: Out[T, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((n, m), f32)
        for k in tile.blocks(K):
            acc = tile.dot(w[n, k], x[m, k].T, acc)
        y[m, n] = acc.T


@tile.kernel
def int4_linear(x: In[T, M, K], w: In[Quantized[i4, GROUP], N, K], y: Out[T, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].T, acc)
        y[m, n] = acc


@tile.func(requires=[FP8])
def on_fp8_unit(a, b):
    return a @ b


@tile.func
def fp8_product(a, b, exact):
    """Hopper's unit drops low bits within a block, so it is used only if it is asked for."""
    return on_fp8_unit(a, b) if tile.target.has(FP8) and not exact else a @ b


@tile.kernel
def fp8_linear(
    x: In[f8e4m3, M, K],
    w: In[f8e4m3, N, K],
    y: Out[bf16, M, N],
    scale: float = 1.0,
    *,
    exact: Const[bool] = True,
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc += fp8_product(x[m, k], w[n, k].T, exact)
        y[m, n] = acc * scale


@tile.kernel
def quantize_fp8(x: In[T, M, K], codes: Out[f8e4m3, M, K], scales: Out[f32, M, cdiv(K, GROUP)]):
    """A scale for each 128 of a row, as `scaled_fp8_linear` takes its input."""
    for m, k in tile.grid(tile.blocks(M), tile.blocks(K, size=GROUP)):
        values = x[m, k].astype(f32)
        scale = tile.max(tile.abs(values), axis=1) / GREATEST_FP8
        codes[m, k] = (values / tile.where(scale == 0, 1, scale)[:, None]).astype(f8e4m3)
        scales[m, k.number] = scale


@tile.kernel
def scaled_fp8_linear(
    x: In[f8e4m3, M, K],
    x_scales: In[f32, M, cdiv(K, GROUP)],
    w: In[f8e4m3, N, K],
    w_scales: In[f32, cdiv(N, GROUP), cdiv(K, GROUP)],
    y: Out[bf16, M, N],
    *,
    exact: Const[bool] = True,
):
    """It multiplies the codes of one group at a time, and scales their product."""
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N, size=GROUP)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K, size=GROUP):
            scales = x_scales[m, k.number][:, None] * w_scales[n.number, k.number]
            acc += fp8_product(x[m, k], w[n, k].T, exact) * scales
        y[m, n] = acc


@tile.kernel
def int4_linear_backward(dy: In[T, M, N], w: In[Quantized[i4, GROUP], N, K], dx: Out[T, M, K]):
    """`dy @ w`. The groups lie across the sum here, so the scales go on the weights."""
    for m, k in tile.grid(tile.blocks(M), tile.blocks(K)):
        acc = tile.zeros((m, k), f32)
        for n in tile.blocks(N):
            acc = tile.dot(dy[m, n], w[n, k].astype(dy.dtype), acc)
        dx[m, k] = acc


@tile.kernel
def scaled_fp8_linear_backward(
    dy: In[T, M, N],
    w: In[f8e4m3, N, K],
    w_scales: In[f32, cdiv(N, GROUP), cdiv(K, GROUP)],
    dx: Out[T, M, K],
):
    """`dy @ w`, as if the input had not been rounded."""
    for m, k in tile.grid(tile.blocks(M), tile.blocks(K)):
        acc = tile.zeros((m, k), f32)
        for n in tile.blocks(N, size=GROUP):
            scales = w_scales[n.number, k.index // GROUP]
            acc += tile.dot(dy[m, n], w[n, k].astype(dy.dtype)) * scales
        dx[m, k] = acc
