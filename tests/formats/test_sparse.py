import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from translating import translate_defaults

import tiledsl as tile


def test_the_first_group_that_breaks_the_rule_is_named(held):
    dense = np.zeros((3, 12), np.float16)
    dense[1, 2:6] = dense[2, :] = 1
    dense[1, 8:11] = 1, np.nan, -1
    with pytest.raises(tile.ArgumentError, match=r"dense\[1, 8:12\] has 3 non-zeros"):
        tile.sparse24(held(dense))
    with pytest.raises(tile.ArgumentError, match="4 must divide"):
        tile.sparse24(held(dense[:, :6]))


def test_nothing_outside_can_break_the_pattern(held):
    dense = held(np.int8([1, 0, 0, 2]))
    sparse = tile.sparse24(dense)
    dense[:] = sparse.dense()[:] = 5
    assert sparse.dense().tolist() == [1, 0, 0, 2]


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float64])
def test_pruning_keeps_the_greatest_two_and_the_first_of_equals(dtype, held):
    pruned = tile.prune24(held(np.array([[1, -128, 3, 2, 4, -4, 4, 4]], dtype)))
    assert pruned.dense().tolist() == [[0, -128, 3, 0, 4, -4, 0, 0]]


KEEP = [
    "-t", "abs(t)", "t * 3", "u * t", "t / (abs(u) + 1)", "t.astype(f16).astype(f32)", "t.T.T",
    "t[::-1, :]", "tile.broadcast_to(t[1, :], (8, 8))", "t * t.T",
]  # fmt: skip
LOSE = [
    "t + 1", "t + u", "t - t[::-1, :]", "1 / (t + 99)", "tile.exp(t * 0)", "tile.maximum(t, u)",
    "tile.cumsum(t, axis=1)", "tile.sort(t, axis=1)", "a[:, 2:10]", "a[:, ::2]", "a[:, :8].T",
]  # fmt: skip
SOURCE = """
import tiledsl as tile
from tiledsl import In, Out, Sparse24, f16, f32

@tile.kernel
def chain(a: In[Sparse24[f32], 8, 16], b: In[f32, 8, 8], c: Out[Sparse24[f32], 8, 8]):
    for _ in tile.grid(1):
        t, u = a[:, 4:12], b[:, :]
        {}
        c[:, :] = t
"""


def chain(steps):
    return tile.from_source(SOURCE.format("; ".join(f"t = {step}" for step in steps))).chain


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.sampled_from(KEEP), min_size=1, max_size=3), st.integers(0, 99))
def test_a_tile_that_is_held_to_be_sparse_has_the_pattern(steps, seed):
    rng, kernel = np.random.default_rng(seed), chain(steps)
    translate_defaults(kernel)
    a, b = (rng.standard_normal((8, n), np.float32) for n in (16, 8))
    result = kernel.on("numpy")(tile.prune24(a), b).dense()
    assert (np.count_nonzero(result.reshape(-1, 4), axis=1) <= 2).all()


@pytest.mark.parametrize("step", LOSE)
def test_an_operation_that_may_break_the_pattern_loses_it(step):
    with pytest.raises(tile.KernelError, match=r"error\[sparsity\]"):
        translate_defaults(chain([step, "-t"]))
