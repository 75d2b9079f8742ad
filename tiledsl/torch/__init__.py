"""Differentiable layers, a kernel's call as a torch operator, and reports on compiled models."""

from tiledsl import extras as _extras

_extras.require("torch", "tiledsl.torch", extra="torch")

from tiledsl.torch._backend import FallbackError, report
from tiledsl.torch._layers import (
    attention,
    cross_entropy,
    layer_norm,
    linear,
    rms_norm,
    softmax,
    swiglu,
)
from tiledsl.torch._operators import as_operator, explain_sharding
from tiledsl.torch._quantized import fp8_linear, int4_linear, sparse_linear

__all__ = [
    "FallbackError",
    "as_operator",
    "attention",
    "cross_entropy",
    "explain_sharding",
    "fp8_linear",
    "int4_linear",
    "layer_norm",
    "linear",
    "report",
    "rms_norm",
    "softmax",
    "sparse_linear",
    "swiglu",
]
