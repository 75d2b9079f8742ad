"""On the CPU: the time and extra memory of ten times the work, and the cost of `REPRODUCIBLE`."""

import multiprocessing
import resource
import sys
import timeit

import numpy as np

import tiledsl as tile
from tiledsl import In, Out, f32, kernels

N = tile.dims("N")
GROUP = 128


def uniform(*shape):
    """Made in place and written in full, so that the process's peak is its present size."""
    return np.random.default_rng(0).random(shape, np.float32)


def matmul(work):
    size = round(2048 * work ** (1 / 3))
    arrays = [uniform(size, size) for _ in range(3)]
    return f"{size}³", lambda: kernels.matmul(*arrays)


def softmax(work):
    x, y = (uniform(round(4096 * work), 4096) for _ in range(2))
    return f"{len(x)}x4096", lambda: kernels.softmax(x, y)


def attention(work):
    length = round(4096 * work**0.5)
    arrays = [uniform(1, 12, length, 64) for _ in range(4)]
    return f"{length} long", lambda: kernels.attention(*arrays, causal=True)


def int4_linear(work):
    n, k = round(14336 * work), 4096
    codes = np.random.default_rng(0).integers(0, 256, (n, k // 2), np.uint8)
    w = tile.Quantized(codes, uniform(n, k // GROUP), group=GROUP, dtype=tile.i4)
    x, y = uniform(1, k), uniform(1, n)
    return f"1x{n}x{k}", lambda: kernels.int4_linear(x, w, y)


def best(call, repeat):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(case, work):
    """In a new process, which first compiles the kernel on a little work."""
    case(1e-3)[1]()
    sizes, call = case(work)
    before = peak_bytes()
    seconds = best(call, 3 if work == 1 else 2)
    extra = (peak_bytes() - before) / 1e6
    print(f"{case.__name__:12} {sizes:16} {seconds * 1e3:9,.1f} ms {extra:6.1f} MB", flush=True)


@tile.kernel
def total(x: In[f32, N], y: Out[f32, ()]):
    for _ in tile.grid(1):
        y[()] = 0
        for n in tile.blocks(N):
            y[()] += tile.sum(x[n])


def reproducible_costs():
    rows, vector, square = uniform(1024, 4096), uniform(4096), uniform(512, 512)
    for kernel, arrays in (
        (kernels.softmax, [rows]),
        (kernels.layer_norm, [rows, vector, vector]),
        (total, [rows.ravel()]),
        (kernels.matmul, [square, square]),
    ):
        strict, output = (
            tile.kernel(requires=[tile.REPRODUCIBLE])(kernel.__wrapped__),
            kernel(*arrays),
        )
        slow, fast = (best(lambda: each(*arrays, output), 8) for each in (strict, kernel))  # noqa: B023
        print(f"{kernel.__name__:12} takes {slow / fast:.1f} times as long if reproducible")


def main():
    for case in (matmul, softmax, attention, int4_linear):
        for work in (1, 10):
            process = multiprocessing.get_context("spawn").Process(
                target=measure, args=(case, work)
            )
            process.start()
            process.join()
    reproducible_costs()


if __name__ == "__main__":
    main()
