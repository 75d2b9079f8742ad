"""sm_75 has smaller `mma.sync`s, and no asynchronous copy."""

import numpy as np
import pytest
from gpu_plans import assert_close, blank, normal, on_hopper, wide
from ptxas import assemble
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import MMA, In, Out, i8, i32, kernels

K, M, N = tile.dims("K M N")


@tile.kernel(requires=[MMA])
def integer_linear(x: In[i8, M, K], w: In[i8, N, K], y: Out[i32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), i32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].T, acc)
        y[m, n] = acc


@on_hopper
@pytest.mark.parametrize("order", "CF")
def test_a_product_of_f16_is_right_on_ragged_sizes(simulate, order):
    a, b = (np.asarray(normal(*shape), "f2", order) for shape in ((70, 136), (136, 51)))
    assert_close(kernels.matmul.on("sm_75", simulate)(a, b), wide(a) @ wide(b))


@on_hopper
def test_a_product_of_bytes_is_exact(simulate):
    x, w = ((normal(rows, 160, dtype="f") * 30).astype("i1") for rows in (70, 48))
    np.testing.assert_array_equal(integer_linear.on("sm_75", simulate)(x, w), x.astype("i") @ w.T)


@on_hopper
def test_one_product_feeds_the_next(simulate):
    q, k, v = (normal(1, 1, rows, 24, dtype="f2") for rows in (70, 150, 150))
    found = kernels.attention.on("sm_75", simulate)(q, k, -v, causal=True)
    assert_close(found, reference.attention(wide(q), wide(k), -wide(v), causal=True)[0])


@pytest.mark.parametrize(
    ("kernel", "dtype", "shape"),
    [(kernels.matmul, "f2", "m16n8k8"), (integer_linear, "i1", "m8n8k16")],
)
def test_the_instructions_are_turing_s_own(kernel, dtype, shape):
    ptx = kernel.compile("sm_75", *[blank(4096, 4096, dtype=dtype)] * 2).asm
    assert all(name in ptx for name in (f"mma.sync.aligned.{shape}", "ldmatrix"))
    assert not assemble(ptx, "sm_75").warnings
