"""An `f32` matrix product, beside NumPy's OpenBLAS and torch."""

import numpy as np
import torch
from tiledsl.kernels import matmul

from benchmarks.harness import Case, Row
from benchmarks.on_cpu import agrees_with, normal

SHAPES = [
    (512, 512, 512),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (1000, 3000, 520),
    (128, 3072, 768),
    (1, 4096, 4096),
]


def case(m, n, k):
    tensors = normal(m, k), normal(k, n), normal(m, n)
    a, b, c = (tensor.numpy() for tensor in tensors)
    return Case(
        f"{m}x{n}x{k}",
        lambda: matmul(a, b, c),
        {
            "NumPy": lambda: np.matmul(a, b, out=c),
            "torch": lambda: torch.mm(*tensors[:2], out=tensors[2]),
        },
        agrees_with(lambda: a.astype(np.float64) @ b.astype(np.float64)),
        flops=2 * m * n * k,
    )


ROW = Row("f32 matmul", 0.90, 1.05, lambda: (case(*shape) for shape in SHAPES), threaded=True)
