"""Cheaper math stays where narrow floats hide it."""

import numpy as np
import pytest
from gpu_plans import BF16, assert_close, normal, on_hopper, wide
from programs.accepted import attention, softmax
from tiledsl.kernels import reference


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
