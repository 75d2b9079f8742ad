"""Kernels that memory bounds, on 256 MB of bf16, beside a copy of as many bytes."""

from collections.abc import Callable, Iterator
from typing import Any

import tiledsl as tile
from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import In, Out, bf16, f32, kernels

ELEMENTS = 1 << 27
LENGTHS = (768, 4096, 16384, 131072)
VOCABULARY, HEAD = 128256, 128
M, N = tile.dims("M N")


@tile.kernel
def whole_row_softmax(x: In[bf16, M, N], y: Out[bf16, M, N]):
    for m in tile.grid(tile.blocks(M)):
        rows = x[m, :].astype(f32)
        e = tile.exp(rows - tile.max(rows, axis=1, keepdims=True))
        y[m, :] = e / tile.sum(e, axis=1, keepdims=True)


def streamed(
    name: str, kernel: tile.Kernel, reference: Callable[..., Any], written: int, *arrays: Any
) -> Case:
    moved = written + sum(array.nbytes for array in arrays)
    check = gpu.agrees(
        lambda: reference(*(a.float() if a.is_floating_point() else a for a in arrays))
    )
    return Case(name, gpu.Call(kernel, *arrays), gpu.copy_of(moved), check)


def rotated(x: Any, cos: Any, sin: Any) -> Any:
    (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return gpu.torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


def softmax(n: int) -> Case:
    x = gpu.normal(ELEMENTS // n, n)
    return streamed(f"softmax {n}", kernels.softmax, lambda x: x.softmax(1), x.nbytes, x)


def of_length(n: int) -> Iterator[Case]:
    functional = gpu.torch.nn.functional
    x, weight, bias = gpu.normal(ELEMENTS // n, n), gpu.normal(n), gpu.normal(n)
    size = x.nbytes
    if n <= 16384:
        yield streamed(
            f"softmax of whole rows {n}", whole_row_softmax, lambda x: x.softmax(1), size, x
        )
    yield softmax(n)
    yield streamed(
        f"layer norm {n}",
        kernels.layer_norm,
        lambda x, *affine: functional.layer_norm(x, (n,), *affine),
        size,
        x,
        weight,
        bias,
    )
    yield streamed(
        f"RMS norm {n}",
        kernels.rms_norm,
        lambda x, w: functional.rms_norm(x, (n,), w, 1e-6),
        size,
        x,
        weight,
    )
    yield streamed(
        f"SwiGLU {n}",
        kernels.swiglu,
        lambda x: functional.silu(x[:, : n // 2]) * x[:, n // 2 :],
        size // 2,
        x,
    )
    cos, sin = (gpu.normal(len(x), HEAD // 2, dtype="float32") for _ in range(2))
    yield streamed(f"RoPE {n}", kernels.rope, rotated, size, x.view(1, len(x), -1, HEAD), cos, sin)


def cases() -> Iterator[Case]:
    for n in LENGTHS:
        yield from of_length(n)
    logits = gpu.normal(ELEMENTS // VOCABULARY, VOCABULARY)
    labels = gpu.torch.randint(VOCABULARY, (len(logits),), device=logits.device)
    yield streamed(
        f"cross-entropy {VOCABULARY}",
        kernels.cross_entropy,
        lambda x, y: gpu.torch.nn.functional.cross_entropy(x, y, reduction="none"),
        4 * len(logits),
        logits,
        labels,
    )


ROW = gpu.row("memory-bound kernels", 0.85, 0.95, cases)
