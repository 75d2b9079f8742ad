"""Large matrix products, beside cuBLAS and Triton."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import gpu, matmuls
from benchmarks.harness import Case

SHAPES = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (4096, 4096, 14336)]


def cases() -> Iterator[Case]:
    from benchmarks.triton_tma import tuned_matmul

    for m, n, k in SHAPES:
        for dtype in ("bfloat16", "float16"):
            for transposed in (True, False):
                case = matmuls.case(m, n, k, dtype, transposed)
                peer = tuned_matmul(*case.ours.args)
                case.check(peer())
                yield replace(case, peers={**case.peers, "Triton": peer})


ROW = gpu.row("bf16 and f16 matmul", 0.96, 1.05, cases)
