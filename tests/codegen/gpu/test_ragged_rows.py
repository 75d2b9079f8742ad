"""Rows that do not fill their tiles, or that start at only part of a vector."""

import numpy as np
import pytest
from gpu_plans import (
    BF16,
    assert_close,
    blank,
    functions_of,
    normal,
    of_kind,
    on_hopper,
    planned,
    wide,
)

import tiledsl as tile
from tiledsl import In, Out, bf16, f32, i32, kernels
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.ir import primitives as prim

M, N = tile.dims("M N")


@tile.kernel
def summary(x: In[bf16, M, N], peak: Out[f32, M], total: Out[f32, M], place: Out[i32, M]):
    for m in tile.grid(M):
        row = x[m, :].astype(f32)
        peak[m], total[m] = tile.max(row), tile.sum(row + 1)
        place[m] = tile.argmax(row).astype(i32)


@tile.kernel
def peaks(x: In[bf16, M, N], peak: Out[f32, M]):
    for m in tile.grid(M):
        peak[m] = tile.max(x[m, :].astype(f32))


def spread_out(array, alignment):
    """The same rows, a megabyte apart in all, with NaN between them."""
    rows, length = array.shape
    stride = max(length, 2**19 // (rows - 1)) // 8 * 8 + 8 + alignment // 2
    whole = np.full((rows, stride), np.nan, BF16)
    whole[:, :length] = array
    return whole[:, :length]


@on_hopper
@pytest.mark.parametrize("alignment", [2, 4, 8, 16])
@pytest.mark.parametrize("length", [769, 1020, 4097, 4104, 5118, 7168])
def test_reductions_see_all_of_a_row_and_nothing_past_it(length, alignment, simulate):
    x = np.full((3, length), -2, BF16)
    x[0, 0] = x[1, length // 2] = x[2, -1] = -1
    found = summary.on("sm_90", simulate=simulate)(spread_out(x, alignment))
    expected = [-1] * 3, [1 - length] * 3, [0, length // 2, length - 1]
    assert tuple(each.tolist() for each in found) == expected


def test_only_the_end_of_a_long_row_is_masked():
    (function,) = functions_of(peaks, blank(64, 4097))
    loads = [
        op for op in of_kind(function.body, lanes.Load) if op.address.space is lanes.Space.GLOBAL
    ]
    masked = sum(op.when is not None for op in loads)
    assert 0 < masked <= len(loads) // 5


def test_one_select_masks_a_whole_vector():
    def selects(length):
        (function,) = functions_of(peaks, blank(64, length))
        return sum(op.primitive is prim.SELECT for op in of_kind(function.body, lanes.Compute))

    assert 0 < selects(4088) - 2 * selects(4096) < 8


@pytest.mark.parametrize(("length", "width"), [(1001, 1), (1002, 2), (1004, 4), (1008, 8)])
def test_a_large_array_moves_in_the_vectors_that_its_rows_allow(length, width):
    (function,) = functions_of(kernels.softmax, blank(4096, length))
    stores = of_kind(function.body, lanes.Store)
    assert {len(op.values) for op in stores if op.address.space is lanes.Space.GLOBAL} == {width}


@pytest.mark.parametrize("length", [40, 192, 5000, 14336])
def test_a_large_array_s_rows_fill_more_than_half_of_their_tiles(length):
    plan, _ = planned(peaks, blank(2**20 // length, length))
    assert (
        length
        <= plan.choices.facts.sizes[plan.kernel.dims[1]].high
        < (2 if length < 4096 else 1.25) * length
    )


def test_small_arrays_share_their_code_however_they_are_misaligned():
    assert len({planned(kernels.softmax, blank(8, n))[0].key for n in (1001, 1002, 1004)}) == 1


@on_hopper
@pytest.mark.parametrize("target", ["sm_90", "sm_80"])
@pytest.mark.parametrize("alignment", [4, 8])
@pytest.mark.parametrize("transposed", [False, True])
def test_factors_aligned_to_part_of_a_vector_are_copied_asynchronously(
    alignment, transposed, target, simulate
):
    m, n, k = 150, 128 + alignment // 2, 192 + alignment // 2
    a = spread_out(normal(m, k), alignment)
    b = spread_out(normal(n, k), alignment).T if transposed else spread_out(normal(k, n), alignment)
    matmul = kernels.matmul.schedule(m=128, n=128, k=64)
    (function,) = functions_of(matmul, a, b, target=target)
    assert {op.size for op in of_kind(function.body, nv.CopyAsync)} == {alignment}
    assert_close(matmul.on(target, simulate=simulate)(a, b), wide(a) @ wide(b))
