"""Kernels over rows, beside torch eager and `torch.compile`, which needs a C++ compiler."""

import functools

import torch
from torch.nn import functional

import tiledsl as tile
from benchmarks.harness import Case, Row
from benchmarks.on_cpu import SAMPLE, agrees_with, normal
from examples.quickstart import softmax
from tiledsl import In, Out, f32, kernels

M, N = tile.dims("M N")
SHAPES = [(4096, 4096), (32768, 768)]


@tile.kernel
def bias_gelu(x: In[f32, M, N], bias: In[f32, N], y: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = kernels.gelu(x[m, n] + bias[n])


OPERATIONS = {
    "softmax": (softmax, 0, lambda x: torch.softmax(x, -1)),
    "layer norm": (kernels.layer_norm, 2, lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
    "RMS norm": (kernels.rms_norm, 1, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)),
    "bias and GELU": (bias_gelu, 1, lambda x, b: functional.gelu(x + b, approximate="tanh")),
}


@functools.cache
def matrices(rows, columns):
    return normal(rows, columns), normal(rows, columns)


def case(name, rows, columns):
    kernel, vectors, function = OPERATIONS[name]
    x, y = matrices(rows, columns)
    inputs = [x, *(normal(columns) for _ in range(vectors))]
    sample = [each.double() for each in (x[SAMPLE], *inputs[1:])]
    y.zero_()
    compiled = torch.compile(lambda y, *inputs: y.copy_(function(*inputs)), dynamic=False)
    eager = (lambda x: torch.softmax(x, -1, out=y)) if name == "softmax" else function
    return Case(
        f"{name} {rows}x{columns}",
        lambda: kernel(*inputs, y),
        {"eager": lambda: eager(*inputs), "torch.compile": lambda: compiled(y, *inputs)},
        agrees_with(lambda: function(*sample), part=SAMPLE),
    )


def cases():
    return (case(name, *shape) for name in OPERATIONS for shape in SHAPES)


ROW = Row("softmax, norms, bias and GELU", 1.00, 1.25, cases, threaded=True)
