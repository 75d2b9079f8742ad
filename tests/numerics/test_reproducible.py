import numpy as np
import pytest
from reproducing import CASES, KERNELS, bits
from translating import translate_defaults

import tiledsl as tile
from tiledsl import In, InOut, Out, f32, i32, kernels
from tiledsl.capability import load_target
from tiledsl.numerics.fixed_blocks import fixed_sizes

M, N = tile.dims("M N")


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_right(name):
    _, reference, arrays = CASES[name]
    expected = reference(*(array.astype(np.float64) for array in arrays))
    expected = expected[0] if isinstance(expected, tuple) else expected
    np.testing.assert_allclose(KERNELS[name](*arrays), expected, rtol=1e-5, atol=3e-5)


@pytest.mark.parametrize("name", CASES)
def test_every_backend_gives_the_same_bits(name, compiled):
    assert bits(name, compiled) == bits(name)


def test_the_blocks_that_are_left_free_do_not_show():
    assert bits("matmul", lambda kernel: kernel.schedule(m=3, n=16)) == bits("matmul")


@tile.kernel
def by_block(x: In[f32, M, N], y: Out[f32, M, N], count: InOut[i32, ()]):
    for a, b in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[a, b] = x[a, b] + a.start + b.index
    for _c in tile.grid(tile.blocks(M)):
        tile.atomic_add(count, (), 1)


@pytest.mark.parametrize(
    ("kernel", "fixed"),
    [(kernels.matmul, {"k"}), (kernels.softmax, {"n"}), (by_block, {"a", "b", "_c"})],
)
def test_only_blocks_that_might_show_are_fixed(kernel, fixed):
    ir = translate_defaults(kernel, load_target("cpu"))
    sizes = fixed_sizes(ir)
    assert {block.name for block in ir.blocks if block.size in sizes} == fixed
