import numpy as np
import pytest
from programs.probes import (
    FLOAT8,
    FLOATS,
    INTEGERS,
    agree,
    assert_refused,
    on_numpy,
    program,
    sample,
)  # fmt: skip

import tiledsl as tile

PLACES = ["axis=0", "axis=-1, keepdims=True"]
CHOOSING = [
    f"tile.{name}(a, {place})" for name in ("max", "min", "argmax", "argmin") for place in PLACES
]
TESTING = ["tile.any(a, axis=0)", "tile.all(a, 1)"]
ADDING = [
    *(f"tile.sum(a, {place})" for place in PLACES),
    "tile.cumsum(a, axis=0)",
    "tile.cumsum(a, -1)",
]


@pytest.mark.parametrize("dtype", [tile.bool_, *INTEGERS])
def test_integer_reductions_agree_with_numpy(backend, dtype):
    a = sample(dtype, 5, 13)
    a[1], a[:, 2] = a[0], 0
    texts = [*CHOOSING, *TESTING, *ADDING, "tile.prod(a, axis=0)"]
    agree(backend, on_numpy(texts, a=a), a=a)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_reductions_agree_with_numpy(backend, dtype):
    a = sample(dtype, 5, 13)
    a[1], a[:, 2] = a[0], 0
    wide = a.astype(np.float64)
    expected = on_numpy([*CHOOSING, *TESTING, "tile.prod(a, axis=0)"], a=wide)
    expected = {
        t: v.astype(dtype.numpy) if v.dtype == np.float64 else v for t, v in expected.items()
    }
    total = np.float64 if dtype is tile.f64 else np.float32
    expected |= {text: value.astype(total) for text, value in on_numpy(ADDING, a=wide).items()}
    agree(backend, expected, ulps=32, a=a)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_eight_bit_floats_are_summed_in_f32(backend, dtype):
    agree(backend, {"tile.sum(a)": np.float32(64 * 40)}, a=np.full(40, 64, dtype.numpy))


def test_several_axes_and_a_chosen_dtype(backend):
    a = sample(tile.i32, 3, 4, 5)
    texts = [
        "tile.sum(a, axis=(0, 2))",
        "tile.max(a, (1, 2), keepdims=True)",
        "tile.argmin(a, keepdims=True)",
        "tile.min(a)",
        "tile.cumsum(a)",
    ]
    expected = on_numpy(texts, a=a) | {"tile.sum(a, 1, i32)": a.sum(1, np.int32)}
    agree(backend, expected, a=a)


def test_an_empty_reduction_gives_its_identity(backend):
    expected = {
        "tile.sum(f, axis=1)": np.float32([0, 0]),
        "tile.prod(f, axis=1)": np.float32([1, 1]),
        "tile.max(f, axis=1)": np.float32([-np.inf, -np.inf]),
        "tile.min(f.astype(i8), axis=1)": np.int8([127, 127]),
        "tile.argmax(f, axis=1)": np.int64([0, 0]),
        "tile.any(f, axis=1)": np.bool_([False, False]),
        "tile.all(f, axis=1)": np.bool_([True, True]),
        "tile.reduce(lambda a, b: a * b, f, 1, 1)": np.float32([1, 1]),
    }
    agree(backend, expected, f=np.zeros((2, 0), np.float32))


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("tile.sum(t, axis=2)", "shape", "no axis 2"),
        ("tile.sum(t, axis=(0, -2))", "shape", "repeated"),
        ("tile.sum(t, axis=N)", "syntax", "compile time"),
        ("tile.max(t.astype(f8e5m2))", "dtype", "astype(f32)"),
        ("tile.sum(t, axes=1)", "syntax", "axes"),
        ("t.sum(axis=1)", "syntax", "tile.sum(t, ...)"),
    ],
)
def test_bad_reductions_are_refused(text, code, words):
    assert_refused(program(f"t = x[m, :]\nu = {text}"), code, words)
