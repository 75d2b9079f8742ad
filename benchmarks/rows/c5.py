"""One row of inputs by int4 weights, beside NumPy on the same weights in `f32`."""

from tiledsl.kernels import int4_linear

import tiledsl as tile
from benchmarks.harness import Case, Row
from benchmarks.on_cpu import agrees_with, normal


def cases(n=14336, k=4096):
    x, w = normal(1, k).numpy(), tile.quantize(normal(n, k).numpy(), tile.i4, group=128)
    dense = w.dense()
    yield Case(
        f"1x{n}x{k}",
        lambda: int4_linear(x, w),
        {"NumPy": lambda: x @ dense.T},
        agrees_with(lambda: x.astype("d") @ dense.T),
        flops=2 * n * k,
    )


ROW = Row("int4 weights", 2.5, 6.0, cases, threaded=True)
