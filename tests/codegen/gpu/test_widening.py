"""8-bit floats on a chip that has no unit for them, or one for the other dialect only."""

import ml_dtypes
import numpy as np
import pytest
from gpu_plans import wide
from ptxas import assemble

import tiledsl as tile
from tiledsl import In, Out, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f32, kernels

SWEEP = pytest.mark.sweep


@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx942", f8e4m3, "v_mfma_f32_32x32x8 on bf16"),
        ("sm_75", f8e5m2fnuz, "m16n8k8 on f16"),
        pytest.param("gfx950", f8e4m3fnuz, "on bf16", marks=SWEEP),
        pytest.param("gfx1201", f8e5m2fnuz, "on bf16", marks=SWEEP),
        pytest.param("sm_80", f8e5m2, "on bf16", marks=SWEEP),
        pytest.param("sm_90", f8e4m3fnuz, "on bf16", marks=SWEEP),
    ],
    ids=str,
)
def test_every_finite_code_passes_through_a_16_bit_unit_unchanged(chip, dtype, instruction):
    @tile.kernel
    def product(a: In[dtype, 16, 16], b: In[dtype, 16, 16], c: Out[f32, 16, 16]):
        for _ in tile.grid(1):
            c[:, :] = a[:, :] @ b[:, :]

    codes = np.arange(256, dtype=np.uint8).view(dtype.numpy).reshape(16, 16)
    codes[~np.isfinite(wide(codes))] = 0
    one = np.eye(16).astype(dtype.numpy)
    np.testing.assert_array_equal(product.on(chip, simulate=True)(codes, one), wide(codes))
    report = product.explain(chip, codes, one)
    assert instruction in str(report)
    assert any(f"{chip} has no matrix unit for {dtype}" in each for each in report.fallbacks)
    assert any("widens its factors" in note.message for note in product.check(chip).diagnostics)


def test_widening_both_factors_does_not_spill():
    codes = [np.empty((rows, 768), ml_dtypes.float8_e4m3fn) for rows in (8192, 1536)]
    assert assemble(kernels.fp8_linear.compile("sm_90", *codes).asm).spill_bytes == 0
