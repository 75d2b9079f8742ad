import numpy as np
import pytest
from programs.probes import FLOAT8, NUMBERS, agree, assert_refused, on_numpy, program, sample

import tiledsl as tile


@pytest.mark.parametrize("dtype", [tile.bool_, *NUMBERS, *FLOAT8])
def test_elements_of_every_dtype_are_moved(backend, dtype):
    a = sample(dtype, 3, 6)
    texts = [
        "a.T",
        "tile.flip(a, 1)",
        "a.reshape(-1)",
        "a[1:, ::2]",
        "tile.concatenate((a, a), axis=0)",
    ]
    agree(backend, on_numpy(texts, a=a), a=a)


def test_shape_operations_agree_with_numpy(backend):
    given = {
        "a": sample(tile.i32, 3, 4, 10),
        "b": sample(tile.i32, 4, 10),
        "c": sample(tile.i32, 4, 3),
    }
    texts = [
        *("a.T", "tile.flip(a)", "tile.flip(a, (0, -1))", "tile.reshape(a, (12, 10))"),
        *("a.reshape(3, 4, 5, 2)", "a.reshape((-1, 1, 5))", "c.reshape(3, 4)"),
        *("tile.broadcast_to(b, a.shape)", "tile.broadcast_to(c[:, :1], (4, 7))"),
        *(
            "tile.concatenate([b, c, b], axis=1)",
            "tile.stack((b, -b), axis=-1)",
            "tile.stack([c] * 3)",
        ),
        "tile.stack((b[:, ::2], b[:, 1::2]), -1).reshape(b.shape)",
    ]
    expected = on_numpy(texts, **given) | {
        "tile.permute(a, (1, 2, 0))": given["a"].transpose(1, 2, 0)
    }
    agree(backend, expected, **given)


def test_new_tiles_agree_with_numpy(backend):
    a = sample(tile.i32, 3, 5)
    expected = on_numpy(["tile.zeros_like(a)", "tile.arange(7)", "tile.arange(9, 0, -4)"], a=a) | {
        "tile.zeros((D3, 2), f16)": np.zeros((3, 2), np.float16),
        "tile.ones(D5, bool_)": np.ones(5, bool),
        "tile.full((), 2.5)": np.float32(2.5),
        "tile.full((2, D5), a[0], i64)": np.full((2, 5), a[0], np.int64),
        "tile.full((D3,), D5, u8)": np.full(3, 5, np.uint8),
        "tile.arange(2, D5 * 2, 3, dtype=f32)": np.float32([2, 5, 8]),
    }
    agree(backend, expected, a=a)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("t.reshape(5, 2)", "shape", "sizes must be equal"),
        ("t.reshape(-1, 5)", "shape", "sizes must be equal"),
        ("t.reshape(-1, -1)", "shape", "only one"),
        ("tile.permute(t, (0,))", "shape", "permutation"),
        ("tile.broadcast_to(t, (3, 5))", "shape", "does not fit"),
        ("tile.concatenate((t, t.T))", "shape", "equal extents"),
        ("tile.stack((t, t[0]))", "shape", "one rank"),
        ("tile.concatenate(t, t)", "syntax", "a tuple of tiles"),
        ("tile.zeros((-1,))", "shape", "negative"),
        ("tile.zeros((2.0,))", "dtype", "an integer is needed"),
        ("tile.zeros((int(x[0, 0]),))", "shape", "tile.blocks(start, stop)"),
    ],
)
def test_bad_shapes_are_refused(text, code, words):
    assert_refused(program(f"t = tile.zeros((3, 4))\nu = {text}"), code, words)
