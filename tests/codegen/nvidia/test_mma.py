"""The chips before Hopper: `mma.sync`, fed by `ldmatrix` from rings that `cp.async` fills."""

import numpy as np
import pytest
from gpu_plans import assert_close, blank, normal, on_hopper, wide
from ptxas import assemble

import tiledsl as tile
from tiledsl import MMA, In, Out, i8, i32, kernels
from tiledsl.capability import load_target

M, N, K = tile.dims("M N K")


@on_hopper
@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("sizes", [(136, 200, 72), (33, 51, 70)])
def test_operands_may_be_stored_either_way(simulate, order, sizes):
    m, n, k = sizes
    a, b = np.asarray(normal(m, k), order=order[0]), np.asarray(normal(k, n), order=order[1])
    assert_close(kernels.matmul.on("sm_80", simulate=simulate)(a, b), wide(a) @ wide(b))


@tile.kernel(requires=[MMA])
def integer_product(a: In[i8, M, K], b: In[i8, K, N], c: Out[i32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), i32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@on_hopper
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_requiring_mma_gives_exact_integer_products(simulate, target):
    a, b = (
        (normal(*shape, dtype=np.float32) * 30).astype(np.int8) for shape in [(70, 160), (160, 48)]
    )
    assert "mma.sync" in integer_product.compile(target, a, b).asm
    assert np.array_equal(
        integer_product.on(target, simulate=simulate)(a, b), a.astype(np.int32) @ b
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89"])
def test_the_pipelined_product_assembles_without_spills(target):
    ptx = kernels.matmul.compile(target, blank(4096, 4096), blank(4096, 4096)).asm
    assert all(name in ptx for name in ("mma.sync", "ldmatrix", "cp.async"))
    assert assemble(ptx, load_target(target).llvm.cpu).spill_bytes == 0


@pytest.mark.parametrize("target", ["sm_100", "sm_120"])
def test_later_chips_feed_mma_by_tma(target):
    ptx = kernels.matmul.compile(target, blank(4096, 4096), blank(4096, 4096)).asm
    assert all(name in ptx for name in ("mma.sync", "cp.async.bulk.tensor"))
    assert not assemble(ptx, load_target(target).llvm.cpu).warnings


@on_hopper
@pytest.mark.parametrize("stages", [1, 2, 3])
def test_rings_that_take_turns_need_no_producer(simulate, stages):
    q, k, v = (normal(1, 1, length, 64) for length in (70, 200, 200))
    kernel = kernels.attention.schedule(m=64, n=32, stages=stages)
    assert "mbarrier" not in kernel.compile("sm_80", q, k, v).asm
    assert_close(
        kernel.on("sm_80", simulate=simulate)(q, k, v), wide(kernel.on("numpy")(q, k, v)), 2e-2
    )
