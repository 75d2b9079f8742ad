"""Dropout and the AdamW step, on arrays of any rank."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import In, InOut, Out, f32

(X,) = tile.dims("*X")


@tile.kernel(where=["0 <= p < 1"])
def dropout(x: In[T, X], y: Out[T, X], p: float, seed: int):
    """Zeroes each element with probability `p`. With the same seed it is its own backward."""
    for i in tile.grid(tile.blocks(X)):
        y[i] = tile.where(tile.rand(seed, i.index) < p, 0, x[i].astype(f32) * (1 / (1 - p)))


@tile.kernel(where=["step >= 1", "0 <= beta1 < 1", "0 <= beta2 < 1"])
def adamw(
    param: InOut[f32, X],
    grad: In[T, X],
    mean: InOut[f32, X],
    variance: InOut[f32, X],
    step: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
):
    """Updates `param`, and the running `mean` and `variance` of `grad`. Steps count from 1."""
    size = lr / (1 - beta1**step)
    correction = 1 / (1 - beta2**step)
    for i in tile.grid(tile.blocks(X)):
        g = grad[i].astype(f32)
        m = beta1 * mean[i] + (1 - beta1) * g
        v = beta2 * variance[i] + (1 - beta2) * g * g
        param[i] = param[i] * (1 - lr * weight_decay) - size * m / (tile.sqrt(v * correction) + eps)
        mean[i] = m
        variance[i] = v
