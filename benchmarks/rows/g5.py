"""Attention, forward."""

from benchmarks import attention, gpu

ROW = gpu.row("attention forward", 1.00, 1.15, lambda: map(attention.forward, attention.shapes()))
