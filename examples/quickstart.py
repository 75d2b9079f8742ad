"""Checks a kernel, runs it on this CPU, and shows its speed beside NumPy."""

import timeit

import numpy as np

import tiledsl as tile
from tiledsl import In, Out, f32

M, N = tile.dims("M N")


@tile.kernel
def softmax(x: In[f32, M, N], y: Out[f32, M, N]):
    for m in tile.grid(tile.blocks(M)):
        rows = x[m, :]
        e = tile.exp(rows - tile.max(rows, axis=1, keepdims=True))
        y[m, :] = e / tile.sum(e, axis=1, keepdims=True)


def numpy_softmax(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


def milliseconds(function, x):
    return 1000 * min(timeit.repeat(lambda: function(x), number=1, repeat=10))


def main():
    report = softmax.check("cpu")
    if report.diagnostics:
        raise SystemExit("\n\n".join(map(str, report.diagnostics)))
    print("Proved for all sizes: no access out of bounds, no race, and all of y is written.")

    x = np.random.default_rng(0).standard_normal((2000, 1000), np.float32)
    np.testing.assert_allclose(softmax(x), numpy_softmax(x.astype(np.float64)), rtol=1e-5)
    print(f"It agrees with NumPy on an array of shape {x.shape}.")

    ours, theirs = milliseconds(softmax, x), milliseconds(numpy_softmax, x)
    print(
        f"tiledsl takes {ours:.2f} ms and NumPy {theirs:.2f} ms: {theirs / ours:.1f} times as fast."
    )


if __name__ == "__main__":
    main()
