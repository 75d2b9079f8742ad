"""Small rewrites of a matmul, each beside the original's rate."""

from collections.abc import Iterator
from typing import Any

import tiledsl as tile
from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import In, Out, bf16, f32, kernels

M, N, K = tile.dims("M N K")
SIZE = 4096


@tile.kernel
def with_operator(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc += a[m, k] @ b[k, n]
        c[m, n] = acc


@tile.kernel
def with_swapped_axes(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for n, m in tile.grid(tile.blocks(N), tile.blocks(M)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@tile.func
def step(a, b, m, n, k, acc):
    return tile.dot(a[m, k], b[k, n], acc)


@tile.kernel
def with_helper(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = step(a, b, m, n, k, acc)
        c[m, n] = acc


@tile.kernel
def with_epilogue(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = tile.maximum(acc, 0) ** 2


def cases() -> Iterator[Case]:
    a, b = gpu.normal(SIZE, SIZE), gpu.normal(SIZE, SIZE, scale=SIZE**-0.5)
    original = {"the original": gpu.Call(kernels.matmul, a, b)}

    def case(name: str, kernel: Any, x: Any = a, y: Any = b, finish: Any = lambda c: c) -> Case:
        check = gpu.agrees(lambda: finish(x.float() @ y.float()))
        return Case(name, gpu.Call(kernel, x, y), original, check, 2 * len(x) * y.numel())

    yield case("acc += a @ b", with_operator)
    yield case("swapped grid axes", with_swapped_axes)
    yield case("a helper for the loop's body", with_helper)
    yield case("another epilogue", with_epilogue, finish=lambda c: c.relu() ** 2)
    # The work differs from the original's by under 0.2%.
    yield case("4091x4080x4112", kernels.matmul, gpu.normal(4091, 4112), gpu.normal(4112, 4080))
    # Here every other row of the right matrix also starts within a sector of the cache.
    yield case("4091x4088x4112", kernels.matmul, gpu.normal(4091, 4112), gpu.normal(4112, 4088))


ROW = gpu.row("rewritten matmul", 0.90, 1.00, cases)
