"""Products with a 2:4 sparse factor, beside cuSPARSELt."""

from collections.abc import Iterator

import tiledsl as tile
from benchmarks import cusparselt, gpu
from benchmarks.harness import Case
from tiledsl import SPARSE_2_4, In, Out, Sparse24, bf16, f32, kernels

K, M, N = tile.dims("K M N")
SHAPES = [(8192,) * 3, (14336, 4096, 4096)]


@tile.kernel(requires=[SPARSE_2_4])
def sparse_matmul(a: In[Sparse24[bf16], M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


def case(m: int, n: int, k: int, as_layer: bool) -> Case:
    """A layer computes `x @ a.T`, so its dense factor and its result are both transposed."""
    a = tile.prune24(gpu.normal(m, k, scale=k**-0.5))
    b, c = (gpu.normal(n, rows).T if as_layer else gpu.normal(rows, n) for rows in (k, m))
    peer, expected = cusparselt.product(a.dense(), b, c), a.dense().float() @ b.float()
    gpu.agrees(lambda: expected)(peer())
    ours = gpu.Call(kernels.sparse_linear, b.T, a) if as_layer else gpu.Call(sparse_matmul, a, b)
    check = gpu.agrees(lambda: expected.T if as_layer else expected)
    name = f"{m}x{n}x{k} {'linear' if as_layer else 'matmul'}"
    return Case(name, ours, {"cuSPARSELt": peer}, check, 2 * m * n * k)


def cases() -> Iterator[Case]:
    return (case(*shape, as_layer) for shape in SHAPES for as_layer in (False, True))


ROW = gpu.row("2:4 sparse matmul", 0.85, 1.05, cases)
