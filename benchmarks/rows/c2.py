"""Products of `bf16` and of `i8` on AMX, beside torch's oneDNN."""

import torch
from tiledsl.kernels import matmul

import tiledsl as tile
from benchmarks.harness import Case, Row
from benchmarks.on_cpu import SAMPLE, agrees_with, normal
from tiledsl import AMX, In, Out, i8, i32
from tiledsl.capability import load_target

K, M, N = tile.dims("K M N")
SIZES = (2048, 4096)


@tile.kernel(requires=[AMX])
def integer_matmul(a: In[i8, M, K], b: In[i8, K, N], c: Out[i32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), i32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


PRODUCTS = {
    "bf16": (matmul, torch.mm, torch.bfloat16, torch.bfloat16, 2**-8),
    "i8": (integer_matmul, torch._int_mm, torch.int8, torch.int32, 0),
}


def case(name, size):
    kernel, peer, operand, result, tolerance = PRODUCTS[name]
    a, b = ((20 * normal(size, size)).to(operand) for _ in range(2))
    c = torch.empty(size, size, dtype=result)
    return Case(
        f"{name} {size}x{size}x{size}",
        lambda: kernel(a, b, c),
        {"torch": lambda: peer(a, b, out=c)},
        agrees_with(lambda: a[SAMPLE].double() @ b.double(), tolerance, SAMPLE),
        flops=2 * size**3,
    )


ROW = Row(
    "bf16 and i8 matmul",
    0.70,
    1.00,
    lambda: (case(name, size) for name in PRODUCTS for size in SIZES),
    threaded=True,
    unavailable=lambda: None if load_target("cpu").has(AMX) else "this CPU has no AMX",
)
