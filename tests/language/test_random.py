import numpy as np
import pytest
from programs.probes import agree, assert_refused, define, program


def philox(seed, counter):
    """Philox 4x32-10 on Python's integers, with a counter of 128 bits."""
    key, words = [seed % 2**32, seed >> 32], [(counter >> 32 * i) % 2**32 for i in range(4)]
    for _ in range(10):
        (high0, low0), (high1, low1) = (
            divmod(words[0] * 0xD2511F53, 2**32),
            divmod(words[2] * 0xCD9E8D57, 2**32),
        )
        words = [high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return words


def test_the_model_gives_the_published_answers():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(2**64 - 1, 2**128 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


def test_rand_is_a_word_of_philox(backend):
    places, seed = [0, 1, 2, 3, 4, 1001, 2**40 + 6], 2**45 + 17
    expected = np.float32([(philox(seed, i // 4)[i % 4] >> 8) / 2**24 for i in places])
    agree(backend, {f"tile.rand({seed}, i)": expected}, i=np.int64(places))


def test_randn_is_standard_normal_and_does_not_depend_on_the_schedule(backend):
    body = "for n in tile.grid(tile.blocks(N)):\n    y[n] = tile.randn(seed, n.index)"
    kernel = define("y: Out[f32, N], seed: int", body)
    y = backend(kernel)(np.empty(4000, np.float32), 5)
    assert (y.mean(), y.std(), (y**4).mean()) == pytest.approx((0, 1, 3), abs=0.05, rel=0.1)
    assert abs(np.corrcoef(y[::2], y[1::2])[0, 1]) < 0.06
    np.testing.assert_allclose(
        y, kernel.on("numpy").schedule(n=333)(np.empty_like(y), 5), atol=1e-5
    )


def test_a_seed_is_an_integer():
    assert_refused(program("t = tile.rand(0.5, m.index)"), "dtype", "must be integers")
