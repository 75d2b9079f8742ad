"""Matrix products with their epilogues, beside torch's eager and compiled forms."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels


def fused(
    name: str, ours: Callable[..., Any], theirs: Callable[..., Any], flops: int, *arrays: Any
) -> Case:
    compiled = gpu.torch.compile(theirs)
    peers = {"eager": lambda: theirs(*arrays), "torch.compile": lambda: compiled(*arrays)}
    check = gpu.agrees(lambda: theirs(*(array.float() for array in arrays)))
    return Case(name, lambda: ours(*arrays), peers, check, flops)


def cases() -> Iterator[Case]:
    functional = gpu.torch.nn.functional
    m, n, k = 8192, 3072, 768
    yield fused(
        f"bias and GELU {m}x{n}x{k}",
        lambda x, w, bias: kernels.linear(x, w, bias=bias, activation=kernels.gelu),
        lambda x, w, bias: functional.gelu(functional.linear(x, w, bias), approximate="tanh"),
        2 * m * n * k,
        gpu.normal(m, k),
        gpu.normal(n, k, scale=k**-0.5),
        gpu.normal(n),
    )
    m, n, k = 4096, 14336, 4096
    yield fused(
        f"SwiGLU {m}x{n}x{k}",
        kernels.gated_linear,
        lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
        4 * m * n * k,
        gpu.normal(m, k),
        *(gpu.normal(n, k, scale=k**-0.5) for _ in range(2)),
    )


ROW = gpu.row("fused matmul", 1.00, 1.15, cases)
