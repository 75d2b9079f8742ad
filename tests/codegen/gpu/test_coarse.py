"""Cheaper math stays where narrow floats hide it."""

import numpy as np
import pytest
from gpu_plans import BF16, assert_close, normal, on_hopper, wide
from programs.accepted import attention, softmax
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import In, Out, bf16, f32

(N,) = tile.dims("N")


@on_hopper
@pytest.mark.parametrize("scale", [0.3, -0.3, 0.0, 1e-30])
def test_a_scale_of_any_sign_gives_the_right_attention(simulate, scale):
    q, k, v = (
        normal(1, 1, 100, 32),
        normal(1, 1, 101, 32)[:, :, 1:],
        normal(1, 1, 102, 32)[:, :, 2:],
    )
    expected = reference.attention(wide(q), wide(k), wide(v), scale=scale, causal=True)[0]
    assert_close(attention.on("sm_90", simulate=simulate)(q, k, v, scale=scale), expected, 1e-2)


@on_hopper
@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_softmax_takes_the_largest_finite_numbers(simulate, dtype):
    x = np.array(
        [[-3e38, -3e38, -3e38, -3e38], [3e38, -3e38, 3e38, 0], [-np.inf, 1e10, 1e10, 0]], dtype
    )
    expected = [[0.25] * 4, [0.5, 0, 0.5, 0], [0, 0.5, 0.5, 0]]
    assert wide(softmax.on("sm_90", simulate=simulate)(x)).tolist() == expected


@tile.kernel
def whole_quotients(x: In[bf16, N], y: Out[bf16, N], divisor: float):
    for n in tile.grid(tile.blocks(N)):
        y[n] = tile.floor(x[n].astype(f32) / divisor)


@on_hopper
def test_a_quotient_that_is_rounded_to_a_whole_number_stays_exact(simulate):
    # 41 times the `f32` nearest to 1 / 41 is less than 1.
    x = np.array([41, 82, 164, 40], BF16)
    assert wide(whole_quotients.on("sm_90", simulate=simulate)(x, divisor=41.0)).tolist() == [
        1,
        2,
        4,
        0,
    ]


@tile.kernel
def guarded_totals(q: In[bf16, 64, 64], k: In[bf16, N, 64], y: Out[f32, 64], *, guard):
    for _ in tile.grid(1):
        peak, total = tile.full((64,), -tile.inf, f32), tile.zeros((64,), f32)
        for n in tile.blocks(N):
            scores = q[:, :] @ k[n, :].T
            new = tile.maximum(peak, tile.max(scores, axis=1))
            shift = tile.where((new == -tile.inf) | tile.isnan(new), 0, new)
            total = total * tile.exp(peak - shift) + tile.sum(tile.exp(scores - shift[:, None]), 1)
            peak = new
        y[:] = tile.where(total - 1 > 0 if guard == "cancels" else total == guard, 1, total)


@pytest.mark.parametrize(("guard", "is_cheap"), [(0, True), (1, False), ("cancels", False)])
def test_only_comparisons_that_a_last_bit_can_tip_keep_exponentials_exact(guard, is_cheap):
    code = guarded_totals.compile("sm_90", normal(64, 64), normal(256, 64), guard=guard)
    assert ("ex2.approx.ftz" in code.asm) == is_cheap
