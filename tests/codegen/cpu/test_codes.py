"""Packed codes on their way into a product."""

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, Out, Quantized, bf16, f4e2m1, f8e8m0, f32, i4, i8, nf4, u4, u8, u16, u32

K, M, N = tile.dims("K M N")
RANDOM = np.random.default_rng(0)


def linear(weights):
    @tile.kernel
    def quantized(x: In[f32, M, K], w: In[weights, N, K], y: Out[f32, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            acc = tile.zeros((m, n), f32)
            for k in tile.blocks(K):
                acc = tile.dot(x[m, k], w[n, k].T, acc)
            y[m, n] = acc

    return quantized


def check(kernel, rows, codes, group, scale=f32):
    x, dense = (RANDOM.standard_normal((count, 1003), np.float32) for count in (rows, 21))
    w = tile.quantize(dense * RANDOM.uniform(1, 9, 1003).astype("f"), codes, group, scale=scale)
    np.testing.assert_allclose(kernel(x, w), x.astype(float) @ w.dense().T, atol=2e-3)


@pytest.mark.parametrize(
    ("rows", "codes", "group", "scale"),
    [
        (1, i4, 128, f32),
        (7, u4, 32, f32),
        (1, nf4, 64, f32),
        (13, f4e2m1, 32, f8e8m0),
        (1, i4, 12, f32),
        (1, i8, 128, f32),
    ],
)
def test_each_format_gives_the_product_of_its_values(rows, codes, group, scale):
    kernel = linear(Quantized[codes, group, scale])
    check(kernel, rows, codes, group, scale)
    check(kernel.schedule(k=288), rows, codes, group, scale)


def test_codes_on_each_instruction_set(instruction_set):
    check(linear(Quantized[nf4, 64]).on(instruction_set), 2, nf4, 64)


@pytest.mark.parametrize("word", [u8, u16, u32])
def test_words_that_a_kernel_unpacks_itself(word):
    count = word.bits // 4

    @tile.kernel
    def unpacking(w: In[word, N, K], scales: In[f32, N], x: In[f32, count * K], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            acc = tile.zeros((n,), f32)
            for k in tile.blocks(K):
                acc += (scales[n][:, None] * (w[n, k].view(u4).astype(f32) - 8)) @ x[k * count]
            y[n] = acc

    octets = RANDOM.integers(0, 256, (7, 204), np.uint8)
    codes = np.stack([octets & 15, octets >> 4], -1).reshape(7, -1) - 8.0
    scales, x = (RANDOM.integers(-4, 5, size).astype(np.float32) for size in (7, 408))
    np.testing.assert_array_equal(unpacking(octets.view(word.numpy), scales, x), codes @ x * scales)


def test_weights_are_rounded_to_bf16_exactly_on_their_way():
    @tile.kernel
    def rounded(w: In[f32, N, K], one: In[bf16, K], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = w[n, :].astype(bf16) @ one[:]

    # Every normal `bf16`, infinities and NaNs too, with a tie and its neighbours after it.
    upper = np.arange(1 << 16, dtype=np.uint32)
    lower = np.uint32([0, 1, 0x7F, 0x80, 0x81, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    w = (upper[upper >> 7 & 255 > 0, None] << 16 | lower).view(np.float32).reshape(-1, 1)
    with np.errstate(invalid="ignore"):
        expected = w[:, 0].astype(bf16.numpy).astype(np.float32)
    np.testing.assert_array_equal(rounded(w, np.ones(1, bf16.numpy)), expected)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_the_values_of_4_bit_floats_are_looked_up_in_registers(target):
    x = np.zeros((1, 256), np.float32)
    assert "vpermps" in linear(Quantized[nf4, 64]).compile(target, x, tile.quantize(x, nf4, 64)).asm
