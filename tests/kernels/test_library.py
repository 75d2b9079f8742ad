"""Each kernel against its NumPy reference, on drawn sizes, strides, dtypes and values."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from every_gpu import GPUS, compile_what_is_simulated
from hypothesis import strategies as st
from tiledsl.kernels import reference

from tiledsl import kernels, testing

HELPERS = {"gelu", "relu", "silu"}
INDICES = {"ids", "labels", "offsets", "pages", "lengths"}
NAMES = [name for name in kernels.__all__ if name not in HELPERS]


def normal(rng, shape):
    return rng.standard_normal(shape)


def positive(rng, shape):
    return rng.uniform(0.5, 1.5, shape)


def up_to(high, low=1):
    return st.integers(low, high)


def one_of(*values):
    return st.sampled_from(values)


RAGGED = {
    "B": 2, "C": 20, "D": 24, "E": 20, "G": 2, "H": 4, "K": 70, "L": 150, "M": 67, "N": 300, "P": 7,
    "S": 70, "V": 9, "W": 9, "X": 5,
}  # fmt: skip
"""Sizes that no block divides."""

SMALLER = {
    "attention": {"B": 1},
    "attention_backward": {"B": 1, "G": 1, "H": 2},
    "batched_matmul": {"N": 40},
    "conv2d": {"H": 2, "K": 20},
    "int4_linear": {"K": 141, "M": 5, "N": 40},
    "linear_attention": {"H": 1},
    "mixture_of_experts": {"E": 3, "H": 20},
    "quantize_fp8": {"K": 141},
    "scaled_fp8_linear": {"K": 141, "M": 5, "N": 140},
    "sparse_linear": {"K": 68, "N": 40},
    "selective_scan": {"B": 1},
}

HEADS = {"B": up_to(2), "G": up_to(2), "H": one_of(2, 4), "D": one_of(8, 64)}
LENGTHS = {"S": one_of(1, 17, 150, 0), "L": one_of(150, 1, 40, 0)}
SIZES = {
    "attention": HEADS | LENGTHS,
    "attention_backward": HEADS | LENGTHS,
    "batched_matmul": {"B": up_to(3, 0)},
    "conv2d": {"B": up_to(2), "H": up_to(4)},
    "cross_entropy": {"N": up_to(300, 3)},
    "linear_attention": {"B": up_to(2), "H": up_to(2), "D": HEADS["D"]},
    "mixture_of_experts": {"E": up_to(5, 2), "D": one_of(8, 65), "H": one_of(24, 1)},
    "packed_attention": HEADS | {"B": up_to(4), "S": LENGTHS["S"]},
    "paged_attention": {key: HEADS[key] for key in "BGD"},
    "rope": {"B": up_to(2)},
    "sample": {"X": up_to(4)},
    "selective_scan": {"B": up_to(2)},
    "top_k": {"X": up_to(9, 0)},
}
"""Keeps the work small, where drawn sizes would not."""

GIVEN = {
    "adamw": {"variance": positive, "beta1": one_of(0.9, 0.0), "beta2": one_of(0.999, 0.5)},
    "attention": {"window": one_of(70, 3, None), "soft_cap": one_of(2.0, None)},
    "attention_backward": {
        # No score may lie far above `lse`, as none does when that comes from `attention`.
        "q": normal,
        "k": normal,
        "scale": one_of(None, 0.01),
        "lse": lambda rng, shape: 4 + normal(rng, shape),
    },
    "conv2d": {
        "R": one_of(2, 1),
        "S": one_of(3, 1),
        "stride": one_of(2, 1),
        "padding": one_of(1, 0),
    },
    "cross_entropy": {"labels": lambda rng, shape: rng.integers(-1, 3, shape)},
    "layer_norm": {"eps": 1e-5, "x": lambda rng, shape: 30 + normal(rng, shape)},
    "mixture_of_experts": {"logits": normal, "K": one_of(2, 1)},
    "paged_attention": {
        "R": one_of(4, 1),
        "W": 20,
        "Z": one_of(16, 5),
        "splits": one_of(3, 1),
        "lengths": lambda rng, shape: rng.integers(1, 101, shape),
    },
    "rms_norm": {"eps": 1e-6},
    "sample": {"logits": normal, "top_k": one_of(9, 1, 0), "top_p": one_of(0.3, 1.0)},
    "selective_scan": {
        "N": one_of(16, 3),
        "delta": positive,
        "a": lambda rng, shape: -positive(rng, shape),
    },
    "top_k": {"K": one_of(5, 1)},
}


def check(name, backend, sizes, examples):
    given = sizes | GIVEN.get(name, {})
    kernel = backend(getattr(kernels, name))
    testing.check(kernel, getattr(reference, name), given=given, examples=examples)


@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_agrees_with_its_reference_on_ragged_sizes(name, backend):
    signature = getattr(kernels, name).definition.signature
    sizes = {dim.name: (RAGGED | SMALLER.get(name, {})).get(dim.name) for dim in signature.dims}
    floats = {array.name: normal for array in signature.arrays if array.name not in INDICES}
    causal = {"causal": True} if "causal" in signature.python.parameters else {}
    check(name, backend, sizes | floats | causal, examples=1)


@pytest.mark.sweep
@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_agrees_with_its_reference_on_drawn_sizes(name, backend):
    check(name, backend, SIZES.get(name, {}), examples=30)


@pytest.mark.sweep
@pytest.mark.parametrize("chip", GPUS)
@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_compiles_for_every_gpu_and_is_right_in_the_simulator(name, chip, monkeypatch):
    compile_what_is_simulated(monkeypatch)
    test_a_kernel_agrees_with_its_reference_on_ragged_sizes(name, lambda k: k.on(chip, True))


def test_softmax_takes_long_rows_that_start_with_masked_entries(backend):
    x = normal(np.random.default_rng(0), (2, 40_000)).astype("f")
    x[0, :39_000], x[1] = -np.inf, np.finfo("f").min
    y = backend(kernels.softmax)(x)
    np.testing.assert_allclose(y, reference.softmax(x.astype("d")), rtol=1e-4)


def test_a_weight_s_gradient_adds_up_several_chunks_of_rows(backend):
    check("rms_norm_backward", backend, {"X": 1100, "N": 7}, examples=1)


@pytest.mark.parametrize("sequences", [600, 1024])
def test_many_paged_sequences_are_right_in_fewer_parts(sequences):
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, s).astype("f") for s in ((sequences, 1, 2, 8), *[(9, 4, 1, 8)] * 2))
    table = rng.integers(0, 9, (sequences, 5), "i"), rng.integers(1, 21, sequences, "i")
    expected = reference.paged_attention(q, k, v, *table)
    np.testing.assert_allclose(kernels.paged_attention(q, k, v, *table), expected, atol=1e-5)


@pytest.mark.parametrize("name", sorted(HELPERS))
def test_an_activation_serves_as_an_epilogue(name, backend):
    rng = np.random.default_rng(0)
    x, w, bias, residual = (normal(rng, s).astype("f") for s in ((9, 20), (40, 20), 40, (9, 40)))
    linear = functools.partial(backend(kernels.linear), bias=bias, residual=residual)
    expected = reference.linear(x, w, bias, residual, activation=getattr(reference, name))
    np.testing.assert_allclose(linear(x, w, activation=getattr(kernels, name)), expected, atol=1e-5)


def test_the_manual_names_every_kernel_and_its_example_runs():
    manual = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    assert sorted(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)) == NAMES
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
