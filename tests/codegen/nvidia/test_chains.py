"""Products that feed one another, in the forms that attention's variants take."""

import numpy as np
import pytest
from gpu_plans import assert_close, blank, normal, on_hopper, planned, schedule_of, wide
from ptxas import assemble
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32, kernels
from tiledsl.codegen.nvidia.backend import NvidiaBackend

D, M, N = tile.dims("D M N")


def assert_lean(kernel, *args):
    made = assemble(kernel.compile("sm_90", *args).asm)
    assert not made.spill_bytes and not made.warnings


def test_an_epilogue_does_not_cost_the_loop_its_second_stage():
    x = blank(4, 8, 4096, 256)
    plan = planned(kernels.attention.schedule(m=128, n=80), x, x, x)
    (grid,) = NvidiaBackend().lower_grids(*plan)
    assert grid.schedule.stages == 2


@on_hopper
@pytest.mark.parametrize(("head", "pins"), [(256, {"m": 128, "n": 80}), (512, {})])
def test_wide_heads_fit_the_registers(simulate, head, pins):
    q, k, v = (normal(1, 1, n, head)[:, :, :170] for n in (170, 171, 172))
    kernel = kernels.attention.schedule(splits=1, **pins)
    expected = reference.attention(wide(q), wide(k), wide(v))[0]
    assert_close(kernel.on("sm_90", simulate=simulate)(q, k, v), expected, 1e-2)
    assert_lean(kernel, q, k, v)


@tile.kernel
def prescaled(q: In[bf16, M, D], k: In[bf16, N, D], y: Out[f32, M, D]):
    for m in tile.grid(tile.blocks(M)):
        queries, acc = (q[m, :] * 0.125).astype(bf16), tile.zeros((m, D), f32)
        for n in tile.blocks(N):
            acc = tile.dot(tile.maximum(queries @ k[n, :].T, 0).astype(bf16), k[n, :], acc)
        y[m, :] = acc


@on_hopper
def test_products_overlap_when_the_first_has_a_computed_factor(simulate):
    assert schedule_of(prescaled, blank(65536, 128), blank(4096, 128)).grids[0].rotates
    q, k = normal(130, 64), normal(300, 64)
    expected = np.maximum(wide(q) @ wide(k).T / 8, 0) @ wide(k)
    assert_close(prescaled.schedule(splits=1).on("sm_90", simulate=simulate)(q, k), expected)


@tile.kernel
def both_ways(q: In[bf16, M, D], k: In[bf16, N, D], dq: InOut[f32, M, D], dk: Out[f32, N, D]):
    for n in tile.grid(tile.blocks(N)):
        keys, acc = k[n, :], tile.zeros((n, D), f32)
        for m in tile.blocks(M):
            # The padding of a ragged block is infinite here, and must reach neither sum.
            slopes = (1 / (abs(keys @ q[m, :].T) + (n.index < N)[:, None])).astype(bf16)
            acc = tile.dot(slopes, q[m, :], acc)
            tile.atomic_add(dq, (m,), slopes.T @ keys)
        dk[n, :] = acc


@on_hopper
@pytest.mark.parametrize("pins", [{}, {"n": 128, "m": 64, "warps": 8}])
def test_a_computed_factor_can_also_be_used_transposed(simulate, pins):
    q, k, dq = normal(100, 128), normal(200, 128), np.zeros((100, 128), np.float32)
    kernel, slopes = both_ways.schedule(**pins), 1 / (abs(wide(k) @ wide(q).T) + 1)
    assert_close(kernel.on("sm_90", simulate=simulate)(q, k, dq), slopes @ wide(q))
    assert_close(dq, slopes.T @ wide(k))
    assert_lean(kernel, q, k, dq)
