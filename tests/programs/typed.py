"""A user's file, which type checkers and ruff must accept."""

from typing import TypeVar

import numpy as np

import tiledsl as tile
from tiledsl import WGMMA, Const, In, InOut, Out, Quantized, Unique, bf16, f16, f32, i4, i32

M, N, K = tile.dims("M N K")
X = tile.dims("*X")
T = TypeVar("T", f16, bf16)


@tile.kernel(requires=[WGMMA], where=[K % 128 == 0])
def linear(
    x: In[T, M, K],
    w: In[Quantized[i4, 128], N, K],
    y: Out[T, M, N],
    bias: In[f32, N] | None = None,
    scale: float = 1.0,
) -> None:
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].astype(x.dtype).T, acc)
        if bias is not None:
            acc += bias[n]
        y[m, n] = (scale * acc).astype(y.dtype)


@tile.kernel
def scatter(
    x: In[f32, X, N], places: In[Unique[i32], X], y: InOut[f32, M, N], repeats: Const[int] = 2
) -> None:
    for i in tile.grid(tile.blocks(X)):
        count, total = 0, 0.0
        for _ in range(repeats):
            count += tile.sum(x[i, :] > 0)
            total += tile.sum(tile.exp(x[i, :]))
        means = (0.5 * tile.sum(x[i, :], axis=1))[:, None]
        ranks = (1 + tile.arange(N))[None, :]
        y[places[i], :] = tile.where(means > 0, ranks * total, -tile.inf) + count


def main() -> None:
    x = np.ones((3, 4), np.float32)
    scatter.on("cpu").schedule(i=8)(x, np.arange(3, dtype=np.int32), x.copy())
    print(scatter.check("sm_90").ok, tile.kernels.softmax(x).shape)
