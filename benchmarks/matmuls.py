"""Cases that multiply two matrices, beside cuBLAS."""

from __future__ import annotations

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels


def case(
    m: int, n: int, k: int, dtype: str = "bfloat16", transposed: bool = True, batch: int = 0
) -> Case:
    """With `transposed`, the right matrix is stored N by K, as a layer's weights are."""
    leading = (batch,) if batch else ()
    a = gpu.normal(*leading, m, k, dtype=dtype)
    b = gpu.normal(*leading, *((n, k) if transposed else (k, n)), dtype=dtype, scale=k**-0.5)
    b = b.mT if transposed else b
    kernel = kernels.batched_matmul if batch else kernels.matmul
    name = f"{'x'.join(map(str, (*leading, m, n, k)))} {dtype} {'NxK' if transposed else 'KxN'}"
    check = gpu.agrees(lambda: a.float() @ b.float())
    return Case(
        name, gpu.Call(kernel, a, b), {"cuBLAS": lambda: a @ b}, check, 2 * (batch or 1) * m * n * k
    )
