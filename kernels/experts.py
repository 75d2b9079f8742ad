"""A mixture-of-experts layer. How many tokens an expert has is known only on the device."""

from tiledsl.kernels.activations import silu
from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import Const, In, Out, Sorted, f32, i32, i64

D, E, H, M = tile.dims("D E H M")

OWN_ROWS = "each choice of an expert by a token has a row of its own"


@tile.kernel
def grouped_linear(
    x: In[T, M, D], w: In[T, E, H, D], offsets: In[Sorted[i32], E + 1], y: Out[T, M, H]
):
    """The rows from `offsets[e]` up to `offsets[e + 1]` pass through the weights of expert `e`."""
    for e in tile.grid(E):
        for m, h in tile.grid(tile.blocks(offsets[e], offsets[e + 1]), tile.blocks(H)):
            acc = tile.zeros((m, h), f32)
            for d in tile.blocks(D):
                acc = tile.dot(x[m, d], w[e, h, d].T, acc)
            y[m, h] = acc


@tile.func
def route(logits, experts, weights):
    """Each token's experts, and the softmax of their logits."""
    for m in tile.grid(tile.blocks(M)):
        best, chosen = tile.topk(logits[m, :].astype(f32), experts.shape[1], axis=1)
        odds = tile.exp(best - best[:, :1])
        experts[m, :] = chosen.astype(i32)
        weights[m, :] = odds / tile.sum(odds, axis=1, keepdims=True)


@tile.func
def sort_by_expert(experts, tokens, rows, ends):
    """Gives each choice a row. Those of expert `e` run from `ends[e, 0]` to `ends[e, 1]`."""
    for e in tile.grid(E):
        row = 0
        for m in tile.blocks(M):
            row += tile.sum(experts[m, :] < e)
        ends[e, 0] = row
        for m in tile.blocks(M):
            hits = experts[m, :] == e
            counts = tile.sum(hits, axis=1)
            places = row + tile.cumsum(counts, axis=0) - 1
            with tile.unchecked(OWN_ROWS):
                tile.store(tokens, (places,), m.index, where=counts > 0)
                tile.store(rows, (m,), places[:, None], where=hits)
            row += tile.sum(counts)
        ends[e, 1] = row


@tile.kernel(where=["1 <= K <= E"])
def mixture_of_experts(
    x: In[T, M, D],
    logits: In[f32, M, E],
    w_gate: In[T, E, H, D],
    w_up: In[T, E, H, D],
    w_down: In[T, E, D, H],
    y: Out[T, M, D],
    *,
    K: Const[int] = 2,
):
    """Each token passes through the `K` SwiGLU networks with the greatest `logits`."""
    experts, weights = tile.scratch((M, K), i32), tile.scratch((M, K), f32)
    route(logits, experts, weights)
    tokens, rows = tile.scratch((M * K,), i64), tile.scratch((M, K), i64)
    ends = tile.scratch((E, 2), i64)
    sort_by_expert(experts, tokens, rows, ends)

    hidden = tile.scratch((M * K, H), x.dtype)
    for e in tile.grid(E):
        for r, h in tile.grid(tile.blocks(ends[e, 0], ends[e, 1]), tile.blocks(H)):
            gate, up, own = tile.zeros((r, h), f32), tile.zeros((r, h), f32), tokens[r]
            for d in tile.blocks(D):
                inputs = x[own, d]
                gate = tile.dot(inputs, w_gate[e, h, d].T, gate)
                up = tile.dot(inputs, w_up[e, h, d].T, up)
            with tile.unchecked(OWN_ROWS):
                hidden[r, h] = silu(gate) * up

    outputs = tile.scratch((M * K, D), x.dtype)
    for e in tile.grid(E):
        for r, d in tile.grid(tile.blocks(ends[e, 0], ends[e, 1]), tile.blocks(D)):
            acc = tile.zeros((r, d), f32)
            for h in tile.blocks(H):
                acc = tile.dot(hidden[r, h], w_down[e, d, h].T, acc)
            with tile.unchecked(OWN_ROWS):
                outputs[r, d] = acc

    for m, d in tile.grid(tile.blocks(M), tile.blocks(D)):
        total = tile.zeros((m, d), f32)
        for k in range(K):
            total += weights[m, k][:, None] * outputs[rows[m, k], d]
        y[m, d] = total
