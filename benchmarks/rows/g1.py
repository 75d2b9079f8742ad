"""Large matrix products."""

from collections.abc import Iterator

from benchmarks import gpu, matmuls
from benchmarks.harness import Case

SHAPES = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (4096, 4096, 14336)]


def cases() -> Iterator[Case]:
    for m, n, k in SHAPES:
        for dtype in ("bfloat16", "float16"):
            for transposed in (True, False):
                yield matmuls.case(m, n, k, dtype, transposed)


ROW = gpu.row("bf16 and f16 matmul", 0.96, 1.05, cases)
