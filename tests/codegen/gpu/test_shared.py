import numpy as np

import tiledsl as tile
from tiledsl import In, Out, f16, f32

M, N, K = tile.dims("M N K")


@tile.kernel
def keeping_a_factor(a: In[f16, M, K], b: In[f16, K, N], c: Out[f32, M, N], last: Out[f16, M, 64]):
    for m in tile.grid(tile.blocks(M)):
        acc, x = tile.zeros((m, N), f32), tile.zeros((m, 64), f16)
        for k in range(K // 64):
            x = a[m, 64 * k : 64 * k + 64]
            acc = tile.dot(x, b[64 * k : 64 * k + 64, :], acc)
        c[m, :] = acc
        last[m, :] = x


def test_a_tile_read_from_shared_memory_by_columns_can_be_carried_through_a_loop():
    a = np.arange(128 * 128).reshape(128, 128).astype(np.uint8).astype(np.float16).T % 61
    last = np.zeros((64, 128), np.float16).T
    keeping_a_factor.on("sm_90", simulate=True)(a, np.ones((128, 32), np.float16), last=last)
    np.testing.assert_array_equal(last, a[:, 64:])
