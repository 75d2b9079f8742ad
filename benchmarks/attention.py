"""Attention over 16k tokens, and its peers in torch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels

TOKENS, WIDTH = 16384, 2048
BACKENDS = {"cuDNN": "CUDNN_ATTENTION", "FlashAttention-2": "FLASH_ATTENTION"}


@dataclass(frozen=True)
class Shape:
    length: int
    head: int
    causal: bool

    def __str__(self) -> str:
        return f"{self.length} tokens, heads of {self.head}{', causal' * self.causal}"

    def normal(self) -> Any:
        return gpu.normal(TOKENS // self.length, WIDTH // self.head, self.length, self.head)

    @property
    def flops(self) -> float:
        return 4 * TOKENS * self.length * (WIDTH // self.head * self.head) / (1 + self.causal)

    def in_torch(self, backend: str, q: Any, k: Any, v: Any) -> Any:
        attention = gpu.torch.nn.attention
        with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
            return gpu.torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=self.causal
            )

    def precise(self, q: Any, k: Any, v: Any) -> Any:
        return self.in_torch("EFFICIENT_ATTENTION", q.float(), k.float(), v.float())


def shapes() -> Iterator[Shape]:
    return itertools.starmap(Shape, itertools.product((4096, 16384), (64, 128), (False, True)))


def forward(shape: Shape) -> Case:
    q, k, v = (shape.normal() for _ in range(3))
    peers = {name: partial(shape.in_torch, backend, q, k, v) for name, backend in BACKENDS.items()}
    check = gpu.agrees(lambda: shape.precise(q, k, v))
    return Case(
        str(shape),
        gpu.Call(kernels.attention, q, k, v, causal=shape.causal),
        peers,
        check,
        shape.flops,
    )
