"""Each test packs a layer as its library lays it out, one code at a time."""

import numpy as np
import pytest

import tiledsl as tile
from tiledsl.ir.conversion import NF4_VALUES

OUT, IN, GROUP = 16, 64, 32
RNG = np.random.default_rng(0)
CODES, ZEROS = RNG.integers(0, 16, (OUT, IN)), np.arange(32).reshape(OUT, 2) % 16
SCALES = RNG.random((OUT, 2)).astype(np.float16)


def values(zeros):
    return (CODES - zeros.repeat(GROUP, 1)) * SCALES.astype("f").repeat(GROUP, 1)


def words(nibbles, order=range(8)):
    """Nibble `i` of each word holds the `order[i]`th of eight neighbours in a row."""
    parts = (nibbles[:, column::8] << 4 * i for i, column in enumerate(order))
    return sum(parts).astype(np.uint32).view(np.int32)


def gptq(zeros, less=1):
    return words(CODES).T.copy(), words((zeros.T - less) % 16), SCALES.T


@pytest.mark.parametrize("version", [1, 2])
def test_gptq_packs_inputs_and_may_store_zero_points_less_one(version, held):
    arrays = *gptq(ZEROS, less=2 - version), np.arange(IN, dtype=np.int32) // GROUP
    w = tile.from_gptq(*map(held, arrays), group=GROUP, version=version)
    np.testing.assert_array_equal(w.dense(), values(ZEROS))


def test_a_symmetric_layer_needs_no_zero_points():
    w = tile.from_gptq(*gptq(ZEROS * 0 + 8), group=GROUP)
    assert w.zeros is None
    np.testing.assert_array_equal(w.dense(), values(ZEROS * 0 + 8))


def test_awq_interleaves_outputs(held):
    order = 0, 2, 4, 6, 1, 3, 5, 7
    arrays = words(CODES.T, order), words(ZEROS.T, order), SCALES.T
    w = tile.from_awq(*map(held, arrays), group=GROUP)
    np.testing.assert_array_equal(w.dense(), values(ZEROS))


def test_bitsandbytes_puts_the_first_code_in_the_high_bits(held):
    weight = (CODES.ravel()[::2] << 4 | CODES.ravel()[1::2]).astype(np.uint8)[:, None]
    absmax = SCALES.astype("f").ravel()
    w = tile.from_bitsandbytes(held(weight), held(absmax), (OUT, IN), group=GROUP)
    np.testing.assert_array_equal(w.dense(), NF4_VALUES[CODES] * SCALES.repeat(GROUP, 1))


def test_mxfp4_has_blocks_of_16_bytes_and_biased_exponents(held):
    blocks = (CODES[:, ::2] | CODES[:, 1::2] << 4).astype(np.uint8).reshape(OUT, 2, 16)
    w = tile.from_mxfp4(held(blocks), held((ZEROS + 120).astype(np.uint8)))
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[CODES % 8] * 2.0 ** (ZEROS - 7).repeat(32, 1)
    np.testing.assert_array_equal(w.dense(), np.where(CODES < 8, sizes, -sizes))


OCTETS = np.zeros((OUT * IN // 2, 1), np.uint8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tile.from_gptq(*gptq(ZEROS)), r"`scales` must have the shape \(1, 16\)"),
        (lambda: tile.from_gptq(*gptq(ZEROS), np.arange(IN) % 2, group=GROUP), "desc_act"),
        (lambda: tile.from_awq(*gptq(ZEROS), group=GROUP), "`scales` must have the shape"),
        (lambda: tile.from_awq(SCALES, SCALES, SCALES), "`qweight` must be i32 or u32"),
        (lambda: tile.from_bitsandbytes(OCTETS, OCTETS, (OUT, IN)), "itself quantized"),
        (lambda: tile.from_bitsandbytes(OCTETS, np.ones(16, "f"), (32, 32)), "divide the rows"),
        (lambda: tile.from_bitsandbytes(OCTETS, np.ones(16, "f"), (8, 64)), "holds 1024 codes"),
        (lambda: tile.from_bitsandbytes(OCTETS, np.ones(16, "f"), None), "`shape` must be an int"),
        (lambda: tile.from_bitsandbytes(OCTETS, np.ones(16, "f"), (-16, -64)), "be negative"),
        (lambda: tile.from_gptq(*gptq(ZEROS), group="32"), "`group` must be an integer"),
        (lambda: tile.from_mxfp4(OCTETS, OCTETS), "`blocks` must have the shape"),
    ],
)
def test_arrays_of_another_layout_are_refused(make, message):
    with pytest.raises(tile.ArgumentError, match=message):
        make()
