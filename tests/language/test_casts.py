import numpy as np
import pytest
from programs.probes import FLOAT8, NUMBERS, agree, assert_refused, program, sample

import tiledsl as tile


@pytest.mark.parametrize("dtype", [tile.bool_, *NUMBERS, *FLOAT8])
def test_astype_keeps_values_that_every_dtype_holds(backend, dtype):
    values = np.float32([1, 2, 4, 64] if dtype is not tile.bool_ else [1, 1, 1, 1])
    targets = [tile.bool_, *NUMBERS, *FLOAT8]
    expected = {f"a.astype({other})": values.astype(other.numpy) for other in targets}
    agree(backend, expected, a=values.astype(dtype.numpy))


def test_integers_wrap_and_floats_saturate(backend):
    expected = {
        "i.astype(i8)": np.int8([44, -1, 0]),
        "i.astype(u16)": np.uint16([300, 65535, 0]),
        "f.astype(u8)": np.uint8([255, 0, 2]),
        "f.astype(f8e4m3).astype(f32)": np.float32([448, -448, 2.75]),
        "f.astype(f4e2m1).astype(f32)": np.float32([6, -6, 3]),
        "f.astype(i4).astype(i8)": np.int8([7, -8, 2]),
        "f.astype(nf4).astype(f32)": np.float32([1, -1, 1]),
    }
    agree(backend, expected, i=np.int32([300, -1, 65536]), f=np.float32([1e9, -1e9, 2.8]))


@pytest.mark.parametrize("dtype", [*NUMBERS, tile.f8e4m3])
def test_view_agrees_with_numpy(backend, dtype):
    a = (sample(tile.u8, 3, 8 * dtype.itemsize) & 0x3F).view(dtype.numpy)
    others = tile.u8, tile.i16, tile.bf16, tile.f32, tile.i64
    agree(backend, {f"a.view({other})": a.view(other.numpy) for other in others}, a=a)


def test_four_bit_views_unpack_and_pack_low_bits_first(backend):
    a = np.uint8([[0x21, 0xF8], [0x07, 0x9A]])
    expected = {
        "a.view(u4).astype(u8)": np.uint8([[1, 2, 8, 15], [7, 0, 10, 9]]),
        "a.view(i4).astype(i8)": np.int8([[1, 2, -8, -1], [7, 0, -6, -7]]),
        "a.view(f4e2m1).astype(f32)": np.float32([[0.5, 1, -0.0, -6], [6, 0, -1, -0.5]]),
        "a.view(nf4).astype(f32)[:, 3]": np.float32([1, 0.16093020141124725]),
        "a.view(u16).view(i4).astype(i8).astype(i4).view(u8)": a,
        "a.view(u4).view(i4).view(u16)": a.view(np.uint16),
        "(a > 8).view(u8)": (a > 8).view(np.uint8),
    }
    agree(backend, expected, a=a)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("tile.zeros((3,), u8).view(u16)", "shape", "2 must divide 3"),
        ("x[0, 0].view(u8)", "shape", "t[None]"),
        ("x[m, :].astype(float)", "dtype", "a dtype is needed"),
        ("f32(1)", "syntax", "astype(f32)"),
    ],
)
def test_bad_conversions_are_refused(text, code, words):
    assert_refused(program(f"t = {text}"), code, words)
