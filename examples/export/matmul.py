"""The kernel that the programs beside it call. docs/export.md has the commands."""

import tiledsl as tile
from tiledsl import In, Out, f32

M, N, K = tile.dims("M N K")


@tile.kernel
def matmul(a: In[f32, M, K], b: In[f32, K, N], c: Out[f32, M, N]) -> None:
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc
