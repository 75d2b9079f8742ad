"""Matrix products with their epilogues, beside torch's eager and compiled forms."""

from collections.abc import Callable
from typing import Any

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels


def fused(name: str, ours: gpu.Call, theirs: Callable[..., Any], flops: int, *arrays: Any) -> Case:
    peers = {"eager": lambda: theirs(*arrays), **gpu.compiled("torch.compile", theirs, *arrays)}
    check = gpu.agrees(lambda: theirs(*(array.float() for array in arrays)))
    return Case(name, ours, peers, check, flops)


def with_gelu(m: int = 8192, n: int = 3072, k: int = 768) -> Case:
    def theirs(x: Any, w: Any, bias: Any) -> Any:
        functional = gpu.torch.nn.functional
        return functional.gelu(functional.linear(x, w, bias), approximate="tanh")

    x, w, bias = gpu.normal(m, k), gpu.normal(n, k, scale=k**-0.5), gpu.normal(n)
    ours = gpu.Call(kernels.linear, x, w, bias=bias, activation=kernels.gelu)
    return fused(f"bias and GELU {m}x{n}x{k}", ours, theirs, 2 * m * n * k, x, w, bias)


def with_gate(m: int = 4096, n: int = 14336, k: int = 4096) -> Case:
    def theirs(x: Any, gate: Any, up: Any) -> Any:
        return gpu.torch.nn.functional.silu(x @ gate.T) * (x @ up.T)

    arrays = gpu.normal(m, k), *(gpu.normal(n, k, scale=k**-0.5) for _ in range(2))
    ours = gpu.Call(kernels.gated_linear, *arrays)
    return fused(f"SwiGLU {m}x{n}x{k}", ours, theirs, 4 * m * n * k, *arrays)


ROW = gpu.row("fused matmul", 1.00, 1.15, lambda: (make() for make in (with_gelu, with_gate)))
