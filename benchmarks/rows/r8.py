"""Large products whose sizes fill no whole waves of round tiles, or misalign their rows."""

from benchmarks import gpu, matmuls

SHAPES = [(n, n, n) for n in (2560, 3000, 5000)] + [(4096, 4096, k) for k in (4100, 4098, 4097)]

ROW = gpu.row("sizes that are not round", 0.85, 1.00, lambda: (matmuls.case(*s) for s in SHAPES))
