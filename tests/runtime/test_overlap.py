import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from programs import accepted

import tiledsl as tile
from tiledsl import In, InOut, f32
from tiledsl.errors import ArgumentError
from tiledsl.runtime.arrays import view_of
from tiledsl.runtime.overlap import find_aliases


def ramp(size):
    return np.arange(size, dtype=np.float32)


def test_an_output_may_not_overlap_an_input(backend):
    memory = ramp(9)
    with pytest.raises(ArgumentError, match="`z` is written, but overlaps `y`"):
        backend(accepted.add)(ramp(8), memory[:8], memory[1:])
    np.testing.assert_array_equal(memory, ramp(9))


def test_an_output_may_not_overlap_itself():
    with pytest.raises(ArgumentError, match="`z` is written, but overlaps itself"):
        accepted.add(ramp(4), ramp(4), as_strided(ramp(1), (4,), (0,)))


def test_inputs_may_overlap(backend):
    memory = ramp(9)
    np.testing.assert_array_equal(backend(accepted.add)(memory[:8], memory[1:]), 2 * ramp(8) + 1)


def test_the_very_same_array_works_where_that_is_proved_safe(backend):
    x = ramp(300)
    assert backend(accepted.add)(x, x[:], x) is x
    np.testing.assert_array_equal(x, 2 * ramp(300))


def test_the_very_same_array_is_refused_where_programs_would_race(compiled):
    x = ramp(300)
    with pytest.raises(ArgumentError, match=r"(?s)`x` and `y` are the same array.*\[race\]"):
        compiled(accepted.blur)(x, x)
    np.testing.assert_array_equal(x, ramp(300))


def test_the_same_array_is_refused_where_the_kernel_sees_two_shapes():
    M, N, X = tile.dims("M N *X")

    @tile.kernel
    def odd(x: In[f32, X], y: InOut[f32, M, N], count: InOut[f32, ()], by: float):
        for m in tile.grid(M):
            y[m, :] = y[m, :] + by * tile.load(x, (m,), fill=0)

    x, one = ramp(4).reshape(2, 2), np.ones((), np.float32)
    with pytest.raises(ArgumentError, match="`x` and `y` are the same array"):
        odd(x, x, one, 1.0)
    with pytest.raises(ArgumentError, match="`count` and `by` are the same array"):
        odd(x, x.copy(), one, one)


def test_interleaved_views_share_nothing(backend):
    memory = ramp(12)
    backend(accepted.add)(memory[0::3], memory[1::3], memory[2::3])
    assert memory.tolist() == [0, 1, 1, 3, 4, 7, 6, 7, 13, 9, 10, 19]


MEMORY = np.arange(200)


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(0, 4), max_size=3))
    strides = [8 * draw(st.integers(-7, 7)) for _ in shape]
    return as_strided(MEMORY[draw(st.integers(95, 105)) :], shape, strides)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(views(), views())
def test_overlap_is_exact(read, written):
    same = read.size > 0 and np.array_equal(read, written)
    shared = np.intersect1d(read, written).size > 0
    found = {"read": view_of("read", read), "written": view_of("written", written)}
    if np.unique(written).size < written.size or (shared and not same):
        with pytest.raises(ArgumentError):
            find_aliases(found, ["written"])
    else:
        assert find_aliases(found, ["written"]) == ({"written": "read"} if same else {})
