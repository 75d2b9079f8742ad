"""The cost of a call, beside NumPy's."""

import numpy as np

import tiledsl as tile
from benchmarks.harness import Case, Row
from tiledsl import In, Out, f32

N = tile.dims("N")


@tile.kernel
def add(x: In[f32, N], y: In[f32, N], z: Out[f32, N]):
    for i in tile.grid(tile.blocks(N)):
        z[i] = x[i] + y[i]


def cases():
    a, b, c = (row.copy() for row in np.random.default_rng(0).random((3, 16), np.float32))
    yield Case(
        "add over 16 elements",
        lambda: add(a, b, c),
        {"NumPy": lambda: np.add(a, b, out=c)},
        lambda result: np.testing.assert_array_equal(result, a + b),
    )


ROW = Row("a call", 0.5, 1.0, cases)
