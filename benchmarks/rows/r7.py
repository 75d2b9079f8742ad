"""Sorting and selecting along rows, beside torch."""

from collections.abc import Iterator

import tiledsl as tile
from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import In, Out, f32, i64, kernels

M, N = tile.dims("M N")


@tile.kernel
def argsort_rows(x: In[f32, M, N], values: Out[f32, M, N], order: Out[i64, M, N]):
    for m in tile.grid(tile.blocks(M)):
        places = tile.argsort(x[m, :], axis=1)
        values[m, :] = tile.take_along_axis(x[m, :], places, axis=1)
        order[m, :] = places


def case(name: str, kernel: tile.Kernel, theirs, rows: int, columns: int) -> Case:
    x = gpu.normal(rows, columns, dtype="float32")
    same = gpu.agrees(lambda: [theirs(x).values] * 2, 1e-7)
    return Case(
        f"{name}, {rows}x{columns}",
        gpu.Call(kernel, x),
        {"torch": lambda: theirs(x)},
        lambda found: same((found[0], x.gather(1, found[1]))),
    )


def cases() -> Iterator[Case]:
    for shape in ((65536, 256), (8192, 2048)):
        yield case("sort", argsort_rows, lambda x: x.sort(1), *shape)
    for shape in ((4096, 4096), (64, 128256)):
        yield case("top 8", kernels.top_k, lambda x: x.topk(8), *shape)


ROW = gpu.row("sorts and selections", 0.5, 0.9, cases)
