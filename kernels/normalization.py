"""Layer norm and RMS norm over the last axis, for rows of any length."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import In, Out, f32

X, N = tile.dims("*X N")

CHUNK = 512
"""The gradient of a weight sums over all rows. One program adds up this many of them."""


@tile.kernel
def layer_norm(
    x: In[T, X, N],
    weight: In[T, N],
    bias: In[T, N],
    y: Out[T, X, N],
    mean: Out[f32, X] | None = None,
    rstd: Out[f32, X] | None = None,
    eps: float = 1e-5,
):
    """`mean` and `rstd`, which is `1 / sqrt(variance + eps)`, are for the backward kernel."""
    for m in tile.grid(tile.blocks(X)):
        center = tile.zeros((m, 1), f32)
        spread = tile.zeros((m, 1), f32)
        # Each block is centered on its own mean first: a sum of raw squares would cancel.
        for n in tile.blocks(N):
            values, count = x[m, n].astype(f32), n.stop - n.start
            own = tile.sum(values, axis=1, keepdims=True) / count
            shift = own - center
            center += shift * count / n.stop
            spread += tile.sum((values - own) ** 2, axis=1, keepdims=True)
            spread += shift * shift * count * n.start / n.stop
        scale = tile.rsqrt(spread / N + eps)
        for n in tile.blocks(N):
            y[m, n] = (x[m, n] - center) * scale * weight[n] + bias[n]
        if mean is not None:
            mean[m] = center[:, 0]
        if rstd is not None:
            rstd[m] = scale[:, 0]


@tile.kernel
def layer_norm_backward(
    dy: In[T, X, N],
    x: In[T, X, N],
    weight: In[T, N],
    mean: In[f32, X],
    rstd: In[f32, X],
    dx: Out[T, X, N],
    dweight: Out[T, N],
    dbias: Out[T, N],
):
    for m in tile.grid(tile.blocks(X)):
        center, scale = mean[m][:, None], rstd[m][:, None]
        offset = tile.zeros((m, 1), f32)
        slope = tile.zeros((m, 1), f32)
        for n in tile.blocks(N):
            grad, normal = dy[m, n].astype(f32) * weight[n], (x[m, n] - center) * scale
            offset += tile.sum(grad, axis=1, keepdims=True)
            slope += tile.sum(grad * normal, axis=1, keepdims=True)
        for n in tile.blocks(N):
            grad, normal = dy[m, n].astype(f32) * weight[n], (x[m, n] - center) * scale
            dx[m, n] = (grad - offset / N - normal * (slope / N)) * scale

    weight_parts = tile.scratch((tile.cdiv(X, CHUNK), N), f32)
    bias_parts = tile.scratch((tile.cdiv(X, CHUNK), N), f32)
    for i, n in tile.grid(tile.cdiv(X, CHUNK), tile.blocks(N)):
        weight_part, bias_part = tile.zeros((n,), f32), tile.zeros((n,), f32)
        for m in tile.blocks(i * CHUNK, min((i + 1) * CHUNK, X)):
            normal = (x[m, n] - mean[m][:, None]) * rstd[m][:, None]
            weight_part += tile.sum(dy[m, n] * normal, axis=0)
            bias_part += tile.sum(dy[m, n], axis=0)
        weight_parts[i, n] = weight_part
        bias_parts[i, n] = bias_part

    for n in tile.grid(tile.blocks(N)):
        dweight[n] = column_sums(weight_parts, n)
        dbias[n] = column_sums(bias_parts, n)


@tile.kernel
def rms_norm(
    x: In[T, X, N],
    weight: In[T, N],
    y: Out[T, X, N],
    rstd: Out[f32, X] | None = None,
    eps: float = 1e-6,
):
    """`rstd`, which is `1 / sqrt(mean(x ** 2) + eps)`, is for the backward kernel."""
    for m in tile.grid(tile.blocks(X)):
        squares = tile.zeros((m, 1), f32)
        for n in tile.blocks(N):
            squares += tile.sum(x[m, n].astype(f32) ** 2, axis=1, keepdims=True)
        scale = tile.rsqrt(squares / N + eps)
        for n in tile.blocks(N):
            y[m, n] = x[m, n] * scale * weight[n]
        if rstd is not None:
            rstd[m] = scale[:, 0]


@tile.kernel
def rms_norm_backward(
    dy: In[T, X, N],
    x: In[T, X, N],
    weight: In[T, N],
    rstd: In[f32, X],
    dx: Out[T, X, N],
    dweight: Out[T, N],
):
    for m in tile.grid(tile.blocks(X)):
        scale = rstd[m][:, None]
        slope = tile.zeros((m, 1), f32)
        for n in tile.blocks(N):
            grad, normal = dy[m, n].astype(f32) * weight[n], x[m, n] * scale
            slope += tile.sum(grad * normal, axis=1, keepdims=True)
        for n in tile.blocks(N):
            grad, normal = dy[m, n].astype(f32) * weight[n], x[m, n] * scale
            dx[m, n] = (grad - normal * (slope / N)) * scale

    parts = tile.scratch((tile.cdiv(X, CHUNK), N), f32)
    for i, n in tile.grid(tile.cdiv(X, CHUNK), tile.blocks(N)):
        part = tile.zeros((n,), f32)
        for m in tile.blocks(i * CHUNK, min((i + 1) * CHUNK, X)):
            part += tile.sum(dy[m, n] * (x[m, n] * rstd[m][:, None]), axis=0)
        parts[i, n] = part

    for n in tile.grid(tile.blocks(N)):
        dweight[n] = column_sums(parts, n)


@tile.func
def column_sums(x, n):
    total = tile.zeros((n,), f32)
    for m in tile.blocks(x.shape[0]):
        total += tile.sum(x[m, n], axis=0)
    return total
