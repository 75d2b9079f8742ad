import numpy as np
import pytest
from numerics.expansions import assert_same, computed, every_code, random_codes, special_values

from tiledsl.ir.conversion import NF4_VALUES, convert
from tiledsl.ir.dtypes import (
    DTYPES,
    bf16,
    bool_,
    f8e4m3,
    f8e4m3fnuz,
    f8e5m2,
    f16,
    f32,
    f64,
    i4,
    nf4,
    u8,
)
from tiledsl.ir.primitives import CAST
from tiledsl.numerics.casts import is_narrow

NARROW = [dtype for dtype in DTYPES.values() if is_narrow(dtype)]
NARROW_FLOATS = [dtype for dtype in NARROW if dtype.is_float]
FROM_ML_DTYPES = [dtype for dtype in NARROW_FLOATS if dtype is not nf4]


def cast(values, dtype):
    return computed(CAST, values, dtype=dtype)


def around_every_rounding(dtype, source):
    """Each value of `dtype`, each tie between two, and the neighbours of those in `source`."""
    values = np.unique(convert(every_code(dtype), f64))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    points = convert(np.concatenate([values, (values[:-1] + values[1:]) / 2]), source)
    neighbours = [np.nextafter(points, source.numpy.type(to)) for to in (-np.inf, np.inf)]
    return np.concatenate([points, *neighbours, special_values(source)])


@pytest.mark.parametrize("dtype", FROM_ML_DTYPES)
def test_every_code_widens_as_in_ml_dtypes(dtype):
    codes = every_code(dtype)
    assert_same(cast(codes, f32), codes.astype(np.float32), codes)


@pytest.mark.parametrize("source", [f32, f64])
@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrowing_rounds_right_on_both_sides_of_every_tie(dtype, source):
    values = around_every_rounding(dtype, source)
    assert_same(cast(values, dtype), convert(values, dtype), values)


@pytest.mark.parametrize("source", DTYPES.values())
def test_every_pair_of_dtypes_agrees_with_the_meaning_of_a_cast(source):
    if source is bool_:
        values = np.array([False, True])
    elif source.bits <= 8:
        values = every_code(source)
    else:
        spread = convert(np.linspace(-300, 300, 1201), source)
        values = np.concatenate([random_codes(source, 2000, np.random.default_rng(0)), spread])
    for dtype in DTYPES.values():
        assert_same(
            cast(values, dtype), convert(values, dtype), values, np.full(values.shape, dtype)
        )


def test_the_byte_0x80_is_nan_or_negative_zero_by_dialect():
    byte = np.array([0x80], np.uint8)
    assert np.isnan(cast(byte.view(f8e4m3fnuz.numpy), f32))
    assert_same(cast(byte.view(f8e4m3.numpy), f32), np.float32([-0.0]))


@pytest.mark.parametrize(
    ("dtype", "largest"), [(f8e4m3, 448), (f8e5m2, 57344), (f16, np.inf), (bf16, np.inf), (nf4, 1)]
)
def test_only_floats_of_eight_bits_or_fewer_saturate(dtype, largest):
    huge = np.float32([3.4e38, np.inf, -np.inf])
    assert convert(cast(huge, dtype), f32).tolist() == [largest, largest, -largest]


def test_floats_saturate_into_four_bit_integers_and_integers_wrap():
    assert cast(np.float32([9.5, -100, np.nan, -1.9]), i4).tolist() == [7, -8, 0, -1]
    assert cast(np.int32([9, -100]), i4).tolist() == [-7, -4]
    assert cast(np.array([-1], i4.numpy), u8).tolist() == [255]


def test_nf4_codes_stand_for_the_entries_of_its_table():
    assert_same(cast(every_code(nf4), f32), NF4_VALUES)
    assert cast(NF4_VALUES, nf4).view(np.uint8).tolist() == list(range(16))


@pytest.mark.parametrize(("dtype", "step"), [(f16, 2**-10), (bf16, 2**-7), (f8e4m3, 2**-3)])
def test_an_f64_is_rounded_once(dtype, step):
    near_ties = np.array([1 + step / 2 + 2**-40, 1 + 3 * step / 2 - 2**-40])
    assert cast(near_ties, dtype).tolist() == convert(near_ties, dtype).tolist() == [1 + step] * 2
