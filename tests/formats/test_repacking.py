import itertools

import ml_dtypes
import numpy as np
import pytest

import tiledsl as tile
from tiledsl import kernels


def expanded(kept, places):
    """By the definition of the form, one value at a time."""
    dense = np.zeros((*kept.shape[:-1], 2 * kept.shape[-1]), kept.dtype)
    for *row, number in np.ndindex(kept.shape):
        nibble = int(places[*row, number // 8]) >> number % 8 // 2 * 4 & 15 ^ 0b0100
        first, second = nibble & 3, nibble >> 2
        assert first < second
        dense[*row, number // 2 * 4 + (first, second)[number % 2]] = kept[*row, number]
    return dense


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_every_pattern_comes_back_from_its_copy(dtype, held):
    patterns = [bits for bits in itertools.product((0, 1), repeat=4) if sum(bits) <= 2]
    dense = (np.ravel(patterns) * np.arange(1, 45) * np.reshape([1, -1], (2, 1, 1))).astype(dtype)
    kept, places = map(np.asarray, tile.sparse24(held(dense))._repacked())
    np.testing.assert_array_equal(expanded(kept, places), dense)


def test_a_nan_is_kept_and_a_negative_zero_takes_no_place():
    dense = np.array([[-0.0, -0.0, np.nan, 3], [-0.0, 1, -0.0, 0]], ml_dtypes.float8_e4m3fn)
    found = expanded(*tile.sparse24(dense)._repacked())
    np.testing.assert_array_equal(found.astype("f"), dense.astype("f"))


def test_the_copy_is_made_once_and_only_for_a_target_that_reads_it():
    x = np.ones((4, 8), np.float16)
    w = tile.prune24(x)
    kernels.sparse_linear.explain("cpu", x, w)
    assert not w._parts
    kernels.sparse_linear._planned("sm_90", (x, w), {})
    first = w._parts
    kernels.sparse_linear._planned("gfx942", (x, w), {})
    assert first
    assert w._parts is first
