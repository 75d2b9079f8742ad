"""An accumulator goes out through the copy engine, whichever way it and its array lie."""

from typing import TypeVar

import numpy as np
import pytest
from gpu_plans import BF16, on_hopper, wide

import tiledsl as tile
from tiledsl import In, Out, bf16, f32

K, M, N = tile.dims("K M N")
T = TypeVar("T", bf16, f32)


@tile.kernel
def product(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[T, M, N], *, turned=False):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        c[m, n] = (b[:, n].T @ a[m, :].T).T if turned else a[m, :] @ b[:, n]


@on_hopper
@pytest.mark.parametrize(
    ("dtype", "order", "turned"), [(BF16, "C", True), ("f", "F", False), (BF16, "F", True)]
)
def test_a_transposed_result_is_stored_in_bulk(simulate, dtype, order, turned):
    rng, kernel = np.random.default_rng(0), product.schedule(m=128, n=128, warps=8, swapped=0)
    a, b = (rng.integers(-2, 3, shape).astype(BF16) for shape in ((136, 32), (32, 200)))
    c = np.full((136, 200), np.nan, dtype, order)
    report = str(kernel.explain("sm_90", a, b, c, turned=turned))
    assert "[128, 128] by TMA (cp.async.bulk.tensor)\n" in report + "\n"
    kernel.on("sm_90", simulate)(a, b, c, turned=turned)
    np.testing.assert_array_equal(wide(c), wide(a) @ wide(b))
