"""Rows of tokens by the weights of their experts, beside `torch._grouped_mm`."""

import itertools

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels

SHAPES = [
    (8, 8192, 4096, 4096),
    (8, 512, 14336, 4096),
    (64, 32768, 1536, 2048),
    (64, 2048, 2048, 2048),
]


def case(experts: int, m: int, n: int, k: int) -> Case:
    torch = gpu.torch
    x, w = gpu.normal(m, k), gpu.normal(experts, n, k, scale=k**-0.5)
    # The experts' shares are log-normal: the busiest has several times the mean.
    shares = torch.randn(experts, generator=torch.Generator().manual_seed(0)).softmax(0)
    edges = [0, *(shares.cumsum(0)[:-1] * m).int().tolist(), m]
    offsets = torch.tensor(edges, dtype=torch.int32, device="cuda")
    ends, spans = offsets[1:].clone(), list(itertools.pairwise(edges))
    y = torch.empty(m, n, dtype=x.dtype, device="cuda")

    def precise() -> object:
        return torch.cat([x[a:b].float() @ w[e].float().T for e, (a, b) in enumerate(spans)])

    return Case(
        f"{experts} experts, {m}x{n}x{k}",
        gpu.Call(kernels.grouped_linear, x, w, offsets, y),
        {"torch": lambda: torch._grouped_mm(x, w.mT, offs=ends)},
        gpu.agrees(precise),
        2 * m * n * k,
    )


ROW = gpu.row("grouped matmul", 0.90, 1.10, lambda: itertools.starmap(case, SHAPES))
