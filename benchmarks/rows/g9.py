"""A matmul of `f8e4m3`, beside `torch._scaled_mm` with sums of the same accuracy."""

import tiledsl as tile
from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import In, Out, bf16, f8e4m3, f32, kernels

M, N, K = tile.dims("M N K")


@tile.kernel
def fast_linear(x: In[f8e4m3, M, K], w: In[f8e4m3, N, K], y: Out[bf16, M, N], scale: float):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(x[m, k], w[n, k].T, acc, precision="fast")
        y[m, n] = acc * scale


def case(size: int, fast: bool) -> Case:
    torch, scale = gpu.torch, size**-0.5
    x, w = (gpu.normal(size, size, dtype="float8_e4m3fn") for _ in range(2))
    scales = [torch.tensor(each, device="cuda") for each in (scale, 1.0)]

    def peer() -> object:
        return torch._scaled_mm(x, w.T, *scales, out_dtype=torch.bfloat16, use_fast_accum=fast)

    return Case(
        f"{size}x{size}x{size}, {'fast sums' if fast else 'sums promoted to f32'}",
        gpu.Call(fast_linear, x, w, scale=scale)
        if fast
        else gpu.Call(kernels.fp8_linear, x, w, scale=scale, exact=False),
        {"cuBLAS": peer},
        gpu.agrees(lambda: x.float() @ w.float().T * scale),
        2 * size**3,
    )


ROW = gpu.row(
    "fp8 matmul", 0.90, 1.10, lambda: (case(n, f) for n in (4096, 8192) for f in (False, True))
)
