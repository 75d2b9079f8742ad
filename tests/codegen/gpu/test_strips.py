"""An epilogue that holds several tiles goes strip by strip, and leaves the products their size."""

import ml_dtypes
import numpy as np
import pytest
from gpu_plans import assert_close, blank, normal, on_hopper, schedule_of, wide
from ptxas import assemble

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32, i32, kernels

K, M, N = tile.dims("K M N")
LARGE = {"m": 128, "n": 256, "warps": 8}


@tile.func
def product(a, b, m, n):
    acc = tile.zeros((m, n), f32)
    for k in tile.blocks(K):
        acc = tile.dot(a[m, k], b[k, n], acc)
    return acc


@tile.kernel
def rich(
    a: In[bf16, M, K],
    b: In[bf16, K, N],
    r: In[bf16, M, N],
    u: In[f32, N],
    picks: In[i32, N],
    y: Out[bf16, M, N],
    z: Out[f32, M, N],
    w: Out[f32, M, N],
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc, other = product(a, b, m, n), r[m, n].astype(f32)
        scaled = acc * u[n] + u[picks[n]]
        y[m, n] = acc * other + (n.index - n.start)
        z[m, n] = tile.where(m.index[:, None] > n.index, scaled, n.start)
        w[m, n] = scaled * other


@tile.kernel
def read_back(a: In[bf16, M, K], b: In[bf16, K, N], r: In[f32, M, N], y: InOut[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = product(a, b, m, n)
        y[m, n] = acc * r[m, n]
        y[m, n] = tile.flip(y[m, n], 1) + acc


def test_a_long_sum_keeps_large_tiles_and_does_not_spill():
    m, n, k = 8192, 2048, 16384
    arrays = blank(m, k), blank(k, n), blank(m, n), blank(n, dtype="f4"), blank(n, dtype="i4")
    schedule = schedule_of(rich, *arrays)
    assert schedule.grids[0].strip and np.prod(sorted(schedule.blocks.values())[1:]) >= 128 * 192
    assert f"in strips of {schedule.grids[0].strip} columns" in str(rich.explain("sm_90", *arrays))
    assembled = assemble(ptx := rich.compile("sm_90", *arrays).asm)
    assert ptx.count("bar.sync") == 1 and "cp.async.bulk.tensor.2d.global" in ptx
    assert (assembled.spill_bytes, assembled.warnings) == (0, ())


@tile.kernel
def by_blocks(
    a: In[bf16, M, K],
    b: In[bf16, K, N],
    r: In[f32, M, N],
    s: In[f32, M, N],
    y: Out[f32, M, N],
    z: Out[f32, M, N],
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc += tile.maximum(a[m, k] @ b[k, n], 0)
        first, second = r[m, n], s[m, n]
        y[m, n] = acc * first
        z[m, n] = acc * second + first


def test_strips_make_no_room_for_what_the_loop_itself_holds():
    codes = [blank(4096, 4096, dtype=ml_dtypes.float8_e4m3fn) for _ in range(2)]
    arrays = [blank(4096, 4096, dtype=t) for t in (*[ml_dtypes.bfloat16] * 2, "f4", "f4")]
    for compiled in (
        kernels.fp8_linear.compile("sm_90", *codes, exact=False),
        by_blocks.compile("sm_90", *arrays),
    ):
        assert assemble(compiled.asm).spill_bytes == 0


@on_hopper
@pytest.mark.parametrize(("m", "n"), [(128, 256), (150, 296), (70, 333)])
def test_each_strip_has_its_own_elements(simulate, m, n):
    a, b, r, u = normal(m, 72), normal(72, n), normal(m, n), normal(n, dtype=np.float32)
    picks, kernel = np.arange(n, dtype=np.int32)[::-1].copy(), rich.schedule(**LARGE)
    assert schedule_of(kernel, a, b, r, u, picks).grids[0].strip
    y, z, w = kernel.on("sm_90", simulate=simulate)(a, b, r, u, picks)
    acc, columns = wide(a) @ wide(b), np.arange(n)
    scaled = acc * u + u[picks]
    assert_close(y, acc * wide(r) + columns % 256)
    assert_close(z, np.where(np.arange(m)[:, None] > columns, scaled, columns // 256 * 256), 1e-5)
    assert_close(w, scaled * wide(r), 1e-5)


def test_columns_that_depend_on_one_another_stay_together():
    arrays = blank(512, 64), blank(64, 512), *(blank(512, 512, dtype="f4") for _ in range(2))
    assert not schedule_of(read_back.schedule(m=128, n=128, warps=4), *arrays).grids[0].strip
