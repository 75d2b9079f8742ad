"""A few rows of inputs by int4 weights, beside cuBLAS on the same weights in `bf16`."""

import tiledsl as tile
from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels

SHAPES = [(m, n, k) for n, k in ((14336, 4096), (28672, 8192)) for m in (1, 16)]


def case(m: int, n: int, k: int) -> Case:
    x, w = gpu.normal(m, k), tile.quantize(gpu.normal(n, k, scale=k**-0.5), tile.i4, group=128)
    dense = w.dense().to(x.dtype)
    ours, check = gpu.Call(kernels.int4_linear, x, w), gpu.agrees(lambda: x.float() @ w.dense().T)
    return Case(f"{m}x{n}x{k}", ours, {"cuBLAS": lambda: x @ dense.T}, check, 2 * m * n * k)


ROW = gpu.row("int4 weights", 2.0, 3.4, lambda: (case(*shape) for shape in SHAPES))
