import numpy as np
import pytest
from programs.probes import agree, assert_refused, define, on_numpy, program, sample, translated

import tiledsl as tile
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk


def test_slices_and_scalars_agree_with_numpy(backend):
    a = sample(tile.i32, 5, 13)
    texts = [
        *(
            "a[:, None]",
            "a[None, ..., None]",
            "a[2]",
            "a[-1]",
            "a[-2, -3]",
            "a[..., 0]",
            "a[:, :64]",
        ),
        *(
            "a[:, :4]",
            "a[:, ::2]",
            "a[1:-1, 3::4]",
            "a[:, -3:]",
            "a[::-1]",
            "a[:, 9:2:-3]",
            "a[4:1]",
        ),
        *("a[:, : a.shape[1] // 2]", "a[:, a.shape[1] // 2 :]", "a[a.shape[0] - 7]"),
    ]
    agree(backend, on_numpy(texts, a=a), a=a)


def test_slices_clamp_at_every_length(backend):
    slices = [":3", "2:", "-4:", ":-2", "1:6:2", "5::-2", "-2:0:-1", "N // 2 :", "1 : N"]
    lines = (f"    y[{i}] = tile.sum(tile.cumsum(x[:][{s}]))" for i, s in enumerate(slices))
    body = "\n".join(["for _ in tile.grid(1):", *lines])
    kernel = backend(define(f"x: In[i32, N], y: Out[i64, {len(slices)}]", body))
    for length in range(9):
        x = sample(tile.i32, length)
        expected = [eval(f"x[{s}]", {"x": x, "N": length}).cumsum().sum() for s in slices]
        np.testing.assert_array_equal(kernel(x), expected)


def test_gathers_agree_with_numpy(backend):
    given = {"a": sample(tile.i32, 5, 13), "i": np.int32([4, -1, 0]), "j": np.int8([[1], [-13]])}
    given["k"] = sample(tile.u8, 5, 3) % 13
    texts = [
        *("a[i]", "a[:, i]", "a[i, i]", "a[i, j]", "a[i[0]]", "a[i, None, :4]", "a[:, j]"),
        *("tile.take_along_axis(a, k, axis=1)", "tile.take_along_axis(a, i[:, None], 0)"),
    ]
    agree(backend, on_numpy(texts, **given), **given)


def test_a_loaded_index_outside_the_tile_reads_zero(backend):
    expected = {
        "a[i]": np.float32([0, 8, 0]),
        "a[i[0]]": np.float32(0),
        "tile.take_along_axis(a, i, 0)": np.float32([0, 8, 0]),
    }
    agree(backend, expected, a=np.float32([7, 8]), i=np.int64([2, 1, -(2**40)]))


def test_an_index_of_sizes_is_an_obligation():
    kernel = translated(program("y[m, 0] = x[m, :][:, 3]"))
    (needed,) = (op for op in walk(kernel.body) if isinstance(op, ops.Require))
    assert (needed.code, str(needed.condition)) == ("bounds", "-N <= 3 and 3 < N")


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("u = t[3]", "bounds", "inside the tile's extent"),
        ("u = t[0, 0, 0]", "shape", "rank 2"),
        ("u = t[t > 0]", "dtype", "tile.where"),
        ("u = t[0.5]", "dtype", "must be an integer"),
        ("u = t[::0]", "shape", "step"),
        ("t[0] = 1", "syntax", "immutable"),
    ],
)
def test_bad_subscripts_are_refused(text, code, words):
    assert_refused(program(f"t = tile.zeros((3, 4))\n{text}"), code, words)
