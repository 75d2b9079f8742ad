"""Products whose factors cannot go straight from TMA to the matrix unit, beside the libraries."""

from collections.abc import Iterator

import tiledsl as tile
from benchmarks import gpu, matmuls
from benchmarks.harness import Case
from benchmarks.rows import g11
from tiledsl import In, Out, bf16, f32, kernels

K, M, N = tile.dims("K M N")


@tile.kernel
def narrowing_matmul(a: In[f32, M, K], b: In[f32, N, K], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k].astype(bf16), b[n, k].astype(bf16).T, acc)
        c[m, n] = acc


def narrowing(size: int) -> Case:
    a, b = (gpu.normal(size, size, dtype="float32") for _ in range(2))
    peers = {"cuBLAS": lambda: a.bfloat16() @ b.bfloat16().T}
    ours, check = gpu.Call(narrowing_matmul, a, b), gpu.agrees(lambda: a @ b.T)
    return Case(f"f32 narrowed to bf16, {size}", ours, peers, check, 2 * size**3)


def convolution(side: int, channels: int) -> Case:
    x, w = gpu.normal(32, side, side, channels), gpu.normal(3, 3, channels, channels)
    images = x.permute(0, 3, 1, 2)
    filters = w.permute(3, 2, 0, 1).contiguous(memory_format=gpu.torch.channels_last)

    def in_torch(images, filters):
        return gpu.torch.conv2d(images, filters, padding=1).permute(0, 2, 3, 1)

    return Case(
        f"3x3 convolution, {side}x{side}x{channels}",
        gpu.Call(kernels.conv2d, x, w, padding=1),
        {"cuDNN": lambda: in_torch(images, filters)},
        gpu.agrees(lambda: in_torch(images.float(), filters.float())),
        18 * x.numel() * channels,
    )


def cases() -> Iterator[Case]:
    yield matmuls.case(4096, 4096, 4096, "float32")
    yield narrowing(4096)
    yield matmuls.case(333, 777, 1001)
    yield from (convolution(*sizes) for sizes in ((56, 64), (14, 256)))
    yield from (g11.case(m, 14336, 4096) for m in (64, 256, 4096))


ROW = gpu.row("other products", 0.5, 0.9, cases)
