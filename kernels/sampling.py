"""Choosing tokens from rows of any length, without sorting them."""

from tiledsl.kernels.dtypes import T
from tiledsl.kernels.probabilities import LOWEST

import tiledsl as tile
from tiledsl import Const, In, Out, f32, i64

X, K, N = tile.dims("*X K N")


@tile.kernel(where=[K >= 1, K <= N])
def top_k(x: In[T, X, N], values: Out[T, X, K], indices: Out[i64, X, K], *, K: Const[int] = 8):
    """The `K` greatest of each row, descending. Of equal ones, the first comes first."""
    for m in tile.grid(tile.blocks(X)):
        best, places = tile.topk(x[m, :K], K, axis=1)
        for n in tile.blocks(K, N):
            best, order = tile.topk(tile.concatenate((best, x[m, n]), axis=1), K, axis=1)
            kept = tile.take_along_axis(places, tile.minimum(order, K - 1), axis=1)
            places = tile.where(order < K, kept, n.start + order - K)
        values[m, :] = best
        indices[m, :] = places


@tile.func
def draw(logits, i, floor, seed, temperature):
    """A token of those above `floor`, with its logit. The greatest after Gumbel noise is a draw."""
    token, logit, record = 0, -tile.inf, -tile.inf
    for n in tile.blocks(N):
        values = logits[i, n].astype(f32)
        noise = -tile.log(-tile.log(tile.maximum(tile.rand(seed, i * N + n.index), 2.0**-25)))
        noisy = tile.where(values > floor, values / temperature + noise, -tile.inf)
        if tile.max(noisy) > record:
            place = tile.argmax(noisy)
            token, logit, record = n.start + place, values[place], tile.max(noisy)
    return token, logit


@tile.func
def standing(logits, i, logit, temperature):
    """How many tokens are likelier than one with this logit, and their probability together."""
    count, peak, mass, total = 0, LOWEST, 0.0, 0.0
    for n in tile.blocks(N):
        values = logits[i, n].astype(f32)
        new_peak = tile.maximum(peak, tile.max(values))
        weights = tile.exp((values - new_peak) / temperature)
        decay = tile.exp((peak - new_peak) / temperature)
        count += tile.sum(values > logit)
        mass = mass * decay + tile.sum(tile.where(values > logit, weights, 0))
        total = total * decay + tile.sum(weights)
        peak = new_peak
    return count, mass / total


@tile.kernel(where=[N >= 1, "temperature > 0", "top_k >= 0", "top_p > 0"])
def sample(
    logits: In[T, X, N],
    tokens: Out[i64, X],
    seed: int,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
):
    """Draws from `softmax(logits / temperature)`, among the tokens that pass both filters.

    A token passes if fewer than `top_k` are likelier, and those have less than `top_p` together.
    A `top_k` of 0 passes all. A draw that fails rules out every token that is no likelier.
    """
    for i in tile.grid(X):
        token, logit, fails = 0, -tile.inf, True
        while fails:
            token, logit = draw(logits, i, logit, seed, temperature)
            fails = False
            if top_k > 0 or top_p < 1:
                count, mass = standing(logits, i, logit, temperature)
                fails = 0 < top_k <= count or (top_p < 1 and count > 0 and mass >= top_p)
        tokens[i] = token
