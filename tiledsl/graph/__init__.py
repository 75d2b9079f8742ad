"""Models as graphs of a small tensor algebra, and their fusion into kernels. It imports no torch.

    from tiledsl import graph as g

    x, w = g.placeholder((Sym("B"), 768), f32), g.constant(weights)
    program = g.Program(g.Graph((x,), (g.gelu(g.matmul(x, w)),)))
    (y,) = program(array)

It is no part of the public interface: `tiledsl.torch` and `tiledsl.onnx` are built on it.
"""

# ruff: noqa: I001, RUF022

from tiledsl.graph.algebra import Graph, GraphError, Input, Node
from tiledsl.graph.program import Program
from tiledsl.graph.maps import (
    absolute, cast, ceil, cos, equal, erf, exp, exp2, expm1, floor, floor_divide, gelu,
    isinf, isnan, left_shift, log, log1p, log2, maximum, minimum, not_equal, power, remainder,
    right_shift, rint, rsqrt, sigmoid, sign, sin, sqrt, tanh, where, widened,
)  # fmt: skip
from tiledsl.graph.products import (
    attention, attention_gradients, convolution, masking_fully, matmul, shared_heads,
    transposed_convolution, windows,
)  # fmt: skip
from tiledsl.graph.reductions import (
    any, argmax, argmin, cumprod, cumsum, log_softmax, max, mean, min, normalize, prod,
    softmax, sum,
)  # fmt: skip
from tiledsl.graph.selections import (
    concatenate, gather, pad, padded_view, scatter, subscripts_along, subscripts_taking, take,
    take_along_axis, wrapped,
)  # fmt: skip
from tiledsl.graph.views import (
    arange, axis_of, broadcast_shapes, broadcast_to, constant, expand_dims, flip, full, indices,
    moveaxis, narrow, permute, placeholder, reshape, transpose, view,
)  # fmt: skip

__all__ = [
    "Graph", "GraphError", "Input", "Node", "Program",
    "absolute", "cast", "ceil", "cos", "equal", "erf", "exp", "exp2", "expm1", "floor",
    "floor_divide", "gelu", "isinf", "isnan", "left_shift", "log", "log1p", "log2", "maximum",
    "minimum", "not_equal", "power", "remainder", "right_shift", "rint", "rsqrt", "sigmoid", "sign",
    "sin", "sqrt", "tanh", "where", "widened",
    "attention", "attention_gradients", "convolution", "masking_fully", "matmul", "shared_heads",
    "transposed_convolution", "windows",
    "any", "argmax", "argmin", "cumprod", "cumsum", "log_softmax", "max", "mean", "min",
    "normalize", "prod", "softmax", "sum",
    "concatenate", "gather", "pad", "padded_view", "scatter", "subscripts_along",
    "subscripts_taking", "take", "take_along_axis", "wrapped",
    "arange", "axis_of", "broadcast_shapes", "broadcast_to", "constant", "expand_dims", "flip",
    "full", "indices", "moveaxis", "narrow", "permute", "placeholder", "reshape", "transpose",
    "view",
]  # fmt: skip
