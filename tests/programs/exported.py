import tiledsl as tile
from tiledsl import In, InOut, Out, Sparse24, bf16, bool_, f16, f32, f64, i32

M, N, K = tile.dims("M N K")


@tile.kernel
def matmul(a: In[f16, M, K], b: In[f16, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@tile.kernel
def softmax(x: In[f32, M, N], y: Out[f32, M, N], scale: float):
    for m in tile.grid(tile.blocks(M)):
        t = x[m, :] * scale
        e = tile.exp(t - tile.max(t, axis=1, keepdims=True))
        y[m, :] = e / tile.sum(e, axis=1, keepdims=True)


@tile.kernel(where=["0 <= turns < N", "rate > 0"])
def smooth(x: InOut[f32, N], turns: int, rate: bf16, flip: bool_, cap: i32):
    """A loop, a branch, scratch and asserts outside the grids."""
    assert cap != 13, "unlucky */ ??/"
    weight = rate.astype(f32)
    for turn in range(turns):
        if turn >= cap:
            break
        old = tile.scratch((N + 1,), f32)
        for n in tile.grid(tile.blocks(N)):
            assert x[n] < 1000, "too hot"
            old[n] = x[n]
        for n in tile.grid(tile.blocks(N)):
            x[n] = old[n] + weight * old[n + 1]
        if flip:
            weight = -weight


@tile.kernel(where=["shift >= 0", "shift + M <= N"])
def window(x: In[f32, N], y: Out[f32, M], shift: int):
    for m in tile.grid(tile.blocks(M)):
        y[m] = x[m + shift]


@tile.kernel
def fused(x: In[f64, 3, N], y: Out[f64, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = tile.fma(x[0, n], x[1, n], x[2, n])


@tile.kernel
def noisy(x: In[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        print(x[n])


@tile.kernel
def sparse(x: In[Sparse24[f16], M, N], y: Out[f16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = x[m, n]
