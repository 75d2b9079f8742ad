"""Passes that change a grid's shape: whole rows and paired programs."""

import numpy as np
from gpu_plans import (
    assert_close,
    blank,
    functions_of,
    normal,
    of_kind,
    on_hopper,
    schedule_of,
    wide,
)
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import In, Sorted, bf16, f32, i32, kernels
from tiledsl.codegen.gpu import lanes

M, K = tile.dims("M K")


def global_loads(function):
    return [
        op for op in of_kind(function.body, lanes.Load) if op.address.space is lanes.Space.GLOBAL
    ]


def test_a_row_that_fits_is_read_once_in_vectors_of_16_bytes():
    (function,) = functions_of(kernels.softmax, blank(4096, 4096))
    assert not of_kind(function.body, lanes.While)
    assert [len(load.results) for load in global_loads(function)] == [8] * (
        4096 // 8 // function.launch.threads
    )


@on_hopper
def test_a_long_row_is_read_back_and_forth(simulate):
    x, weight = normal(2, 40008), normal(40008)
    kernel = kernels.rms_norm.schedule(n=4096, warps=4, splits=1)
    assert {load.streaming for load in global_loads(functions_of(kernel, x, weight)[0])} == {
        False,
        True,
    }
    assert_close(
        kernel.on("sm_90", simulate=simulate)(x, weight),
        reference.rms_norm(wide(x), wide(weight))[0],
    )


def test_causal_programs_are_paired_only_where_pairs_fill_the_chip():
    def order(heads):
        arrays = [blank(1, heads, 4096, 128)] * 3
        return (
            schedule_of(kernels.attention.schedule(m=128, n=128), *arrays, causal=True)
            .grids[0]
            .order
        )

    assert order(64).paired
    assert order(10).backwards and not order(10).paired


def test_a_loop_that_starts_later_makes_programs_uneven_but_a_window_does_not():
    x = blank(1, 16, 16384, 128)
    given = x, x, x, x, x, blank(1, 16, 16384, dtype=np.float32)
    order = schedule_of(kernels.attention_backward, *given, causal=True).grids[1].order
    assert order.uneven and not order.backwards
    windowed = schedule_of(kernels.attention, x, x, x, causal=True, window=1024)
    assert not windowed.grids[0].order.uneven


def test_only_segments_of_a_shared_axis_are_expected_to_be_short():
    def largest_block(kernel, *arrays):
        return max(schedule_of(kernel, *arrays).blocks.values())

    pages, cache = blank(64, 288, dtype=np.int32), blank(64 * 288, 16, 8, 128)
    paged = blank(64, 8, 4, 128), cache, cache, pages, blank(64, dtype=np.int32)
    assert largest_block(kernels.paged_attention, *paged) >= 64
    tokens, offsets = blank(1024, 8, 64), blank(129, dtype=np.int32)
    assert largest_block(kernels.packed_attention, tokens, tokens, tokens, offsets) <= 64


@tile.kernel
def count_visits(
    offsets: In[Sorted[i32], K + 1], w: In[bf16, 16, 16], visits: tile.InOut[f32, M, 16]
):
    for g in tile.grid(K):
        for m in tile.grid(tile.blocks(offsets[g], offsets[g + 1], size=16)):
            acc = tile.zeros((16, 16), f32)
            for _ in tile.blocks(offsets[g], m.stop, size=16):
                acc = tile.dot(w[:, :], w[:, :], acc)
            tile.atomic_add(visits, (m.start, tile.arange(16)), acc[0])


@on_hopper
def test_paired_programs_each_run_once_for_odd_and_even_counts(simulate):
    offsets, w = np.array([0, 80, 80, 96, 160], np.int32), np.eye(16, dtype=blank(0).dtype)
    visits = np.zeros((160, 16), np.float32)
    assert schedule_of(count_visits, offsets, w, visits).grids[0].order.paired
    count_visits.on("sm_90", simulate=simulate)(offsets, w, visits)
    assert visits[::16, 0].tolist() == [1, 2, 3, 4, 5, 1, 1, 2, 3, 4]
