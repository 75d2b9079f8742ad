import math

import numpy as np
import pytest
from programs.probes import (
    FLOAT8,
    FLOATS,
    INTEGERS,
    NUMBERS,
    agree,
    assert_refused,
    on_numpy,
    program,
    sample,
)  # fmt: skip

import tiledsl as tile

COMPARISONS = ["a < b", "a <= b", "a > b", "a >= b", "a == b", "a != b"]
SHARED = [
    *COMPARISONS,
    *("a + b", "a * b", "abs(a)", "tile.abs(a)", "tile.maximum(a, b)", "tile.minimum(a, b)"),
    *("tile.where(a < b, a, b)", "tile.isnan(a)", "tile.isinf(a)"),
]
EXACT = [
    *SHARED,
    "a - b",
    "-a",
    "+a",
    "tile.sign(a)",
    "tile.floor(a)",
    "tile.ceil(a)",
    "tile.round(a)",
]


def operands(dtype):
    a, b = sample(dtype, 3, 13), sample(dtype, 3, 13, seed=1)
    b[0, :4] = a[0, :4]
    if dtype.is_float:
        a[1, :6], b[1, 3:9] = (
            [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.5],
            [0.0, np.nan, 1, np.inf, 0, -0.0],
        )
    return {"a": a, "b": b}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_agree_with_numpy(backend, dtype):
    given = operands(dtype) | {"s": (np.arange(13) * 6).astype(dtype.numpy)}
    given["b"][2, :2] = 0, 1
    texts = [
        *EXACT,
        *(
            "a // b",
            "a % b",
            "a // 7",
            "a % 7",
            "100 // b",
            "a & b",
            "a | b",
            "a ^ b",
            "~a",
            "a << s",
        ),
        *("a >> s", "a >> 3", "a ** 3", "tile.pow(a, s)", "tile.clip(a, 5, 90)", "3 - a"),
    ]
    agree(backend, on_numpy(texts, **given), **given)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_agree_with_numpy(backend, dtype):
    given = operands(dtype)
    expected = on_numpy([*EXACT, "a / b", "a // b", "a % b", "tile.sqrt(a)"], **given)
    wide = {name: array.astype(np.float64) for name, array in given.items()}
    for text, value in on_numpy(
        ["tile.clip(a, -1, 1.5)", "2 - a", "a ** 2", "1 / a"], **wide
    ).items():
        expected[text] = value.astype(dtype.numpy)
    agree(backend, expected, ulps=2, **given)


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions_agree_with_numpy_in_double_precision(backend, dtype):
    given = operands(dtype)
    a, b = (array.astype(np.float64) for array in given.values())
    names = ["exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh"]
    with np.errstate(all="ignore"):
        expected = on_numpy([f"tile.{name}(a)" for name in names], a=a) | {
            "tile.rsqrt(a)": 1 / np.sqrt(a),
            "tile.erf(a)": np.vectorize(math.erf)(a),
            "tile.sigmoid(a)": 1 / (1 + np.exp(-a)),
            "tile.pow(abs(a), b)": np.abs(a) ** b,
            "tile.fma(a, b, a)": a * b + a,
        }
        expected = {text: value.astype(dtype.numpy) for text, value in expected.items()}
    agree(backend, expected, ulps=16, **given)


def test_bool_operators_agree_with_numpy(backend):
    given = operands(tile.bool_)
    texts = [*SHARED, "a & b", "a | b", "a ^ b", "~a", "a + 1", "a & True"]
    agree(backend, on_numpy(texts, **given), **given)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_eight_bit_floats_are_compared_and_selected(backend, dtype):
    given = {
        name: np.abs(sample(tile.f32, 13, seed=i)).astype(dtype.numpy)
        for i, name in enumerate("ab")
    }
    agree(
        backend,
        on_numpy([*COMPARISONS, "tile.where(a < b, a, b)", "tile.isnan(a)"], **given),
        **given,
    )


