"""Faults that are common in kernel languages, each with its right result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs.probes import FLOAT8, agree, assert_refused, program

import tiledsl as tile
from tiledsl import In, InOut, Out, f16, f32, i8, i32, i64

K, M, N = tile.dims("K M N")


@tile.kernel
def copy(x: In[i8, M, N], y: Out[i8, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = x[m, n]


def test_offsets_past_32_bits_are_right(compiled):
    # Pages that are never touched cost nothing, so only the last columns of each row are copied.
    x, y = (np.zeros((70000, 32768), np.int8)[::1999, -40:] for _ in range(2))
    x[-1] = np.arange(40)
    assert x.strides[0] * (len(x) - 1) > 2**31
    compiled(copy)(x, y)
    assert_array_equal(y, x)


@pytest.mark.sweep
def test_a_matrix_of_more_than_two_gibibytes_is_copied():
    x = np.zeros((70000, 32768), np.int8)
    x[-1] = np.arange(32768) % 127
    assert_array_equal(copy.on("cpu")(x)[-1], x[-1])


def test_f32_products_are_not_rounded_to_tf32(backend):
    a = np.full((64, 64), 1 + 2.0**-12, np.float32)
    agree(backend, {"a @ b": np.full_like(a, 1.000244140625)}, a=a, b=np.eye(64, dtype=np.float32))


def test_division_rounds_down_and_never_traps(backend):
    expected = {
        "tile.stack((-7 // 2, -7 % 2, (D3 - 10) // 2, (D3 - 10) % 2))": np.int64([-4, 1, -4, 1]),
        "tile.stack((D3 // (D3 - 3), D3 % (D3 - 3)))": np.int64([0, 0]),
        "a // b": np.int32([-4, 0, -(2**31)]),
        "a % b": np.int32([1, 0, 0]),
        "a // 0": np.int32([0, 0, 0]),
    }
    agree(backend, expected, a=np.int32([-7, 5, -(2**31)]), b=np.int32([2, 0, -1]))


def test_nan_ties_tails_and_bools_in_reductions(backend):
    given = {
        "a": np.float32([[2, np.nan, 9, 1], [4, 9, 9, 1]]),
        "flags": np.bool_([True, True, False, True]),
        "below": -np.arange(1, 1001, dtype=np.float32)[::-1],
    }
    expected = {
        "tile.argmax(a, axis=1)": np.int64([1, 1]),
        "tile.max(a, axis=1)": np.float32([np.nan, 9]),
        "tile.cumsum(flags)": np.int64([1, 2, 2, 3]),
        "tile.max(below)": np.float32(-1),
    }
    agree(backend, expected, **given)


def test_all_codes_of_eight_bit_floats_widen_as_in_ml_dtypes(backend):
    codes, expected = np.arange(256, dtype=np.uint8), {}
    for dtype in FLOAT8:
        expected[f"a.view({dtype}).astype(f32)"] = codes.view(dtype.numpy).astype(np.float32)
    expected["a.view(f8e4m3).astype(f32).view(u32)[128]"] = np.uint32(0x80000000)
    assert np.isnan(expected["a.view(f8e4m3fnuz).astype(f32)"][128])
    agree(backend, expected, a=codes)


def test_a_loop_variable_is_pythons_afterwards_or_an_error(backend):
    @tile.kernel
    def last(y: Out[i64, ()], count: int):
        for _ in tile.grid(1):
            i = -1
            for i in range(count):  # noqa: B007
                pass
            y[()] = i

    assert (backend(last)(count=5), backend(last)(count=0)) == (4, -1)
    assert_refused(
        program("for i in range(N): pass\ny[m, i] = 0"), "syntax", "only inside its loop"
    )


def test_a_step_may_be_negative_at_run_time(backend):
    @tile.kernel
    def down(y: Out[i64, ()], s: int):
        for _ in tile.grid(1):
            total = 0
            for i in range(9, -1, s):
                total += i
            y[()] = total

    assert (backend(down)(s=-3), backend(down)(s=2)) == (18, 0)


def test_negative_zero_is_kept(backend):
    @tile.kernel
    def zeros(x: InOut[f32, 2]):
        for _ in tile.grid(1):
            x[0] = -x[0]
            tile.atomic_max(x, (1,), -0.0)

    x = np.float32([0.0, -5])
    backend(zeros)(x)
    assert_array_equal(x.view(np.uint32), [0x80000000] * 2)


def test_large_floats_saturate_and_give_no_nan(backend):
    expected = {
        "a.astype(i8)": np.int8([127, -128, 0]),
        "tile.tanh(b)": np.float32([1, -1]),
        "tile.sigmoid(b)": np.float32([1, 0]),
    }
    agree(backend, expected, a=np.float32([300, -np.inf, np.nan]), b=np.float32([100, -200]))


def test_the_old_value_of_an_atomic_is_one_value_for_the_whole_program(backend):
    @tile.kernel
    def claim(counter: InOut[i32, ()], rows: InOut[f32, M, N]):
        for _ in tile.grid(1):
            rows[tile.atomic_add(counter, (), 1), :] = 1

    counter, rows = np.array(2, np.int32), np.zeros((5, 300), np.float32)
    backend(claim)(counter, rows)
    assert counter == 3
    assert_array_equal(rows.sum(axis=1), [0, 0, 300, 0, 0])


def test_data_past_a_span_does_not_reach_a_dot(backend):
    @tile.kernel(where=["0 <= depth <= K"])
    def partial(a: In[f16, M, K], b: In[f16, K, N], c: Out[f32, M, N], depth: int):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            acc = tile.zeros((m, n), f32)
            for k in tile.blocks(depth):
                acc = tile.dot(a[m, k], b[k, n], acc)
            c[m, n] = acc

    a, b = np.ones((64, 128), np.float16), np.ones((128, 64), np.float16)
    a[:, 70:], b[70:] = np.nan, np.nan
    assert_array_equal(backend(partial)(a, b, depth=70), np.full((64, 64), 70))
