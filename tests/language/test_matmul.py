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
    translated,
)  # fmt: skip

import tiledsl as tile
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, *FLOAT8[:4]])
def test_dot_agrees_with_numpy(backend, dtype):
    a, b = sample(dtype, 5, 19), sample(dtype, 19, 7, seed=1)
    result = np.float32 if dtype.is_narrow_float else np.int32 if dtype.bits == 8 else dtype.numpy
    wide = np.float64 if dtype.is_float else result
    product = (a.astype(wide) @ b.astype(wide)).astype(result)
    agree(
        backend, {"a @ b": product, "tile.dot(a, b, a @ b)": product + product}, ulps=256, a=a, b=b
    )


@pytest.mark.parametrize("dtypes", [(tile.i8, tile.u8), (tile.u8, tile.i8)])
def test_signed_and_unsigned_bytes_multiply_exactly(backend, dtypes):
    a, b = sample(dtypes[0], 21, 40), sample(dtypes[1], 40, 17, seed=1)
    product = a.astype(np.int32) @ b.astype(np.int32)
    expected = {"a @ b": product, "a[0, :] @ b": product[0], "a @ b[:, 0]": product[:, 0]}
    agree(backend, expected, constant=(21, 17), a=a, b=b)


def test_vectors_and_batches_follow_matmul(backend):
    shapes = {"v": (6,), "m": (6, 6), "b": (2, 3, 6), "c": (4, 1, 6, 5)}
    given = {
        name: (sample(tile.i8, *shape) % 8).astype(np.float32) for name, shape in shapes.items()
    }
    expected = on_numpy(["v @ v", "v @ m", "m @ v", "b @ m", "b @ v", "v @ c", "b @ c"], **given)
    v, m = given["v"], given["m"]
    expected |= {
        "tile.dot(m, m, v)": m @ m + v,
        "tile.dot(m, v, 1.0)": m @ v + 1,
        "tile.dot(m.astype(f16), m)": m @ m,
        "tile.dot(m, m, v.astype(f64))": m @ m + v.astype(np.float64),
    }
    agree(backend, expected, constant=(2, 3, 4), **given)


def test_precision_and_requirements_reach_the_dot():
    kernel = program('t = tile.dot(x[m, :], x[m, :].T, precision="tf32")', options="requires=[MMA]")
    (dot,) = (op for op in walk(translated(kernel).body) if isinstance(op, ops.Dot))
    assert (dot.precision, dot.requires) == (ops.Precision.TF32, ("MMA",))


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("t @ t", "shape", "inner extents"),
        ("t @ 2", "shape", "scale with *"),
        ("tile.dot(t, t.T, t)", "shape", "does not fit the product"),
        ("t.astype(f16) @ t.T.astype(bf16)", "dtype", "do not mix"),
        ("(t > 0) @ (t.T > 0)", "dtype", "does not take bool_"),
        ("tile.dot(t, t.T, precision='high')", "syntax", "tf32"),
    ],
)
def test_bad_products_are_refused(text, code, words):
    assert_refused(program(f"t = tile.zeros((3, 4))\nu = {text}"), code, words)
