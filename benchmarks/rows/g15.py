"""The schedule that the model picks, beside the best of all that it chose from."""

from functools import partial

from benchmarks import attention, gpu, matmuls, search
from benchmarks.rows import g3, g4

MAKERS = [
    partial(matmuls.case, 2048, 2048, 2048),
    partial(matmuls.case, 4096, 4096, 4096),
    partial(matmuls.case, 1000, 3000, 520),
    partial(matmuls.case, 4097, 4104, 4096),
    partial(matmuls.case, 128, 4096, 4096),
    g3.with_gelu,
    partial(g4.softmax, 4096),
    partial(attention.forward, attention.Shape(4096, 64, causal=True)),
    partial(attention.forward, attention.Shape(4096, 128, causal=False)),
]

ROW = gpu.row("untuned schedule", 0.90, 0.97, lambda: map(search.against_search, MAKERS))
