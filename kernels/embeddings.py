"""Embeddings of tokens and of positions."""

from tiledsl.kernels.dtypes import Index, T

import tiledsl as tile
from tiledsl import In, InOut, Out, f32

X, B, D, H, S, V = tile.dims("*X B D H S V")


@tile.kernel
def embedding(ids: In[Index, X], table: In[T, V, D], y: Out[T, X, D]):
    """`table[ids]`. An id outside the table gives zeros."""
    for m, d in tile.grid(tile.blocks(X), tile.blocks(D)):
        y[m, d] = table[ids[m], d]


@tile.kernel
def embedding_backward(dy: In[T, X, D], ids: In[Index, X], dtable: InOut[f32, V, D]):
    """Adds to `dtable`. Ids may repeat, so the order of the sums is left open."""
    for m, d in tile.grid(tile.blocks(X), tile.blocks(D)):
        tile.atomic_add(dtable, (ids[m], d), dy[m, d].astype(f32))


@tile.kernel
def rope(
    x: In[T, B, S, H, 2 * D], cos: In[f32, S, D], sin: In[f32, S, D], y: Out[T, B, S, H, 2 * D]
):
    """Rotates each pair `(x[..., i], x[..., D + i])`. With `-sin` it is its own backward."""
    for b, s, h in tile.grid(B, tile.blocks(S), tile.blocks(H)):
        first, second = x[b, s, h, :D], x[b, s, h, D:]
        cosine, sine = cos[s, :][:, None, :], sin[s, :][:, None, :]
        y[b, s, h, :D] = first * cosine - second * sine
        y[b, s, h, D:] = second * cosine + first * sine