@pytest.mark.parametrize("dtype", NUMBERS)
def test_dtypes_that_meet_follow_numpy_but_never_widen_to_f64(backend, dtype):
    given = {str(other).upper(): np.arange(1, 6).astype(other.numpy) for other in NUMBERS}
    expected = {}
    for other in NUMBERS:
        pair = {dtype, other}
        if pair == {tile.f16, tile.bf16} or (
            tile.u64 in pair and any(d.name[0] == "i" for d in pair)
        ):
            continue
        floats = sorted((d for d in pair if d.is_float), key=lambda d: d.bits)
        result = floats[-1].numpy if floats else np.result_type(dtype.numpy, other.numpy)
        expected[f"{dtype} + {other}".upper()] = (2 * np.arange(1, 6)).astype(result)
    agree(backend, expected, **given)


def test_python_numbers_take_the_dtype_of_the_tile(backend):
    i, h = np.int8([100, -7, 3]), np.float16([1, 2, 3])
    expected = {
        "i + 100": np.int8([-56, 93, 103]),
        "i * 0.5": np.float32([50, -3.5, 1.5]),
        "i / i": np.float32([1, 1, 1]),
        "tile.sqrt(i * 0 + 4)": np.float32([2, 2, 2]),
        "h * 0.5": np.float16([0.5, 1, 1.5]),
        "h * (D3 / 2)": np.float16([1.5, 3, 4.5]),
        "i + D3": np.int8([103, -4, 6]),
        "tile.where(i > 0, 1.0, 0)": np.float32([1, 0, 1]),
        "tile.where(i > 0, 1, 0)": np.int64([1, 0, 1]),
        "tile.cdiv(i, 3)": np.int8([34, -2, 1]),
    }
    agree(backend, expected, i=i, h=h)


def test_integers_are_compared_exactly(backend):
    given = {
        "s": np.int64([-1, 5, 2**63 - 1]),
        "u": np.uint64([2**64 - 1, 5, 3]),
        "b": np.uint8([0, 44, 255]),
    }
    texts = [
        "s < u",
        "u <= s",
        "s == u",
        "u != s",
        "u > -1",
        "b < 300",
        "b == 300",
        "b > -1",
        "s < 2**63",
    ]
    expected = on_numpy(texts, **given) | {
        "b < D3 * 100": np.ones(3, bool),
        "u > -D3": np.ones(3, bool),
    }
    agree(backend, expected, **given)


def test_only_missing_and_unit_axes_broadcast(backend):
    given = {"a": sample(tile.i32, 2, 3, 5), "b": sample(tile.i32, 5), "c": sample(tile.i32, 3, 1)}
    given["s"] = sample(tile.i32)
    agree(
        backend,
        on_numpy(["a + b", "c + b", "a * c - s", "tile.where(c > 0, b, s)"], **given),
        **given,
    )


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("t.astype(f16) + t.astype(bf16)", "dtype", "f16 and bf16 do not mix"),
        ("t.astype(f8e4m3) * 2", "dtype", "astype(f32)"),
        ("t.astype(f8e4m3) + t", "dtype", "do not mix"),
        ("t.astype(i4) + 1", "dtype", "astype(i8)"),
        ("t.astype(u64) + t.astype(i8)", "dtype", "do not mix"),
        ("t.astype(i8) + 300", "dtype", "300 is outside the range of i8"),
        ("t & 1", "dtype", "does not take f32"),
        ("(t > 0) - (t > 1)", "dtype", "use ^"),
        ("~(N > 1)", "dtype", "`not`"),
        ("x + 1", "dtype", "x[:, :]"),
        ("t + m", "dtype", ".index"),
        ("t + None", "dtype", "not None"),
        ("tile.zeros((3,)) + tile.zeros((4,))", "shape", "3 and 4 must be equal"),
        ("tile.exp(t, t)", "syntax", "takes 1"),
        ("tile.cdiv(t, 2)", "dtype", "takes integers"),
    ],
)
def test_operands_that_do_not_go_together_are_refused(text, code, words):
    assert_refused(program(f"t = x[m, :]\nu = {text}"), code, words)


def test_helpers_work_on_numpy_arrays_outside_a_kernel():
    from programs.accepted import gelu

    np.testing.assert_allclose(gelu(np.float32([0, 1])), [0, 0.841192], rtol=1e-5)
    assert tile.cdiv(7, 2) == 4
