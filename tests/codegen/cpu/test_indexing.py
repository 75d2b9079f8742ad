import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, Out, f32, i8, i32, i64

M, N, X = tile.dims("M N *X")
LEAST, GREATEST = -(2**63), 2**63 - 1


@tile.kernel
def count(bounds: In[i64, 3], x: In[i32, N], counts: Out[i64, 2]):
    for _ in tile.grid(1):
        elements, steps = tile.zeros((), i64), tile.zeros((), i64)
        for n in tile.blocks(max(bounds[0], 0), min(bounds[1], N)):
            elements += tile.sum(x[n])
        for _step in range(bounds[0], bounds[1], bounds[2]):
            steps += 1
        counts[0], counts[1] = elements, steps


@pytest.mark.parametrize(
    "bounds",
    [
        (5, LEAST, 1),
        (LEAST, GREATEST, 2**62),
        (GREATEST, LEAST, LEAST),
        (9, -1, -3),
        (2, 9, GREATEST),
    ],
)
def test_loaded_bounds_that_lie_far_apart_count_as_in_python(bounds):
    elements = len(range(max(bounds[0], 0), min(bounds[1], 20)))
    counts = count(np.array(bounds), np.ones(20, np.int32))
    assert counts.tolist() == [elements, len(range(*bounds))]


@tile.kernel
def shift(x: In[f32, X], y: Out[f32, X], by: int):
    for i in tile.grid(tile.blocks(X)):
        y[i] = tile.load(x, (i.index + by,), fill=-1)


@pytest.mark.parametrize("by", [0, 3, -17, 200, GREATEST - 3, LEAST])
def test_vectors_that_cross_a_row_or_leave_the_array(by):
    x = np.arange(300, dtype=np.float32).reshape(6, 50)[:, :37]
    expected = [x.flat[i + by] if 0 <= i + by < x.size else -1 for i in range(x.size)]
    assert shift(x, by=by).ravel().tolist() == expected


def test_offsets_past_32_bits():
    @tile.kernel
    def copy(x: In[i8, M, N], y: Out[i8, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            y[m, n] = x[m, n]

    # Pages that are never touched take no memory.
    whole = np.zeros((3, 2**31), np.int8)
    whole[:, :70] = np.arange(210).reshape(3, 70) % 100
    copy(whole[::-1, :70], whole[:, 100:170])
    np.testing.assert_array_equal(whole[:, 100:170], whole[::-1, :70])


@tile.kernel
def divide(y: Out[i64, 4, 37], first: int, by: int):
    for n in tile.grid(tile.blocks(37)):
        places = n.index + first
        y[0, n], y[1, n], y[2, n], y[3, n] = places // 7, places % 7, places // by, places % by


@pytest.mark.parametrize("first", [0, -20, 2**31 - 20, GREATEST - 40])
@pytest.mark.parametrize("by", [0, 3, -3, 2**31 - 1, 2**31, 2**40])
def test_positions_divide_as_in_numpy(first, by):
    places = np.arange(37) + first
    with np.errstate(all="ignore"):
        expected = [places // 7, places % 7, places // by, places % by]
    np.testing.assert_array_equal(divide(first=first, by=by), expected)
