import ml_dtypes
import numpy as np
import pytest

import tiledsl as tile
from tiledsl import f4e2m1, f8e4m3, f8e5m2fnuz, f8e8m0, f16, f32, i4, i8, nf4, u4, u8
from tiledsl.ir.conversion import convert


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("dtype", "options", "error"),
    [
        (i4, {"group": 128}, 1 / 14),
        (i4, {"group": 32, "zeros": True, "scale": f16}, 1 / 14),
        (u4, {"group": 7}, 1 / 15),
        (nf4, {"group": 64}, 0.152),
        (f4e2m1, {"group": 32}, 1 / 4),
        (i8, {"group": 10**12}, 1 / 254),
        (u8, {"group": 16}, 1 / 255),
        (f8e4m3, {"group": (128, 128)}, 1 / 28),
    ],
)
def test_quantizing_errs_by_at_most_half_a_step(dtype, options, error, held):
    w = normal(2, 130, 141)
    w[0, :, :32], w[1] = 0, w[1] * 100
    quantized = tile.quantize(held(w), dtype, **options)
    dense = quantized.dense()
    assert (type(dense), quantized.shape, quantized.dtype) == (type(held(w)), w.shape, dtype)
    np.testing.assert_array_equal(dense, tile.quantize(w, dtype, **options).dense())
    reach = np.abs(w).max(axis=(1, 2), keepdims=True)
    assert (np.abs(np.asarray(dense) - w) <= reach * error * 1.001).all()


@pytest.mark.parametrize(
    ("dtype", "greatest"), [(f4e2m1, 6), (nf4, 1), (f8e4m3, 448), (f8e5m2fnuz, 57344)]
)
def test_codes_round_as_a_cast_does(dtype, greatest, held):
    w = np.arange(-768, 769, dtype=np.float32) / 768 * greatest
    dense = tile.quantize(held(w), dtype, len(w), scale=f32).dense()
    assert np.asarray(dense).tobytes() == convert(convert(w, dtype), f32).tobytes()


def test_a_microscale_matches_the_exponent_of_the_greatest_code():
    quantized = tile.quantize(np.float32([7.9, 1, 8, 1, 0.4, 0, 0, 0]), f4e2m1, 2)
    assert quantized.scales.dtype == ml_dtypes.float8_e8m0fnu
    assert quantized.scales.astype(float).tolist() == [1, 2, 2**-4, 2**-127]
    assert quantized.dense().tolist() == [6, 1, 8, 1, 0.375, 0, 0, 0]


def test_codes_are_packed_low_bits_first_into_integers_of_any_width(held):
    words, scales, zeros = np.int32([[0x0FEDC321]]), np.float32([[1, 10]]), np.int8([[0, -3]])
    w = tile.Quantized(*map(held, (words, scales, zeros)), group=4, dtype=i4, length=7)
    assert w.dense().tolist() == [[1, 2, 3, -4, 0, 10, 20]]


@pytest.mark.parametrize("shape", [(0, 5), (3, 0)])
def test_an_empty_array_can_be_quantized(shape, held):
    assert tile.quantize(held(normal(*shape)), u4).dense().shape == shape


CODES, SCALES = np.zeros((4, 64), np.uint8), np.ones((4, 1), np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group": 64}, r"`scales` must have the shape \(4, 2\), since `codes` holds \(4, 128\)"),
        ({"zeros": SCALES.T}, r"`zeros` must have the shape \(4, 1\)"),
        ({"zeros": SCALES.astype("d")}, "`zeros` must be integers, or f32"),
        ({"zeros": SCALES, "dtype": nf4}, "`zeros` needs integer codes"),
        ({"codes": SCALES}, "`codes` must be integers that pack i4"),
        ({"dtype": i8}, "`codes` must be i8, but is u8"),
        ({"scales": [1.0]}, "`scales` must be a NumPy array or a torch tensor"),
        ({"scales": CODES}, "a scale is a float dtype"),
        ({"length": 126}, "`length` is 126, but a row of `codes` holds 128"),
        ({"length": 127.5}, "`length` must be an integer, not 127.5"),
        ({"group": (1, "128")}, r"`group\[1\]` must be an integer, not '128'"),
        ({"scales": np.ma.masked_equal(SCALES, 1)}, "`scales` must be a plain array"),
        ({"group": 0}, "a group is a positive int"),
    ],
)
def test_arrays_that_do_not_fit_together_are_named(changes, message):
    with pytest.raises(tile.ArgumentError, match=message):
        tile.Quantized(**{"codes": CODES, "scales": SCALES, "group": 128, "dtype": i4} | changes)


def test_sizes_may_be_numpys_integers():
    w = tile.Quantized(CODES, SCALES, group=np.int64(128), dtype=i4, length=np.int32(127))
    assert repr(w) == "<Quantized[i4, 128, f32] of shape (4, 127)>"


def test_arrays_of_two_libraries_do_not_mix():
    scales = pytest.importorskip("torch").ones(4, 1)
    with pytest.raises(tile.ArgumentError, match="`scales` must be a NumPy array, as `codes` is"):
        tile.Quantized(CODES, scales, group=128, dtype=i4)


@pytest.mark.parametrize(
    ("w", "dtype", "options", "message"),
    [
        (np.float32([[1, np.nan]]), i4, {}, r"w\[0, 1\] is nan"),
        (np.float32([1e9]), i4, {"scale": f16}, r"group \[0\] is too great for f16"),
        (CODES, i4, {}, "must hold floats"),
        (SCALES, f16, {}, "4 or 8 bits"),
        (SCALES, f8e8m0, {}, "only for scales"),
        (SCALES[0], i4, {"group": (8, 8)}, "too few axes"),
    ],
)
def test_what_cannot_be_quantized_is_refused(w, dtype, options, message):
    with pytest.raises(tile.ArgumentError, match=message):
        tile.quantize(w, dtype, **options)
