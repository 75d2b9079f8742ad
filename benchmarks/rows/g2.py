"""Matrix products that are ragged, thin or deep."""

from collections.abc import Iterator

from benchmarks import gpu, matmuls
from benchmarks.harness import Case

SHAPES = [
    (1000, 3000, 520),
    (4097, 4104, 4096),
    (1024, 50257, 768),
    (512, 512, 32768),
    (1, 4096, 4096),
    (16, 4096, 4096),
    (128, 4096, 4096),
]


def cases() -> Iterator[Case]:
    for m, n, k in SHAPES:
        yield matmuls.case(m, n, k)
    yield matmuls.case(512, 512, 64, batch=96)


ROW = gpu.row("awkward matmul", 0.85, 1.00, cases)
