"""Softmax and cross-entropy over the last axis, for rows of any length."""

from tiledsl.kernels.dtypes import Index, T

import tiledsl as tile
from tiledsl import In, Out, f32

X, N = tile.dims("*X N")

LOWEST = -3.4028234663852886e38
"""The least finite `f32`. From `-inf`, a row that starts with masked entries would give NaN."""


@tile.func
def peak_and_total(x, m):
    """For the rows `m`, the maximum and the sum of `exp(x - maximum)`, in one pass."""
    peak = tile.full((m, 1), LOWEST, f32)
    total = tile.zeros((m, 1), f32)
    for n in tile.blocks(x.shape[1]):
        values = x[m, n].astype(f32)
        new_peak = tile.maximum(peak, tile.max(values, axis=1, keepdims=True))
        total *= tile.exp(peak - new_peak)
        total += tile.sum(tile.exp(values - new_peak), axis=1, keepdims=True)
        peak = new_peak
    return peak, total


@tile.kernel
def softmax(x: In[T, X, N], y: Out[T, X, N]):
    for m in tile.grid(tile.blocks(X)):
        peak, total = peak_and_total(x, m)
        for n in tile.blocks(N):
            y[m, n] = tile.exp(x[m, n] - peak) * (1 / total)


@tile.kernel
def softmax_backward(dy: In[T, X, N], y: In[T, X, N], dx: Out[T, X, N]):
    for m in tile.grid(tile.blocks(X)):
        mean = tile.zeros((m, 1), f32)
        for n in tile.blocks(N):
            mean += tile.sum(dy[m, n].astype(f32) * y[m, n], axis=1, keepdims=True)
        for n in tile.blocks(N):
            dx[m, n] = y[m, n] * (dy[m, n] - mean)


@tile.kernel
def cross_entropy(
    logits: In[T, X, N], labels: In[Index, X], loss: Out[f32, X], lse: Out[f32, X] | None = None
):
    """The loss of each row, or 0 where its label is negative. `lse` is `log(sum(exp(logits)))`."""
    for m in tile.grid(tile.blocks(X)):
        peak, total = peak_and_total(logits, m)
        log_total = (peak + tile.log(total))[:, 0]
        picked = tile.load(logits, (m.index, labels[m]), fill=0)
        loss[m] = tile.where(labels[m] < 0, 0, log_total - picked)
        if lse is not None:
            lse[m] = log_total


@tile.kernel
def cross_entropy_backward(
    dloss: In[f32, X],
    logits: In[T, X, N],
    labels: In[Index, X],
    lse: In[f32, X],
    dlogits: Out[T, X, N],
):
    for m, n in tile.grid(tile.blocks(X), tile.blocks(N)):
        label = labels[m][:, None]
        error = tile.exp(logits[m, n] - lse[m][:, None]) - (n.index == label).astype(f32)
        dlogits[m, n] = tile.where(label < 0, 0, error * dloss[m][:, None])
