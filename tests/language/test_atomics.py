import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs.probes import INTEGERS, NUMBERS, assert_refused, define, program, sample

import tiledsl as tile
from tiledsl import InOut, Out, i32

PLACES = np.int32([0, 2, 2, 7, 4, 2, -1, 0, 3])


def scattered(backend, dtype, ufuncs, start, values):
    lines = (
        f"    tile.atomic_{name}(y, ({i}, at[n]), x[n], where=n.index != 8)"
        for i, name in enumerate(ufuncs)
    )
    parameters = f"at: In[i32, N], x: In[{dtype}, N], y: InOut[{dtype}, {len(ufuncs)}, M]"
    kernel = define(parameters, "\n".join(["for n in tile.grid(tile.blocks(N, size=4)):", *lines]))
    y = np.stack([start] * len(ufuncs))
    backend(kernel)(PLACES, values, y)
    taking = (PLACES >= 0) & (len(start) > PLACES) & (np.arange(9) != 8)
    for row, ufunc in zip(y, ufuncs.values(), strict=True):
        expected = start.copy()
        ufunc.at(expected, PLACES[taking], values[taking])
        assert_array_equal(row, expected)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_arithmetic_atomics_agree_with_numpy(backend, dtype):
    start, values = ((sample(tile.i8, n) // 8).astype(dtype.numpy) for n in (5, 9))
    scattered(backend, dtype, {"add": np.add, "max": np.maximum, "min": np.minimum}, start, values)


@pytest.mark.parametrize("dtype", [tile.bool_, *INTEGERS])
def test_bitwise_atomics_agree_with_numpy(backend, dtype):
    ufuncs = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    scattered(backend, dtype, ufuncs, sample(dtype, 5), sample(dtype, 9, seed=1))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_exchanges_give_the_old_values(backend, dtype):
    body = """
    for _ in tile.grid(1):
        old[0] = tile.atomic_exchange(y, (0, slice(None)), 9)
        old[1] = tile.atomic_compare_exchange(y, (1, slice(None)), 4, 7)
    """
    y = np.arange(6).reshape(2, 3).astype(dtype.numpy)
    old = backend(define(f"y: InOut[{dtype}, 2, N], old: Out[{dtype}, 2, N]", body))(y)
    assert_array_equal(old.astype(int), [[0, 1, 2], [3, 4, 5]])
    assert_array_equal(y.astype(int), [[9, 9, 9], [3, 7, 5]])


def test_each_element_gets_its_own_old_value(backend):
    @tile.kernel
    def tickets(counter: InOut[i32, 1], taken: Out[i32, 50]):
        for n in tile.grid(tile.blocks(50, size=16)):
            taken[n] = tile.atomic_add(counter, (n.index * 0,), 1)

    counter = np.int32([3])
    assert sorted(backend(tickets)(counter)) == list(range(3, 53))
    assert counter[0] == 53


def test_bitwise_atomics_take_no_floats():
    assert_refused(program("tile.atomic_or(y, (m, 0), 1)"), "dtype", "array of f32")
