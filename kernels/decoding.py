"""Attention of one new token for each sequence, over a cache of pages."""

from tiledsl.kernels.dtypes import T
from tiledsl.kernels.softmax_attention import absorb, begin

import tiledsl as tile
from tiledsl import Const, In, Out, f32, i32

B, D, G, P, R, W, Z = tile.dims("B D G P R W Z")

ENOUGH_PROGRAMS, LONG_PART = 1024, 2048


@tile.kernel(where=[Z >= 1, "splits >= 1"])
def paged_attention(
    q: In[T, B, G, R, D],
    k: In[T, P, Z, G, D],
    v: In[T, P, Z, G, D],
    pages: In[i32, B, W],
    lengths: In[i32, B],
    o: Out[T, B, G, R, D],
    scale: float | None = None,
    *,
    splits: Const[int] = 8,
):
    """`R` query heads share each head of keys. Token `t` of `b` is `k[pages[b, t // Z], t % Z]`.

    Each sequence's keys are cut into up to `splits` parts, if sequences are few or may be long.
    """
    factor = D**-0.5 if scale is None else scale
    count = min(max(tile.cdiv(ENOUGH_PROGRAMS, B * G), tile.cdiv(W * Z, LONG_PART), 1), splits)
    peaks = tile.scratch((B, G, count, R, 1), f32)
    totals = tile.scratch((B, G, count, R, 1), f32)
    parts = tile.scratch((B, G, count, R, D), f32)
    for b, g, i in tile.grid(B, G, count):
        length = lengths[b]
        share = tile.cdiv(length, count)
        queries = q[b, g]
        peak, total, acc = begin(R, D)
        for n in tile.blocks(i * share, min((i + 1) * share, length)):
            page, slot = pages[b, n.index // Z], n.index % Z
            scores = tile.dot(queries, k[page, slot, g, :].T) * factor
            peak, total, acc = absorb(scores, v[page, slot, g, :], peak, total, acc)
        peaks[b, g, i] = peak
        totals[b, g, i] = total
        parts[b, g, i] = acc

    for b, g, r in tile.grid(B, G, tile.blocks(R)):
        weights = tile.exp(peaks[b, g, :, r] - tile.max(peaks[b, g, :, r], axis=0))
        total = tile.sum(totals[b, g, :, r] * weights, axis=0)
        o[b, g, r] = tile.sum(parts[b, g, :, r] * weights, axis=0) / total
