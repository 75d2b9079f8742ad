"""Kernels that `tiledsl check --strict` accepts, and that run on every target they allow."""

from typing import TypeVar

import tiledsl as tile
from tiledsl import FP8, SPARSE_2_4, Const, In, InOut, Out, Quantized, Sorted, Sparse24, Unique
from tiledsl import bf16, f8e4m3, f16, f32, i4, i32

B, D, G, H, K, M, N, S, V, X = tile.dims("B D G H K M N S V *X")
T = TypeVar("T", f16, bf16, f32)


@tile.func
def gelu(x):
    return 0.5 * x * (1 + tile.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


@tile.kernel
def linear(
    x: In[T, M, K],
    w: In[T, N, K],
    y: Out[T, M, N],
    bias: In[T, N] | None = None,
    *,
    activation=gelu,
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].T, acc)
        if bias is not None:
            acc += bias[n][None, :]
        y[m, n] = activation(acc)


@tile.kernel
def softmax(x: In[T, M, N], y: Out[T, M, N]):
    for m in tile.grid(tile.blocks(M)):
        rows = x[m, :].astype(f32)
        e = tile.exp(rows - tile.max(rows, axis=1, keepdims=True))
        y[m, :] = e / tile.sum(e, axis=1, keepdims=True)


@tile.kernel(where=[G >= 1, H % G == 0])
def attention(
    q: In[T, B, H, S, D],
    k: In[T, B, G, S, D],
    v: In[T, B, G, S, D],
    o: Out[T, B, H, S, D],
    scale: float = 1.0,
    *,
    causal=True,
):
    for b, h, m in tile.grid(B, H, tile.blocks(S)):
        g = h // (H // G)
        queries = q[b, h, m, :]
        peak = tile.full((m, 1), -tile.inf, f32)
        total = tile.zeros((m, 1), f32)
        acc = tile.zeros((m, D), f32)
        for n in tile.blocks(m.stop if causal else S):
            scores = tile.dot(queries, k[b, g, n, :].T) * scale
            if causal:
                scores = tile.where(m.index[:, None] >= n.index[None, :], scores, -tile.inf)
            new_peak = tile.maximum(peak, tile.max(scores, axis=1, keepdims=True))
            weights = tile.exp(scores - new_peak)
            decay = tile.exp(peak - new_peak)
            total = total * decay + tile.sum(weights, axis=1, keepdims=True)
            acc = tile.dot(weights.astype(v.dtype), v[b, g, n, :], acc * decay)
            peak = new_peak
        o[b, h, m, :] = acc / total


@tile.kernel
def add(x: In[T, X], y: In[T, X], z: Out[T, X]):
    """Takes arrays of any rank."""
    for i in tile.grid(tile.blocks(X)):
        z[i] = x[i] + y[i]


@tile.kernel
def total(x: In[f32, X], result: Out[f32, ()]):
    parts = tile.scratch((tile.cdiv(X, 4096),), f32)
    for i in tile.grid(tile.blocks(X, size=4096)):
        parts[i.number] = tile.sum(x[i])
    for _ in tile.grid(1):
        acc = 0.0
        for j in tile.blocks(tile.cdiv(X, 4096)):
            acc += tile.sum(parts[j])
        result[()] = acc


@tile.kernel(where=[K >= 1, K <= N])
def route(logits: In[f32, M, N], chosen: Out[i32, M, K], *, K: Const[int] = 2):
    for m in tile.grid(tile.blocks(M)):
        chosen[m, :] = tile.topk(logits[m, :], K, axis=1)[1].astype(i32)


@tile.kernel
def grouped_linear(
    x: In[T, M, K], w: In[T, G, N, K], offsets: In[Sorted[i32], G + 1], y: Out[T, M, N]
):
    for g in tile.grid(G):
        for m, n in tile.grid(tile.blocks(offsets[g], offsets[g + 1]), tile.blocks(N)):
            acc = tile.zeros((m, n), f32)
            for k in tile.blocks(K):
                acc = tile.dot(x[m, k], w[g, n, k].T, acc)
            y[m, n] = acc


@tile.kernel
def swiglu(x: In[T, M, 2 * N], y: Out[T, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        gate = x[m, n].astype(f32)
        y[m, n] = gate * tile.sigmoid(gate) * x[m, n + N]


@tile.kernel
def blur(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = (tile.load(x, (n - 1,), fill=0) + x[n] + tile.load(x, (n + 1,), fill=0)) / 3


@tile.kernel
def embedding_backward(ids: In[i32, M], grad: In[f32, M, D], table: InOut[f32, V, D]):
    for m, d in tile.grid(tile.blocks(M), tile.blocks(D)):
        tile.atomic_add(table, (ids[m], d), grad[m, d])


@tile.kernel
def write_cache(slots: In[Unique[i32], M], keys: In[T, M, D], cache: InOut[T, V, D]):
    """A slot of -1 is padding, and writes nothing."""
    for m in tile.grid(tile.blocks(M)):
        cache[slots[m], :] = keys[m, :]


@tile.kernel
def segment_cumsum(offsets: In[Sorted[i32], B + 1], x: InOut[f32, N]):
    for b in tile.grid(B):
        carry = tile.zeros((1,), f32)
        for n in tile.blocks(offsets[b], offsets[b + 1]):
            values = x[n]
            x[n] = carry + tile.cumsum(values, axis=0)
            carry += tile.sum(values, axis=0, keepdims=True)


@tile.kernel(requires=[SPARSE_2_4])
def sparse_matmul(a: In[Sparse24[bf16], M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@tile.kernel
def int4_linear(x: In[bf16, M, K], w: In[Quantized[i4, 128], N, K], y: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].astype(bf16).T, acc)
        y[m, n] = acc


@tile.func(requires=[FP8])
def native_fp8_dot(a, b, acc):
    return tile.dot(a, b, acc)


@tile.kernel
def fp8_linear(x: In[f8e4m3, M, K], w: In[f8e4m3, N, K], y: Out[bf16, M, N], scale: float = 1.0):
    """Runs everywhere: the helper's requirement counts only inside its branch."""
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            if tile.target.has(FP8):
                acc = native_fp8_dot(x[m, k], w[n, k].T, acc)
            else:
                acc = tile.dot(x[m, k].astype(bf16), w[n, k].astype(bf16).T, acc)
        y[m, n] = acc * scale


@tile.kernel(requires=[tile.WGMMA])
def matmul(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc
