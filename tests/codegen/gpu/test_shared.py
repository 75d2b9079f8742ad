import numpy as np
from gpu_plans import functions_of, innermost_loops, of_kind

import tiledsl as tile
from tiledsl import In, Out, f16, f32
from tiledsl.codegen.gpu import lanes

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


def test_the_steps_of_a_sort_give_neighbouring_elements_to_neighbouring_lanes():
    N = tile.dims("N")

    @tile.kernel
    def ordered(x: In[f32, N], y: Out[f32, N]):
        for _ in tile.grid(1):
            y[:] = tile.sort(x[:])

    (function,) = functions_of(ordered, np.empty(2048, np.float32))
    (step,) = innermost_loops(function.body, lanes.Barrier)
    assert len(of_kind(step, lanes.Barrier)) == 2
    assert {len(store.values) for store in of_kind(step, lanes.Store)} == {1}
