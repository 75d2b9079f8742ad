import numpy as np
import pytest
from programs.probes import NUMBERS, agree, assert_refused, define, program, sample

import tiledsl as tile


def descending(a):
    """The stable order from the greatest down, with NaN as the greatest."""
    keys = [[(v != v, v if v == v else 0) for v in row.tolist()] for row in a]
    return np.int64([sorted(range(len(row)), key=row.__getitem__, reverse=True) for row in keys])


@pytest.mark.parametrize("dtype", [tile.bool_, *NUMBERS])
def test_sorts_are_stable_and_agree_with_numpy(backend, dtype):
    a = sample(dtype, 3, 45)
    a[:, 30:40] = a[:, :10]
    if dtype.is_float:
        a[0, 10:18] = [np.nan, 0.0, -0.0, np.inf, -np.nan, 0.0, -np.inf, np.nan]
    plain = a.astype(np.float64) if dtype.is_float else a
    order, top = np.argsort(plain, stable=True), descending(plain)
    expected = {
        "tile.argsort(a)": order,
        "tile.sort(a, axis=0)": np.sort(plain, 0).astype(a.dtype),
        "tile.topk(a, 5, axis=1)[1]": top[:, :5],
        "tile.topk(a, 40, axis=1)[0]": np.take_along_axis(a, top[:, :40], 1),
    }
    agree(backend, expected, a=a)


def test_one_kernel_sorts_every_length(backend):
    body = "for _ in tile.grid(1):\n    y[:] = tile.argsort(x[:])"
    kernel = backend(define("x: In[i32, N], y: Out[i64, N]", body))
    for length in (0, 1, 2, 3, 7, 16, 17, 31):
        x = sample(tile.i32, length) % 9
        np.testing.assert_array_equal(kernel(x), np.argsort(x, stable=True))


def test_topk_cannot_take_more_than_there_are():
    assert_refused(program("t = tile.topk(tile.zeros((3,)), 4)"), "shape", "4 of 3")
