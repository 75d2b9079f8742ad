"""Atomic sums: in vectors along rows, and through shared memory where the array is short."""

from typing import TypeVar

import numpy as np
import pytest
from gpu_plans import BF16, blank, functions_of, of_kind, on_hopper

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f16, f32, f64, i32, i64, kernels
from tiledsl.codegen.gpu import lanes

D, N, V = tile.dims("D N V")
T = TypeVar("T", f32, f64, i32, i64)


@tile.kernel
def weighted(x: In[i32, N], weights: In[T, N], totals: InOut[T, V]):
    for n in tile.grid(tile.blocks(N, size=512)):
        tile.atomic_add(totals, (x[n],), weights[n], where=(x[n] >= 0) & (x[n] < V))


@tile.kernel
def tickets(x: In[i32, N], counts: InOut[i32, V], places: Out[i32, N]):
    for n in tile.grid(tile.blocks(N, size=512)):
        places[n] = tile.atomic_add(counts, (x[n],), 1)


def spaces(kernel, *args):
    (function,) = functions_of(kernel, *args)
    return {op.address.space for op in of_kind(function.body, lanes.Atomic)}


def check_totals(kernel, dtype, bins):
    rng = np.random.default_rng(bins)
    x, weights = rng.integers(-2, bins + 2, 1300, np.int32), rng.integers(0, 9, 1300).astype(dtype)
    totals = np.repeat(np.arange(bins, dtype=dtype), 2)
    expected, inside = totals.copy(), (x >= 0) & (x < bins)
    np.add.at(expected[::2], x[inside], weights[inside])
    kernel(x, weights, totals[::2])
    np.testing.assert_array_equal(totals, expected)


@on_hopper
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_totals_are_right_on_both_sides_of_the_longest_tally(simulate, dtype):
    for bins in (1, 37, 256, 257):
        check_totals(weighted.on("sm_90", simulate=simulate), dtype, bins)


@pytest.mark.parametrize("target", ["sm_75", "gfx942", "gfx1100"])
def test_other_chips_tally_too(target):
    check_totals(weighted.on(target, simulate=True), np.float32, 100)
    for dtype in (np.float32, np.float64, np.int64):
        assert weighted.compile(target, np.zeros(9, np.int32), *np.zeros((2, 9), dtype)).asm


@on_hopper
def test_a_zero_keeps_its_sign_unless_it_is_added_to(simulate):
    totals = np.full(3, -0.0, np.float32)
    x, weights = np.array([1, 2], np.int32), np.array([0.0, -0.0], np.float32)
    weighted.on("sm_90", simulate=simulate)(x, weights, totals)
    assert np.signbit(totals).tolist() == [True, False, True]


def test_only_a_sum_whose_old_values_are_not_needed_is_tallied():
    x = np.zeros(9999, np.int32)
    assert spaces(weighted, x, x, x.copy()) == {lanes.Space.SHARED, lanes.Space.GLOBAL}
    assert spaces(tickets, x, x.copy()) == {lanes.Space.GLOBAL}


def test_neighbouring_lanes_add_to_neighbouring_elements_of_a_row():
    arrays = blank(4096, 1024), blank(4096, dtype=np.int32), blank(99, 1024, dtype=np.float32)
    kernel = kernels.embedding_backward.schedule(m=1, d=1024)
    (function,) = functions_of(kernel, *arrays, target="sm_80")
    offsets = sorted({op.address.offset for op in of_kind(function.body, lanes.Atomic)})
    assert len(offsets) > 1 and min(np.diff(offsets)) >= 32 * 4


F = TypeVar("F", f32, f16, bf16)


@tile.kernel
def add_rows(x: In[F, N, D], ids: In[i32, N], table: InOut[F, V, D]):
    for n, d in tile.grid(tile.blocks(N), tile.blocks(D)):
        tile.atomic_add(table, (ids[n], d), x[n, d])


@on_hopper
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
@pytest.mark.parametrize("width", [8, 72, 1032, 70])
def test_aligned_rows_of_floats_are_added_a_vector_at_a_time(simulate, dtype, width):
    rng = np.random.default_rng(width)
    x, ids = rng.integers(0, 4, (45, width)).astype(dtype), rng.integers(-1, 6, 45, np.int32)
    table, expected = np.ones((5, width), dtype), np.ones((7, width))
    np.add.at(expected, ids, x.astype(float))
    add_rows.on("sm_90", simulate=simulate)(x, ids, table)
    np.testing.assert_array_equal(table.astype(float), expected[:5])
    for target, has_vectors in (("sm_90", width != 70), ("sm_80", False)):
        (function,) = functions_of(add_rows, x, ids, table, target=target)
        assert bool(of_kind(function.body, lanes.AtomicRun)) == has_vectors
