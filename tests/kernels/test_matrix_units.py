"""Every product in the library goes to the matrix unit of whichever GPU it is compiled for."""

import itertools

import numpy as np
import pytest
from every_gpu import GPUS

import tiledsl as tile
from tiledsl import f8e4m3, f16, f32, i4, i32, kernels
from tiledsl.capability import SPARSE_2_4, load_target


def zeros(*shape, dtype=f16):
    return np.zeros(shape, dtype.numpy)


X, CODES, HEADS = zeros(256, 256), zeros(256, 256, dtype=f8e4m3), zeros(1, 2, 256, 64)
OFFSETS, EXPERTS = zeros(5, dtype=i32), zeros(4, 256, 256)
ARGUMENTS = {
    "attention": (HEADS,) * 3,
    "attention_backward": {
        **dict.fromkeys(("q", "k", "v", "o", "do"), HEADS),
        "lse": zeros(1, 2, 256, dtype=f32),
    },
    "batched_matmul": (EXPERTS,) * 2,
    "conv2d": (zeros(2, 32, 32, 64), zeros(3, 3, 64, 64)),
    "fp8_linear": (CODES, CODES),
    "gated_linear": (X, X, X),
    "grouped_linear": {"x": X, "w": EXPERTS, "offsets": OFFSETS},
    "int4_linear": (X, tile.quantize(X, i4)),
    "linear": (X, X),
    "linear_attention": (HEADS,) * 3,
    "matmul": (X, X),
    "mixture_of_experts": (X, zeros(256, 4, dtype=f32), *[EXPERTS] * 3),
    "packed_attention": (*[zeros(256, 2, 64)] * 3, OFFSETS),
    "paged_attention": (
        zeros(4, 2, 8, 64),
        *[zeros(9, 16, 2, 64)] * 2,
        zeros(4, 8, dtype=i32),
        zeros(4, dtype=i32),
    ),
    "scaled_fp8_linear": (CODES, zeros(256, 2, dtype=f32), CODES, zeros(2, 2, dtype=f32)),
    "sparse_linear": (X, tile.sparse24(X)),
}
INSTRUCTIONS = {"nvidia": ("mma.", "wgmma."), "amd": ("v_mfma", "v_wmma", "v_smfmac", "v_swmmac")}
ALWAYS = {
    ("grouped_linear", "gfx1100"),
    ("sparse_linear", "sm_86"),
    ("fp8_linear", "gfx950"),
    ("mixture_of_experts", "sm_75"),
}


def cases():
    for name, chip in itertools.product(ARGUMENTS, GPUS):
        marks = [] if (name, chip) in ALWAYS else [pytest.mark.sweep]
        yield pytest.param(name, chip, marks=marks)


@pytest.mark.parametrize(("name", "chip"), list(cases()))
def test_each_product_uses_the_chip_s_own_unit(name, chip):
    given, target = ARGUMENTS[name], load_target(chip)
    args, kwargs = ((), given) if isinstance(given, dict) else (given, {})
    report = getattr(kernels, name).explain(chip, *args, **kwargs)
    remarks = [each for grid in report.grids for line in grid.lines for each in line.remarks]
    products = [each.text.removeprefix("dot: ") for each in remarks if each.text.startswith("dot:")]
    assert any(text.startswith(INSTRUCTIONS[target.backend]) for text in products)
    assert not any("multiply-adds" in text for text in products)
    if name == "sparse_linear":
        assert any("as a dense one" in text for text in products) != target.has(SPARSE_2_4)
