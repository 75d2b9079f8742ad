"""Convolution as a sum of matrix products, one for each tap of the filter."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import Const, In, Out, f32

B, C, H, K, R, S, W, padding, stride = tile.dims("B C H K R S W padding stride")
P = (H + 2 * padding - R) // stride + 1
Q = (W + 2 * padding - S) // stride + 1


@tile.kernel(where=[stride >= 1, H + 2 * padding >= R, W + 2 * padding >= S])
def conv2d(
    x: In[T, B, H, W, C],
    w: In[T, R, S, C, K],
    y: Out[T, B, P, Q, K],
    *,
    stride: Const[int] = 1,
    padding: Const[int] = 0,
):
    """Channels come last. As in deep learning, the filter is not flipped."""
    for b, p, q, k in tile.grid(B, P, tile.blocks(Q), tile.blocks(K)):
        acc = tile.zeros((q, k), f32)
        for r in range(R):
            for s in range(S):
                row, columns = p * stride + r - padding, q.index * stride + s - padding
                for c in tile.blocks(C):
                    pixels = tile.load(x, (b, row, columns, c), fill=0)
                    acc = tile.dot(pixels, w[r, s, c, k], acc)
        y[b, p, q, k] = acc
