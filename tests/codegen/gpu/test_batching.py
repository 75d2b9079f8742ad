"""Loops whose iterations each load little, and so run several at once."""

import numpy as np
import pytest
from gpu_plans import functions_of, innermost_loops, normal, of_kind, on_hopper

import tiledsl as tile
from tiledsl import In, InOut, Out, f32, i32
from tiledsl.codegen.gpu import lanes

D, K, M, S, V = tile.dims("D K M S V")


@tile.kernel
def recurrence(x: In[f32, S, D], y: InOut[f32, S, D], skipped: int):
    for d in tile.grid(tile.blocks(D, size=128)):
        state = tile.zeros((d,), f32)
        for s in range(max(skipped, 0), S):
            state = state * 0.5 + x[s, d]
            y[s, d] = state


@tile.kernel
def bags(table: In[f32, V, D], ids: In[i32, M, K], y: Out[f32, M, D]):
    for m, d in tile.grid(M, tile.blocks(D, size=128)):
        total = tile.zeros((d,), f32)
        for k in range(K):
            total += table[ids[m, k], d]
        y[m, d] = total


@tile.kernel
def in_place(x: In[f32, S, D], y: InOut[f32, S, D]):
    for d in tile.grid(tile.blocks(D, size=128)):
        for s in range(1, S):
            y[s, d] = y[s - 1, d] + x[s, d]


@tile.kernel
def chase(links: In[i32, V], steps: In[i32, S], end: Out[i32, 1]):
    for _ in tile.grid(1):
        place = tile.zeros((), i32)
        for s in range(S):
            place = links[(place + steps[s]) % 7]
        end[0] = place


def most_loads_before_a_store(kernel, *args, **kwargs):
    (function,) = functions_of(kernel, *args, **kwargs)
    loops = innermost_loops(function.body, lanes.Load)
    kinds = ([type(op) for op in of_kind(loop, lanes.Load | lanes.Store)] for loop in loops)
    return max([*each, lanes.Store].index(lanes.Store) for each in kinds)


def test_a_recurrence_loads_sixteen_steps_ahead_of_its_first_store():
    x = normal(100, 128, dtype=np.float32)
    assert most_loads_before_a_store(recurrence, x, x.copy(), skipped=0) >= 16


@on_hopper
@pytest.mark.parametrize("skipped", [0, 5, 21, 36, 37, 40, 60])
def test_every_count_of_iterations_runs_once(simulate, skipped):
    x = normal(37, 130, dtype=np.float32)
    y, expected, state = np.zeros_like(x), np.zeros_like(x), 0
    for s in range(skipped, len(x)):
        expected[s] = state = state * np.float32(0.5) + x[s]
    recurrence.on("sm_90", simulate=simulate)(x, y, skipped=skipped)
    np.testing.assert_array_equal(y, expected)


@on_hopper
def test_rows_are_gathered_by_indices_of_the_same_batch(simulate):
    table = np.arange(50 * 70, dtype=np.float32).reshape(50, 70)
    ids = np.random.default_rng(0).integers(0, 50, (3, 43), np.int32)
    assert most_loads_before_a_store(bags, table, ids) >= 16
    found = bags.on("sm_90", simulate=simulate)(table, ids)
    np.testing.assert_array_equal(found, table[ids].sum(1))


@on_hopper
def test_a_load_does_not_pass_the_store_that_it_reads(simulate):
    x = np.arange(40 * 128, dtype=np.float32).reshape(40, 128)
    in_place.on("sm_90", simulate=simulate)(x, y := x.copy())
    np.testing.assert_array_equal(y, x.cumsum(0))


@on_hopper
def test_a_load_waits_for_the_carried_value_that_places_it(simulate):
    links, steps, place = (
        np.array([3, 6, 0, 5, 1, 2, 4], np.int32),
        np.arange(39, dtype=np.int32),
        0,
    )
    for step in steps:
        place = links[(place + step) % 7]
    assert chase.on("sm_90", simulate=simulate)(links, steps)[0] == place
