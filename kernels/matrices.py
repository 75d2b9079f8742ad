"""Matrix products, and the transpose."""

from tiledsl.kernels.activations import silu
from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import In, Out, f32

B, K, M, N = tile.dims("B K M N")


@tile.kernel
def matmul(a: In[T, M, K], b: In[T, K, N], c: Out[T, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@tile.kernel
def batched_matmul(a: In[T, B, M, K], b: In[T, B, K, N], c: Out[T, B, M, N]):
    for i, m, n in tile.grid(B, tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[i, m, k], b[i, k, n], acc)
        c[i, m, n] = acc


@tile.kernel
def linear(
    x: In[T, M, K],
    w: In[T, N, K],
    y: Out[T, M, N],
    bias: In[T, N] | None = None,
    residual: In[T, M, N] | None = None,
    *,
    activation=None,
):
    """`activation(x @ w.T + bias) + residual`."""
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].T, acc)
        if bias is not None:
            acc += bias[n]
        if activation is not None:
            acc = activation(acc)
        if residual is not None:
            acc += residual[m, n]
        y[m, n] = acc


@tile.kernel
def gated_linear(
    x: In[T, M, K], w_gate: In[T, N, K], w_up: In[T, N, K], y: Out[T, M, N], *, activation=silu
):
    """`activation(x @ w_gate.T) * (x @ w_up.T)`, which reads `x` once."""
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        gate = tile.zeros((m, n), f32)
        up = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            rows = x[m, k]
            gate = tile.dot(rows, w_gate[n, k].T, gate)
            up = tile.dot(rows, w_up[n, k].T, up)
        y[m, n] = activation(gate) * up


@tile.kernel
def transpose(x: In[T, M, N], y: Out[T, N, M]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[n, m] = x[m, n].T
