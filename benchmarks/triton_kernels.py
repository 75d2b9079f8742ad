"""Plain Triton kernels, as peers for the cost of a launch and of a first call.

They take contiguous tensors whose sizes the blocks divide, and are not tuned.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, z, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < size
    tl.store(z + places, tl.load(x + places, inside) + tl.load(y + places, inside), inside)


@triton.jit
def _matmul_kernel(a, b, c, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        acc = tl.dot(tl.load(a + m * K + k[None, :]), tl.load(b + k[:, None] * N + n), acc)
    tl.store(c + m * N + n, acc.to(c.dtype.element_ty))


@triton.jit
def _attention_kernel(q, k, v, o, S, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(1) * S * D + tl.arange(0, BLOCK)[:, None] * D + tl.arange(0, D)[None, :]
    own = block + tl.program_id(0) * BLOCK * D
    queries = tl.load(q + own)
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    total, acc = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK, D), tl.float32)
    for start in range(0, S, BLOCK):
        scores = tl.dot(queries, tl.trans(tl.load(k + block + start * D))) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        values = tl.load(v + block + start * D)
        acc = tl.dot(weights.to(values.dtype), values, acc * decay[:, None])
        peak = new_peak
    tl.store(o + own, (acc / total[:, None]).to(o.dtype.element_ty))


def add(x, y):
    z = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, z, x.numel(), BLOCK=1024)
    return z


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty((m, n))
    _matmul_kernel[(m // 128, n // 128)](a, b, c, n, k, BLOCK=128, DEPTH=64, num_warps=8)
    return c


def attention(q, k, v):
    (batch, heads, length, size), o = q.shape, torch.empty_like(q)
    _attention_kernel[(length // 128, batch * heads)](
        q, k, v, o, length, size**-0.5, D=size, BLOCK=128, num_warps=8, num_stages=2
    )
    return o
