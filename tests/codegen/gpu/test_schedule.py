"""What the cost model picks, and what it refuses."""

import numpy as np
import pytest
from gpu_plans import blank, functions_of, of_kind, planned, schedule_of
from programs.accepted import softmax
from ptxas import assemble

import tiledsl as tile
from tiledsl import TENSOR_CORES, In, Out, bf16, f16, f32, kernels
from tiledsl.codegen.gpu import lanes


def blocks(schedule):
    return {str(symbol).removesuffix(".size"): size for symbol, size in schedule.blocks.items()}


def test_tiles_shrink_until_a_thin_product_fills_the_chip():
    large = blocks(schedule_of(kernels.matmul, blank(8192, 8192), blank(8192, 8192)))
    thin = blocks(schedule_of(kernels.matmul, blank(1, 4096), blank(4096, 4096).T))
    assert large["m"] * large["n"] >= 128 * 256
    assert 4096 // thin["n"] >= 64


@tile.kernel
def column_shares(x: In[bf16, 64, 256, 4096], y: Out[bf16, 64, 256, 4096]):
    for b, n in tile.grid(64, tile.blocks(4096)):
        y[b, :, n] = x[b, :, n] / tile.sum(x[b, :, n], axis=0)


def test_whole_columns_are_taken_in_whole_lines_of_the_cache():
    assert blocks(schedule_of(column_shares, blank(64, 256, 4096)))["n"] >= 64


def test_tiles_that_share_lines_of_the_cache_run_side_by_side():
    def group(columns):
        schedule = schedule_of(kernels.matmul, blank(4096, 4096), blank(4096, columns))
        return schedule.grids[0].order.group

    assert group(4088) == 1 < min(group(4096), group(50264))


def test_pins_are_kept():
    schedule = schedule_of(
        kernels.matmul.schedule(m=192, n=80, k=32, stages=3, warps=4),
        blank(999, 512),
        blank(512, 512),
    )
    assert (blocks(schedule), schedule.grids[0].stages, schedule.grids[0].warps) == (
        {"m": 192, "n": 80, "k": 32},
        3,
        4,
    )


def test_four_stages_are_too_many_for_sm_86_and_the_error_says_what_fits():
    pinned, a = (
        kernels.matmul.schedule(m=128, n=128, k=64, stages=4),
        blank(4096, 4096, dtype=np.float16),
    )
    with pytest.raises(tile.KernelError, match=r"(?s)resource.*has 101376.*stages=3 would fit"):
        pinned.compile("sm_86", a, a)
    (function,) = functions_of(pinned.schedule(stages=3), a, a, target="sm_86")
    assert function.launch.shared_bytes <= 101376


def test_a_refusal_names_the_share_of_each_block_that_is_to_be_resident():
    pinned, a = kernels.matmul.schedule(m=128, n=256, k=128, resident=2), blank(4096, 4096)
    with pytest.raises(tile.KernelError, match="has 115712 for each of resident=2 blocks"):
        pinned.compile("sm_90", a, a)


def test_a_row_too_long_for_a_core_is_refused_with_the_advice_to_loop():
    with pytest.raises(tile.KernelError, match=r"(?s)resource.*loop over `tile.blocks`"):
        softmax.compile("sm_90", blank(2, 1 << 20))


@pytest.mark.parametrize("kernel", [softmax, kernels.softmax])
def test_five_hundred_lengths_share_a_handful_of_plans(kernel):
    keys = {planned(kernel, blank(64, n, dtype=np.float32))[0].key for n in range(1, 501, 3)}
    assert len(keys) <= 10


@tile.kernel(requires=[TENSOR_CORES])
def batch_on_units(a: In[f16, 2, 64, 64], c: Out[f32, 2, 64, 64]):
    for _ in tile.grid(1):
        c[:] = a[:] @ a[:]


def test_a_dot_that_must_use_a_unit_never_falls_back_in_silence():
    with pytest.raises(tile.KernelError, match=r"(?s)capability.*one pair of matrices at a time"):
        batch_on_units.compile("sm_90", blank(2, 64, 64, dtype=np.float16))


def test_check_finds_the_stages_that_sm_86_has_no_room_for():
    report = kernels.matmul.schedule(m=128, n=128, k=64, stages=4).check("sm_86")
    assert "resource" in [each.code for each in report.diagnostics if each.severity == "error"]


def loop_blocks(rows, length):
    return set(schedule_of(kernels.softmax, blank(rows, length)).blocks.values()) - {1}


def test_a_loop_takes_no_block_that_would_be_mostly_padding():
    assert (loop_blocks(2048, 40000), loop_blocks(2048, 49151)) == ({8192}, {16384})


def test_rows_that_would_push_one_another_out_of_the_cache_get_fewer_and_wider_blocks():
    assert (loop_blocks(2048, 50257), loop_blocks(2048, 131072)) == ({16384}, {32768})


@pytest.mark.parametrize("size", [2304, 2560, 2816, 5120])
def test_a_product_fills_its_last_wave(size):
    chosen = schedule_of(kernels.matmul, blank(size, size), blank(size, size).T)
    m, n = (blocks(chosen)[name] for name in "mn")
    waves = tile.cdiv(tile.cdiv(size, m) * tile.cdiv(size, n), 132)
    assert size * size > 0.88 * waves * 132 * m * n


@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (4096, 768, 3072), (512, 512, 512)])
def test_multiply_adds_share_a_core_among_blocks_and_do_not_spill(shape):
    m, n, k = shape
    a, b = blank(m, k, dtype=np.float32), blank(n, k, dtype=np.float32).T
    assert schedule_of(kernels.matmul, a, b).grids[0].blocks_per_core > 1
    assert assemble(kernels.matmul.compile("sm_90", a, b).asm).spill_bytes == 0


def test_neighbouring_threads_store_neighbouring_vectors_of_a_wider_dtype():
    N = tile.dims("N")

    @tile.kernel
    def widen(x: In[bf16, N], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = x[n]

    (function,) = functions_of(widen, blank(1 << 24))
    offsets = sorted({store.address.offset for store in of_kind(function.body, lanes.Store)})
    assert len(offsets) > 1 and offsets[1] - offsets[0] >= 16 * 32
