"""Attention with less usual heads."""

from benchmarks import attention, gpu

SHAPES = [attention.Shape(4096, head, causal) for head in (80, 96, 256) for causal in (False, True)]

ROW = gpu.row("heads of 80, 96 and 256", 0.90, 1.00, lambda: map(attention.forward, SHAPES))
