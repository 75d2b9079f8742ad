import re
from typing import TypeVar

import numpy as np
import pytest
from programs.accepted import attention, embedding_backward, linear, softmax, total
from tiledsl.kernels import int4_linear

import tiledsl as tile
from tiledsl import In, Out, bf16, f16, f32

M, N = tile.dims("M N")
T = TypeVar("T", f16, f32)


@tile.kernel
def transposed(x: In[T, M, N], y: Out[T, N, M]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[n, m] = x[m, n].T


def empty(dtype, *shapes):
    return [np.empty(shape, dtype.numpy) for shape in shapes]


def remarks(explanation, source):
    """What is said of the one line that holds `source`."""
    (line,) = (x for grid in explanation.grids for x in grid.lines if source in x.source)
    return [remark.text for remark in line.remarks]


@pytest.fixture(scope="module")
def pinned():
    kernel = linear.schedule(m=128, n=256, k=64, stages=3)
    arrays = empty(bf16, (4096, 2048), (8192, 2048))
    return kernel.explain("sm_90", *arrays), kernel.compile("sm_90", *arrays).asm


@pytest.mark.parametrize(("chip", "has_it"), [("sm_100", True), ("sm_120", False)])
def test_blackwell_is_told_that_tcgen05_is_not_used(chip, has_it):
    explanation = linear.schedule(m=64, n=32).explain(chip, *empty(bf16, (64, 64), (64, 64)))
    assert "dot: mma.sync.m16n8k16 on bf16; tcgen05 is not used" in remarks(explanation, "tile.dot")
    assert any("not generate tcgen05.mma" in each for each in explanation.fallbacks) == has_it


def test_amd_s_accesses_have_their_own_names():
    text = str(softmax.explain("gfx942", *empty(f32, (64, 64))))
    assert ("global_load" in text, "global_store" in text, ".global" in text) == (True, True, False)


def test_the_schedule_is_shown(pinned):
    text = str(pinned[0])
    for words in ("linear on sm_90", "M=4096", "m=128, n=256, k=64", "3 of 48 KiB", "of 227 KiB"):
        assert words in text


def test_instructions_and_registers_are_those_of_the_compiled_code(pinned):
    explanation, ptx = pinned
    (shape,) = set(re.findall(r"wgmma\.mma_async\.sync\.aligned\.(\w+)", ptx))
    assert remarks(explanation, "tile.dot") == [
        "load x: bf16[128, 64] by TMA (cp.async.bulk.tensor), in 3 stages",
        "load w: bf16[64, 256] by TMA (cp.async.bulk.tensor), in 3 stages",
        f"dot: wgmma.{shape} on bf16, with the left factor in shared memory",
    ]
    more, fewer = (re.search(rf"setmaxnreg\.{way}\S+ (\d+)", ptx)[1] for way in ("inc", "dec"))
    assert f"up to {more} for each thread that computes, and {fewer} for" in str(explanation)
    assert explanation.fallbacks == []


def test_a_helper_s_lines_follow_the_line_that_calls_it(pinned):
    assert [line.function for line in pinned[0].grids[0].lines][-2:] == ["linear", "gelu"]


def test_a_large_product_is_bound_by_the_matrix_unit_and_stays_under_its_peak(pinned):
    forecast = pinned[0].grids[0].forecast
    assert (forecast.bound, forecast.operations) == ("matrix unit", 2 * 4096 * 8192 * 2048)
    assert 1 < pinned[0].seconds / (forecast.operations / forecast.peak) < 2


@pytest.mark.parametrize(("rows", "bound"), [(32768, "memory"), (1, "launch")])
def test_a_softmax_is_bound_by_memory_unless_it_is_tiny(rows, bound):
    explanation = softmax.explain("sm_90", *empty(f32, (rows, 4096)))
    assert explanation.grids[0].forecast.bound == bound
    assert "16 bytes at a time" in remarks(explanation, "x[m, :]")[0]


def test_the_times_of_several_grids_add_up():
    explanation = total.explain("sm_90", np.empty(2**24, np.float32))
    first, second = (grid.forecast.seconds for grid in explanation.grids)
    assert explanation.seconds == first + second


@pytest.mark.parametrize(
    ("kernel", "arrays", "words"),
    [
        (linear, empty(f16, (256, 100), (256, 100)), "no TMA: the rows of x do not all start at"),
        (linear, empty(f16, (256, 64), (100, 64)), "no TMA: the rows of y do not all start at"),
        (linear, empty(f32, (256, 64), (256, 64)), 'only with precision="tf32"'),
        (softmax, empty(f16, (64, 1001)), "no vectors: the rows of x do not all start at"),
        (softmax, [np.empty((64, 2048), np.float16)[:, ::2]], "an axis of x that has stride 1"),
        (transposed, empty(f16, (512, 512)), "goes through shared memory"),
    ],
)
def test_a_fallback_is_named_with_its_reason(kernel, arrays, words):
    explanation = kernel.explain("sm_90", *arrays)
    assert any(words in fallback for fallback in explanation.fallbacks), explanation
    assert words in str(explanation)


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "gfx942"])
def test_a_chip_without_tma_has_fallbacks_only_for_what_it_could_have_done(chip):
    kernel = linear.schedule(m=64, n=64, k=64, splits=1)
    aligned, odd = (kernel.explain(chip, *empty(f16, (256, k), (256, k))) for k in (256, 255))
    assert [each for each in aligned.fallbacks if "load" in each or "TMA" in each] == []
    assert any("no vectors: the rows of x do not all start at" in each for each in odd.fallbacks)


