"""Products whose factors change places, and weights that are widened on their way to the unit."""

import numpy as np
import pytest
from gpu_plans import (
    assert_close,
    blank,
    functions_of,
    innermost_loops,
    normal,
    of_kind,
    on_hopper,
    wide,
)

import tiledsl as tile
from tiledsl import In, Out, Quantized, bf16, f32, kernels
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.ir.primitives import CAST

M, N, K = tile.dims("M N K")


@tile.kernel
def running_peaks(a: In[bf16, M, K], b: In[bf16, K, 48], bias: In[f32, 48], c: Out[f32, M, 48]):
    for m in tile.grid(tile.blocks(M)):
        acc = tile.zeros((m, 48), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, :], acc)
        acc = tile.where(m.index[:, None] < tile.arange(48), acc + bias[:], 1)
        c[m, :] = tile.cumsum(acc, axis=1) - tile.max(acc, axis=1, keepdims=True) + acc[:, ::-1]


@on_hopper
@pytest.mark.parametrize("swapped", [0, 1])
def test_swapping_keeps_the_meaning_of_all_around_the_product(simulate, swapped):
    a, b, bias = normal(21, 72), normal(72, 48), normal(48, dtype=np.float32)
    kernel = running_peaks.schedule(swapped=swapped)
    expected = running_peaks.on("numpy")(a, b, bias)
    assert_close(kernel.on("sm_90", simulate=simulate)(a, b, bias), expected, 1e-5)
    assert ("m64n48" in kernel.compile("sm_90", a, b, bias).asm) != swapped


def linear_over(codes, group, data=bf16, result=f32):
    @tile.kernel
    def linear(x: In[data, M, K], w: In[Quantized[codes, group], N, K], y: Out[result, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            acc = tile.zeros((m, n), f32)
            for k in tile.blocks(K):
                acc = tile.dot(x[m, k], w[n, k].astype(data).T, acc)
            y[m, n] = acc

    return linear


@on_hopper
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("codes", "group"), [(tile.i4, 128), (tile.u4, 32), (tile.i8, 64), (tile.nf4, 64)]
)
def test_codes_are_widened_exactly(simulate, target, codes, group):
    x, w = normal(5, 608), tile.quantize(normal(70, 608, dtype=np.float32), codes, group=group)
    ours = linear_over(codes, group).schedule(swapped=1).on(target, simulate=simulate)(x, w)
    assert_close(ours, wide(x) @ wide(w.dense().astype(x.dtype)).T, 1e-5)


@on_hopper
@pytest.mark.parametrize(
    ("target", "codes", "group", "data", "zeros"),
    [
        ("sm_90", tile.i4, 128, bf16, False),
        ("sm_90", tile.u4, 64, tile.f16, True),
        ("sm_90", tile.i8, 512, tile.f16, False),
        ("sm_90", tile.i8, 128, bf16, True),
        ("sm_80", tile.i4, 128, bf16, False),
    ],
)
def test_before_a_narrow_output_each_group_is_scaled_after_its_product(
    simulate, target, codes, group, data, zeros
):
    x = normal(5, 608, dtype=data.numpy)
    w = tile.quantize(normal(70, 608, dtype=np.float32), codes, group=group, zeros=zeros)
    kernel = linear_over(codes, group, data, data).schedule(swapped=1)
    ours, exact = kernel.on(target, simulate=simulate)(x, w), wide(x) @ wide(w.dense()).T
    # With rounded weights, about half of the results would round the other way.
    assert np.mean(ours != exact.astype(x.dtype)) < 0.02
    assert_close(ours, exact)


@tile.kernel
def by_tf32(a: In[f32, M, K], b: In[f32, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc, precision="tf32")
        c[m, n] = acc


@on_hopper
@pytest.mark.parametrize("order", ["CC", "FF", "FC"])
def test_a_wide_factor_that_lies_across_its_sum_is_turned_in_registers(simulate, order):
    a = np.asarray(normal(136, 72).astype(np.float32), order=order[0])
    b = np.asarray(normal(72, 200).astype(np.float32), order=order[1])
    kernel = by_tf32.schedule(swapped=int(order[0] == "C"))
    assert_close(kernel.on("sm_90", simulate=simulate)(a, b), wide(a) @ wide(b), 1e-5)


def test_both_factors_of_a_row_major_tf32_product_come_by_tma():
    square = blank(4096, 4096, dtype=np.float32)
    assert not [f for f in by_tf32.explain("sm_90", square, square).fallbacks if "load" in f]


def test_codes_go_from_their_ring_to_the_unit_through_registers_alone():
    codes, scales = blank(14336, 2048, dtype=np.uint8), blank(14336, 32, dtype=np.float32)
    w = tile.Quantized(codes, scales, group=128, dtype=tile.i4)
    function, *_ = functions_of(kernels.int4_linear, blank(16, 4096), w)
    loop, *_ = innermost_loops(function.body, nv.Wgmma)
    assert all(isinstance(product.a, tuple) for product in of_kind(loop, nv.Wgmma))
    assert not of_kind(loop, lanes.Store | lanes.Barrier)
    casts = [op for op in of_kind(loop, lanes.Compute) if op.primitive is CAST]
    assert not any(op.result.dtype is f32 and op.operands[0].dtype.is_integer for op in casts)


@tile.kernel
def fields(words: In[tile.i32, N], out: Out[f32, 8, N]):
    for n in tile.grid(tile.blocks(N)):
        w = words[n]
        out[0, n] = (w >> 28).astype(f32)
        out[1, n] = (w << 8 >> 25).astype(f32)
        out[2, n] = (w >> 17 & 255).astype(f32)
        out[3, n] = (w >> 29 & 15).astype(f32)
        out[4, n] = (w >> 4).astype(tile.i8).astype(f32)
        out[5, n] = w.astype(tile.i8).astype(tile.u16).astype(f32)
        out[6, n] = ((w & 255) << 2).astype(tile.i8).astype(f32)
        out[7, n] = (w.astype(tile.u8).astype(tile.i32) << 25 >> 29).astype(f32)


@on_hopper
def test_a_few_bits_of_an_integer_convert_as_any_integer_does(simulate):
    words = np.random.default_rng(0).integers(-(2**31), 2**31, 2000, np.int32)
    assert "lop3" in fields.compile("sm_90", words).asm
    ours = fields.on("sm_90", simulate=simulate)(words)
    assert ours.tobytes() == fields.on("numpy")(words).tobytes()


def test_a_slot_that_loads_have_read_is_fenced_before_tma_may_fill_it_again():
    w = tile.quantize(normal(128, 512, dtype=np.float32), tile.i4, group=128)
    function, *_ = functions_of(kernels.int4_linear, blank(16, 512), w)
    for loop in innermost_loops(function.body, nv.Wgmma):
        kinds = [
            type(op) for op in of_kind(loop, lanes.Load | nv.FenceAsyncProxy | nv.MbarrierArrive)
        ]
        assert kinds[kinds.index(nv.MbarrierArrive) - 1] is nv.FenceAsyncProxy
