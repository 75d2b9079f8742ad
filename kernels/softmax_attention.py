"""Attention that never holds a whole row of scores. `H` query heads share `G` heads of keys."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import In, Out, Sorted, f32, i32

B, D, G, H, L, S = tile.dims("B D G H L S")

FLOOR = -1e30
"""Below any score, but finite: from `-inf`, a row whose first block is masked would give NaN."""


@tile.func
def begin(rows, width):
    """For each query: its greatest score so far, its total weight, and its weighted values."""
    peak = tile.full((rows, 1), FLOOR, f32)
    return peak, tile.zeros((rows, 1), f32), tile.zeros((rows, width), f32)


@tile.func
def absorb(scores, values, peak, total, acc):
    """Takes in one more block of keys, and rescales what came before to the new peak."""
    new_peak = tile.maximum(peak, tile.max(scores, axis=1, keepdims=True))
    weights = tile.exp(scores - new_peak)
    decay = tile.exp(peak - new_peak)
    total = total * decay + tile.sum(weights, axis=1, keepdims=True)
    return new_peak, total, tile.dot(weights.astype(values.dtype), values, acc * decay)


@tile.kernel(where=[G >= 1, H % G == 0])
def attention(
    q: In[T, B, H, S, D],
    k: In[T, B, G, L, D],
    v: In[T, B, G, L, D],
    o: Out[T, B, H, S, D],
    lse: Out[f32, B, H, S] | None = None,
    scale: float | None = None,
    slopes: In[f32, H] | None = None,
    *,
    causal=False,
    window=None,
    soft_cap=None,
):
    """The `S` queries stand at the last of the `L` positions. `scale` is `D ** -0.5` if left out.

    A query sees no key that is `window` or more positions behind it. `soft_cap` bounds the scores
    smoothly, and `slopes` lowers them with distance (ALiBi). `lse` is for the backward kernel.
    """
    factor = D**-0.5 if scale is None else scale
    for b, h, m in tile.grid(B, H, tile.blocks(S)):
        g = h // (H // G)
        queries, places = q[b, h, m, :], m + (L - S)
        peak, total, acc = begin(m, D)
        first = 0 if window is None else max(places.start - window + 1, 0)
        for n in tile.blocks(first, places.stop if causal else L):
            scores = tile.dot(queries, k[b, g, n, :].T) * factor
            behind = places.index[:, None] - n.index[None, :]
            if soft_cap is not None:
                scores = soft_cap * tile.tanh(scores * (1 / soft_cap))
            if slopes is not None:
                scores -= slopes[h] * tile.abs(behind)
            if causal:
                scores = tile.where(behind >= 0, scores, -tile.inf)
            if window is not None:
                scores = tile.where(behind < window, scores, -tile.inf)
            peak, total, acc = absorb(scores, v[b, g, n, :], peak, total, acc)
        o[b, h, m, :] = acc / total
        if lse is not None:
            lse[b, h, m] = (peak + tile.log(total))[:, 0]


@tile.kernel(where=[G >= 1, H % G == 0])
def attention_backward(
    do: In[T, B, H, S, D],
    q: In[T, B, H, S, D],
    k: In[T, B, G, L, D],
    v: In[T, B, G, L, D],
    o: In[T, B, H, S, D],
    lse: In[f32, B, H, S],
    dq: Out[T, B, H, S, D],
    dk: Out[T, B, G, L, D],
    dv: Out[T, B, G, L, D],
    scale: float | None = None,
    *,
    causal=False,
):
    """Computes the weights twice, so that each gradient has one writer and needs no atomics."""
    factor = D**-0.5 if scale is None else scale
    means = tile.scratch((B, H, S), f32)
    for b, h, m in tile.grid(B, H, tile.blocks(S)):
        g = h // (H // G)
        queries, grads, places = q[b, h, m, :], do[b, h, m, :], m + (L - S)
        log_total = lse[b, h, m][:, None]
        mean = tile.sum(grads.astype(f32) * o[b, h, m, :], axis=1, keepdims=True)
        acc = tile.zeros((m, D), f32)
        for n in tile.blocks(places.stop if causal else L):
            keys = k[b, g, n, :]
            weights = tile.exp(tile.dot(queries, keys.T) * factor - log_total)
            if causal:
                weights = tile.where(places.index[:, None] >= n.index[None, :], weights, 0)
            dscores = weights * (tile.dot(grads, v[b, g, n, :].T) - mean)
            acc = tile.dot(dscores.astype(q.dtype), keys, acc)
        dq[b, h, m, :] = acc * factor
        means[b, h, m] = mean[:, 0]

    # Here keys are the rows and queries the columns.
    for b, g, n in tile.grid(B, G, tile.blocks(L)):
        keys, values = k[b, g, n, :], v[b, g, n, :]
        dkeys, dvalues = tile.zeros((n, D), f32), tile.zeros((n, D), f32)
        for h in range(g * (H // G), (g + 1) * (H // G)):
            for m in tile.blocks(max(n.start - (L - S), 0) if causal else 0, S):
                queries, grads = q[b, h, m, :], do[b, h, m, :]
                weights = tile.exp(tile.dot(keys, queries.T) * factor - lse[b, h, m])
                if causal:
                    weights = tile.where(m.index + (L - S) >= n.index[:, None], weights, 0)
                dscores = weights * (tile.dot(values, grads.T) - means[b, h, m])
                dvalues = tile.dot(weights.astype(q.dtype), grads, dvalues)
                dkeys = tile.dot(dscores.astype(q.dtype), queries, dkeys)
        dk[b, g, n, :] = dkeys * factor
        dv[b, g, n, :] = dvalues


@tile.kernel(where=[G >= 1, H % G == 0])
def packed_attention(
    q: In[T, S, H, D],
    k: In[T, S, G, D],
    v: In[T, S, G, D],
    offsets: In[Sorted[i32], B + 1],
    o: Out[T, S, H, D],
    scale: float | None = None,
    *,
    causal=False,
):
    """Sequences without padding: the tokens of sequence `b` are `offsets[b]:offsets[b + 1]`."""
    factor = D**-0.5 if scale is None else scale
    for b in tile.grid(B):
        first, last = offsets[b], offsets[b + 1]
        for h, m in tile.grid(H, tile.blocks(first, last)):
            g = h // (H // G)
            queries = q[m, h, :]
            peak, total, acc = begin(m, D)
            for n in tile.blocks(first, m.stop if causal else last):
                scores = tile.dot(queries, k[n, g, :].T) * factor
                if causal:
                    scores = tile.where(m.index[:, None] >= n.index[None, :], scores, -tile.inf)
                peak, total, acc = absorb(scores, v[n, g, :], peak, total, acc)
            o[m, h, :] = acc / total