@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_90", "gfx942"])
def test_quantized_weights_are_shown_in_parts_and_get_no_dense_copy(target):
    x = np.zeros((64, 256), np.float16)
    kernel = int4_linear if target == "cpu" else int4_linear.schedule(splits=1)
    explanation = kernel.explain(target, x, tile.quantize(x, tile.i4))
    assert "x: f16, w.codes: u8, w.scales: f32, y: f16" in str(explanation)
    assert explanation.workspace == 0


def test_an_atomic_is_named():
    arrays = np.empty(512, np.int32), *empty(f32, (512, 64), (100, 64))
    for target, count in (("sm_80", "one element"), ("sm_90", "4 elements")):
        said = remarks(embedding_backward.explain(target, *arrays), "atomic_add")
        assert f"atomic add on table: {count} at a time" in said


def test_a_cpu_has_blocks_and_instructions_but_no_time():
    explanation = linear.schedule(k=48).explain("x86-64-v3", *empty(f32, (512, 512), (512, 512)))
    assert (explanation.blocks["k"], explanation.seconds) == (48, None)
    assert "dot: vector multiply-adds on packed panels" in remarks(explanation, "tile.dot")


@pytest.mark.parametrize("requires", [[], [tile.AMX]], ids=str)
def test_one_row_is_said_to_use_amx_exactly_if_it_does(requires):
    kernel = tile.kernel(requires=requires)(linear.definition.fn)
    arrays = empty(bf16, (1, 64), (64, 64))
    said = "dot: tdpbf16ps" in remarks(kernel.explain("sapphirerapids", *arrays), "tile.dot")
    assert said == ("tdpbf16ps" in kernel.compile("sapphirerapids", *arrays).asm) == bool(requires)


def test_wrong_arguments_are_refused_as_in_a_call():
    with pytest.raises(tile.ArgumentError, match="softmax: "):
        softmax.explain("sm_90", np.empty(4, np.float32))


def spans(explanation, unit):
    return [span for span in explanation.grids[0].timeline if span.unit.endswith(unit)]


def test_a_slot_is_filled_before_its_products_and_not_again_until_they_are_over(pinned):
    fills, products = spans(pinned[0], "tiles"), spans(pinned[0], "products")
    assert len(products) == 2 * len(fills) == 16
    for product in products:
        assert fills[product.step].end <= product.start
        assert all(product.end <= fill.start for fill in fills[product.step + 3 :])


def test_attention_s_arithmetic_runs_under_its_own_products():
    kernel = attention.schedule(m=128, n=128)
    explanation = kernel.explain("sm_90", *empty(bf16, *[(4, 16, 4096, 128)] * 3), causal=False)
    products, arithmetic = (spans(explanation, f"1: {x}") for x in ("products", "arithmetic"))
    assert any(p.start < a.end and a.start < p.end for p in products for a in arithmetic)
