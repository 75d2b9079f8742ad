"""Kernels that walk along a sequence in blocks, and carry a state from each to the next."""

from tiledsl.kernels.dtypes import T

import tiledsl as tile
from tiledsl import In, Out, f32

X, B, D, E, H, N, S = tile.dims("*X B D E H N S")


@tile.kernel
def cumsum(x: In[T, X, N], y: Out[T, X, N]):
    """Along the last axis."""
    for m in tile.grid(tile.blocks(X)):
        carry = tile.zeros((m, 1), f32)
        for n in tile.blocks(N):
            values = x[m, n]
            y[m, n] = carry + tile.cumsum(values, axis=1)
            carry += tile.sum(values, axis=1, keepdims=True)


@tile.kernel
def linear_attention(
    q: In[T, B, H, S, D], k: In[T, B, H, S, D], v: In[T, B, H, S, E], o: Out[T, B, H, S, E]
):
    """`tril(q @ k.T) @ v`, in time linear in `S`: earlier blocks are summed up in `k.T @ v`."""
    for b, h, e in tile.grid(B, H, tile.blocks(E)):
        state = tile.zeros((D, e), f32)
        for s in tile.blocks(S):
            queries, keys, values = q[b, h, s, :], k[b, h, s, :], v[b, h, s, e]
            scores = tile.where(s.index[:, None] >= s.index[None, :], queries @ keys.T, 0)
            earlier = queries @ state.astype(q.dtype)
            o[b, h, s, e] = tile.dot(scores.astype(q.dtype), values, earlier)
            state = tile.dot(keys.T, values, state)


@tile.func
def compose(first, second):
    """Two steps `state * decay + gain`, as one."""
    (decay, gain), (next_decay, next_gain) = first, second
    return decay * next_decay, gain * next_decay + next_gain


@tile.kernel
def selective_scan(
    x: In[T, B, S, D],
    delta: In[T, B, S, D],
    a: In[f32, D, N],
    b: In[T, B, S, N],
    c: In[T, B, S, N],
    y: Out[T, B, S, D],
):
    """Mamba's step: `state = exp(delta * a) * state + delta * x * b`, then `y = state @ c`."""
    for i, d in tile.grid(B, tile.blocks(D)):
        state = tile.zeros((d, N), f32)
        for s in tile.blocks(S):
            step = delta[i, s, d].astype(f32)[:, :, None]
            decay = tile.exp(step * a[d, :])
            gain = step * x[i, s, d][:, :, None] * b[i, s, :][:, None, :]
            decay, gain = tile.scan(compose, (decay, gain), axis=0)
            states = state * decay + gain
            y[i, s, d] = tile.sum(states * c[i, s, :][:, None, :], axis=2)
            state = states[-1]
