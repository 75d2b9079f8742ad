"""Attention compiled for sm_80 and run on Hopper, beside a peer with the same instructions."""

from collections.abc import Iterator

from benchmarks import attention, gpu
from benchmarks.harness import Case
from benchmarks.rows.r3 import for_sm_80


def cases() -> Iterator[Case]:
    return (for_sm_80(attention.forward(shape), "FlashAttention-2") for shape in attention.shapes())


ROW = gpu.row("attention by mma.sync", 0.90, 1.00, cases)
