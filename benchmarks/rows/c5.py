"""One row of inputs by int4 weights, beside NumPy on the same weights in `f32`."""

import numpy as np
from tiledsl.kernels import int4_linear

import tiledsl as tile
from benchmarks.harness import Case, Row
from benchmarks.on_cpu import SAMPLE, agrees_with, normal

GROUP = 128


def cases(n=14336, k=4096):
    x, scales = normal(1, k).numpy(), normal(n, k // GROUP).numpy()
    codes = np.random.default_rng(0).integers(0, 256, (n, k // 2), np.uint8)
    w = tile.Quantized(codes, scales, group=GROUP, dtype=tile.i4)
    dense = w.dense()
    yield Case(
        f"1x{n}x{k}",
        lambda: int4_linear(x, w),
        {"NumPy": lambda: x @ dense.T},
        agrees_with(lambda: x.astype("d") @ dense[SAMPLE].T, part=(0, SAMPLE)),
        flops=2 * n * k,
    )


ROW = Row("int4 weights", 2.5, 6.0, cases, threaded=True)
