"""Causal attention in `f32`, beside torch's fused kernel."""

from tiledsl.kernels import attention
from torch.nn.functional import scaled_dot_product_attention as fused

from benchmarks.harness import Case, Row
from benchmarks.on_cpu import agrees_with, normal

HEADS, WIDTH = 12, 64
CHECKED = slice(None), slice(None, None, HEADS - 1)
"""The first head and the last."""


def case(length):
    q, k, v = (normal(1, HEADS, length, WIDTH) for _ in range(3))
    return Case(
        f"{HEADS} heads of {WIDTH}, {length} long",
        lambda: attention(q, k, v, causal=True),
        {"torch": lambda: fused(q, k, v, is_causal=True)},
        agrees_with(
            lambda: fused(*(x[CHECKED].double() for x in (q, k, v)), is_causal=True), part=CHECKED
        ),
        flops=2 * HEADS * length * length * WIDTH,
    )


ROW = Row("causal attention", 0.95, 1.25, lambda: map(case, (1024, 4096)), threaded=True)
