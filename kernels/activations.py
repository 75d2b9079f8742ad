"""Activations. The helpers take any tile, so they serve as the epilogue of a kernel too."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import In, Out, f32

X, N = tile.dims("*X N")


@tile.func
def relu(x):
    return tile.maximum(x, 0)


@tile.func
def silu(x):
    return x * tile.sigmoid(x)


@tile.func
def gelu(x):
    """The tanh approximation, since `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`."""
    return x * tile.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))


@tile.kernel
def swiglu(x: In[T, X, 2 * N], y: Out[T, X, N]):
    """The first half of each row is the gate of the second."""
    for m, n in tile.grid(tile.blocks(X), tile.blocks(N)):
        y[m, n] = silu(x[m, n].astype(f32)) * x[m, n + N]


@tile.kernel
def swiglu_backward(dy: In[T, X, N], x: In[T, X, 2 * N], dx: Out[T, X, 2 * N]):
    for m, n in tile.grid(tile.blocks(X), tile.blocks(N)):
        gate, grad = x[m, n].astype(f32), dy[m, n].astype(f32)
        opening = tile.sigmoid(gate)
        dx[m, n] = grad * x[m, n + N] * opening * (1 + gate * (1 - opening))
        dx[m, n + N] = grad * gate * opening
