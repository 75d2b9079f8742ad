import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32, f64, i32

M, N, V = tile.dims("M N V")


def adding(dtype):
    @tile.kernel
    def add_rows(
        x: In[dtype, M, N], ids: In[i32, M], sums: InOut[dtype, V, N], old: Out[dtype, M, N]
    ):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            old[m, n] = tile.atomic_add(sums, (ids[m], n), x[m, n], where=x[m, n] != 30)

    return add_rows


def check(kernel, dtype):
    """Rows of 37 start at every alignment. One row lies outside, and one column is masked."""
    x, ids = np.tile(np.arange(37).astype(dtype.numpy), (9, 1)), np.int32([*range(8), 99])
    whole = np.ones((8, 39), dtype.numpy)
    old = kernel(x, ids, whole[:, 1:-1])
    chosen = np.arange(37) != 30
    np.testing.assert_array_equal(whole, np.tile([1, *(1 + np.arange(37) * chosen), 1], (8, 1)))
    np.testing.assert_array_equal(old, (ids < 8)[:, None] * chosen)


@pytest.mark.parametrize("dtype", [bf16, f64])
def test_adjacent_floats_at_any_alignment(dtype):
    check(adding(dtype), dtype)


def test_adjacent_floats_on_each_instruction_set(instruction_set):
    check(adding(f32).on(instruction_set), f32)


def test_no_sum_is_lost_between_threads():
    x, sums = np.ones((50_000, 37), np.float32), np.zeros((2, 37), np.float32)
    adding(f32)(x, np.arange(50_000, dtype=np.int32) % 2, sums)
    assert (sums == 25_000).all()
