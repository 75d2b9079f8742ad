"""The fast path belongs to no one kernel: it survives rewrites, and stays right at every edge."""

from itertools import pairwise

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
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from programs.accepted import attention, grouped_linear, matmul
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32, i32, kernels
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.staged import Await, Issue, verify_waits
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.errors import CompilerError, KernelError
from tiledsl.ir import ops, primitives
from tiledsl.ir.types import Value

M, N, K, R = tile.dims("M N K R")


@tile.kernel
def with_operator(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for n, m in tile.grid(tile.blocks(N), tile.blocks(M)):
        acc = tile.zeros((m, n), f32)
        for k in reversed(tile.blocks(K)):
            acc += a[m, k] @ b[k, n]
        c[m, n] = acc


@tile.func
def step(a, b, m, n, k, acc):
    return tile.dot(a[m, k], b[k, n], acc)


@tile.kernel
def with_helper(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = step(a, b, m, n, k, acc)
        c[m, n] = acc


@tile.kernel
def with_scaled_operands(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k] * 2, b[k, n] * 0.5, acc)
        c[m, n] = acc


REWRITES = pytest.mark.parametrize(
    "kernel", [matmul, with_operator, with_helper, with_scaled_operands]
)


@REWRITES
def test_a_rewritten_matmul_keeps_tma_wgmma_and_its_producer(kernel):
    (function,) = functions_of(kernel, blank(4096, 4096), blank(4096, 4096))
    assert function.launch.persistent
    for kind in (nv.TmaLoad, nv.Wgmma, nv.TmaStore, nv.SetMaxRegisters):
        assert of_kind(function.body, kind)
    assert not [
        op
        for op in of_kind(function.body, lanes.Load | lanes.Store)
        if op.address.space is lanes.Space.GLOBAL
    ]


@on_hopper
@REWRITES
def test_a_rewritten_matmul_is_right(kernel, simulate):
    a, b = normal(150, 200), normal(200, 136)
    assert_close(kernel.on("sm_90", simulate=simulate)(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize(("warps", "pending"), [(4, 1), (8, 0)])
def test_a_plain_sum_of_products_stays_in_flight_unless_groups_take_turns(warps, pending):
    kernel = with_operator.schedule(warps=warps)
    (function,) = functions_of(kernel, blank(4096, 4096), blank(4096, 4096))
    (loop,) = innermost_loops(function.body, nv.Wgmma)
    assert [wait.pending for wait in of_kind(loop, nv.WgmmaWait)] == [pending]


def test_the_steady_state_of_causal_attention_overlaps_and_has_no_masks():
    pinned = attention.schedule(m=128, n=128)
    (function,) = functions_of(pinned, *[blank(4, 16, 4096, 128)] * 3, scale=0.1, causal=True)
    (loop,) = innermost_loops(function.body, nv.Wgmma)
    assert [wait.pending for wait in of_kind(loop, nv.WgmmaWait)] == [1, 0]
    floats = [op.primitive for op in of_kind(loop, lanes.Compute) if op.result.dtype is f32]
    assert primitives.SELECT not in floats
    # One multiply-add readies each score for `ex2`, and only the row maxima cross lanes.
    assert floats.count(primitives.FMA) == 64
    assert len(of_kind(loop, lanes.Shuffle)) == 4


def test_the_verifier_rejects_a_read_before_its_wait():
    tile_, flying, done = (Value(f32) for _ in range(3))
    issue = Issue(flying, tile_, tile_, tile_, None, (False, False))
    verify_waits(
        ops.Region((issue, Await((done,), (flying,)), ops.Map(Value(f32), primitives.NEG, (done,))))
    )
    with pytest.raises(CompilerError, match="before its wait"):
        verify_waits(ops.Region((issue, ops.Map(Value(f32), primitives.NEG, (flying,)))))


@tile.kernel(where=["0 <= depth <= K"])
def partial_product(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[f32, M, N], depth: int):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(depth):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@on_hopper
@pytest.mark.parametrize("depth", [3, 64, 171])
def test_what_tma_reads_past_a_span_is_zeroed(simulate, depth):
    a, b = normal(70, 256), normal(256, 72)
    a[:, depth:], b[depth:] = np.nan, np.nan
    found = partial_product.on("sm_90", simulate=simulate)(a, b, depth=depth)
    assert_close(found, wide(a[:, :depth]) @ wide(b[:depth]), 1e-5)


@on_hopper
def test_a_bulk_store_never_crosses_into_the_next_group(simulate):
    x, w, offsets = normal(300, 64), normal(4, 72, 64), np.array([0, 10, 10, 170, 290], np.int32)
    y = np.full((300, 72), 7, x.dtype)
    grouped_linear.on("sm_90", simulate=simulate).schedule(m=64)(x, w, offsets, y)
    groups = [wide(x[a:b]) @ wide(w[g]).T for g, (a, b) in enumerate(pairwise(offsets))]
    assert_close(y, np.concatenate([*groups, np.full((10, 72), 7)]))


@tile.kernel
def gathered_product(rows: In[i32, M], a: In[bf16, R, K], b: In[bf16, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[rows[m], k], b[k, n], acc)
        c[m, n] = acc


@on_hopper
def test_gathered_rows_go_through_a_ring_and_read_zero_out_of_range(simulate):
    rows, a, b = np.arange(-3, 97, dtype=np.int32) * 7 % 60 - 2, normal(50, 200), normal(200, 64)
    assert of_kind(functions_of(gathered_product, rows, a, b)[0].body, nv.CopyAsync)
    picked = np.where(((rows >= 0) & (rows < 50))[:, None], wide(a)[rows % 50], 0)
    assert_close(
        gathered_product.on("sm_90", simulate=simulate)(rows, a, b), picked @ wide(b), 1e-5
    )


@tile.kernel
def power_in_place(x: InOut[bf16, 64, 64], w: In[bf16, 64, 64], times: int):
    for _ in tile.grid(1):
        for _ in range(times):
            x[:, :] = x[:, :] @ w[:, :]


@on_hopper
def test_a_load_of_what_the_program_wrote_is_not_fetched_ahead(simulate):
    x, shift = normal(64, 64), np.roll(np.eye(64), 1, 1).astype(normal(1).dtype)
    expected = np.roll(x, 3, 1)
    power_in_place.on("sm_90", simulate=simulate)(x, shift, 3)
    assert np.array_equal(x, expected)


def check_random_schedules(target, simulate, examples):
    @settings(
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=examples,
        phases=[Phase.generate],
    )
    @given(
        st.fixed_dictionaries({
            "m": st.sampled_from([24, 64, 128, 192]),
            "n": st.sampled_from([16, 40, 64, 80, 176]),
            "stages": st.integers(1, 4),
            "warps": st.sampled_from([4, 8, 12]),
        }),
        st.sampled_from([{}, {"causal": True}, {"causal": True, "window": 70}]),
        st.sampled_from([(130, 24), (257, 64), (90, 80)]),
    )  # fmt: skip
    def check(pins, options, size):
        q, k, v = (
            normal(1, 2, *size),
            normal(1, 1, *size),
            normal(1, 1, size[0] + 1, size[1])[:, :, 1:],
        )
        try:
            found = kernels.attention.on(target, simulate=simulate).schedule(**pins)(
                q, k, v, **options
            )
        except KernelError as error:
            assert [each.code for each in error.diagnostics] == ["resource"]
        else:
            assert_close(found, reference.attention(wide(q), wide(k), wide(v), **options)[0], 1e-2)
            ran.append(pins)

    ran = []
    check()
    assert len(ran) >= examples // 2


@on_hopper
@pytest.mark.parametrize("target", ["sm_90", "sm_80"])
def test_random_schedules_agree_with_the_reference(target, simulate):
    check_random_schedules(target, simulate, 4 if simulate else 12)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_90", "sm_80"])
def test_many_random_schedules_agree_with_the_reference(target):
    check_random_schedules(target, True, 80)


def test_the_last_wait_is_held_behind_arithmetic_that_has_no_reduction():
    arrays = [blank(4, 16, 4096, 64) for _ in range(5)]
    backward = functions_of(kernels.attention_backward, *arrays, blank(4, 16, 4096, dtype="f4"))
    for function, held in zip(
        (*backward, *functions_of(kernels.attention, *arrays[:3])), (True, True, False), strict=True
    ):
        (loop,) = innermost_loops(function.body, nv.Wgmma)
        *others, last = (wait.stays for wait in of_kind(loop, nv.WgmmaWait))
        assert (any(others), last) == (False, held)


def test_the_producer_waits_as_a_warp_and_elects_a_lane_to_copy():
    (function,) = functions_of(with_operator, blank(4096, 4096), blank(4096, 4096))
    (loop,) = innermost_loops(function.body, nv.TmaLoad)
    (elect,) = of_kind(loop, nv.Elect)
    (copying,) = (op for op in of_kind(loop, lanes.If) if op.condition is elect.result)
    assert of_kind(copying.then, nv.TmaLoad) == of_kind(loop, nv.TmaLoad)
    assert of_kind(loop, nv.MbarrierWait) and not of_kind(copying.then, nv.MbarrierWait)
