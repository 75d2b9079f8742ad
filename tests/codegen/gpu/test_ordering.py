"""Barriers between one program's accesses to an array."""

import numpy as np
import pytest
from gpu_plans import functions_of, of_kind, on_hopper

import tiledsl as tile
from tiledsl import InOut, f32
from tiledsl.codegen.gpu import lanes

M = tile.dims("M")


@tile.kernel
def swap(x: InOut[f32, M, 512], y: InOut[f32, M, 512], turns: int):
    for m in tile.grid(M):
        a, b = x[m, :], y[m, :]
        x[m, :], y[m, :] = b, a


@tile.kernel
def rotate_in_a_loop(x: InOut[f32, M, 512], y: InOut[f32, M, 512], turns: int):
    for m in tile.grid(M):
        for _ in range(turns):
            x[m, :] = x[m, (tile.arange(512) + 100) % 512]
        y[m, :] = x[m, 511 - tile.arange(512)]


@tile.kernel
def rotate_in_a_branch(x: InOut[f32, M, 512], y: InOut[f32, M, 512], turns: int):
    for m in tile.grid(M):
        first = x[m, (tile.arange(512) + 100) % 512]
        if m < turns:
            y[m, :] = first
        else:
            x[m, :] = first
        y[m, :] += x[m, 511 - tile.arange(512)]


def arrays():
    return np.random.default_rng(0).standard_normal((2, 5, 512), np.float32)


def test_one_barrier_parts_all_the_loads_from_all_the_stores():
    (function,) = functions_of(swap, *arrays(), 0)
    assert len(of_kind(function.body, lanes.Barrier)) == 1


@on_hopper
@pytest.mark.parametrize("kernel", [swap, rotate_in_a_loop, rotate_in_a_branch])
@pytest.mark.parametrize("turns", [0, 3])
def test_threads_see_what_the_others_stored(kernel, turns, simulate):
    ours, expected = arrays(), arrays()
    kernel.on("sm_90", simulate=simulate)(*ours, turns)
    kernel.on("numpy")(*expected, turns)
    np.testing.assert_array_equal(ours, expected)
