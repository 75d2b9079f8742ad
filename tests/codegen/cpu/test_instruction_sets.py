"""Each instruction set, whichever the host has. Plain x86-64 has no fused multiply-add."""

import numpy as np
import pytest
from fuzz import running
from fuzz.kernels import generate
from fuzz.writing import Recipe
from programs import accepted
from reproducing import CASES, bits

import tiledsl as tile
from tiledsl import In, Out, f32

N = tile.dims("N")


def test_attention(instruction_set):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 53, 19), np.float32)
    expected = accepted.attention.on("numpy")(q, k, v)
    np.testing.assert_allclose(accepted.attention.on(instruction_set)(q, k, v), expected, atol=2e-5)


def test_a_fused_multiply_add_rounds_once(instruction_set):
    @tile.kernel
    def fused(x: In[f32, 3, N], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = tile.fma(x[0, n], x[1, n], x[2, n])

    # Each product lies just short of half an ulp of the sum, which an `f64` rounds up to a tie.
    near, odd = (1 + 2**-23, 2**-24 - 2**-47), 1 + 2**-23
    cases = [(*near, odd), (-near[0], near[1], -odd), (np.inf, 1, 1), (-0.0, 1, -0.0), (3, 5, 7)]
    y = fused.on(instruction_set)(np.array(cases, np.float32).T.copy())
    assert y.tobytes() == np.array([odd, -odd, np.inf, -0.0, 22], np.float32).tobytes()


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 100), marks=pytest.mark.sweep)], ids=["few", "many"]
)
@pytest.mark.parametrize("name", running.INSTRUCTION_SETS)
def test_random_programs(name, seeds):
    assert [f for seed in seeds for f in running.run(generate(Recipe(seed)), [name])] == []


@pytest.mark.parametrize("name", CASES)
def test_a_reproducible_kernel_gives_the_hosts_bits(instruction_set, name):
    assert bits(name, lambda kernel: kernel.on(instruction_set)) == bits(name)
