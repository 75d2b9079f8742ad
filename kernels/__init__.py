"""A library of kernels. `tiledsl.kernels.reference` says in NumPy what each one computes."""

from tiledsl.kernels.activations import gelu, relu, silu, swiglu, swiglu_backward
from tiledsl.kernels.convolutions import conv2d
from tiledsl.kernels.decoding import paged_attention
from tiledsl.kernels.embeddings import embedding, embedding_backward, rope
from tiledsl.kernels.experts import grouped_linear, mixture_of_experts
from tiledsl.kernels.matrices import batched_matmul, gated_linear, linear, matmul, transpose
from tiledsl.kernels.narrow import (
    fp8_linear,
    int4_linear,
    quantize_fp8,
    scaled_fp8_linear,
    sparse_linear,
)
from tiledsl.kernels.normalization import (
    layer_norm,
    layer_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from tiledsl.kernels.probabilities import (
    cross_entropy,
    cross_entropy_backward,
    softmax,
    softmax_backward,
)
from tiledsl.kernels.sampling import sample, top_k
from tiledsl.kernels.scans import cumsum, linear_attention, selective_scan
from tiledsl.kernels.softmax_attention import attention, attention_backward, packed_attention
from tiledsl.kernels.training import adamw, dropout

__all__ = [
    "adamw",
    "attention",
    "attention_backward",
    "batched_matmul",
    "conv2d",
    "cross_entropy",
    "cross_entropy_backward",
    "cumsum",
    "dropout",
    "embedding",
    "embedding_backward",
    "fp8_linear",
    "gated_linear",
    "gelu",
    "grouped_linear",
    "int4_linear",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_attention",
    "matmul",
    "mixture_of_experts",
    "packed_attention",
    "paged_attention",
    "quantize_fp8",
    "relu",
    "rms_norm",
    "rms_norm_backward",
    "rope",
    "sample",
    "scaled_fp8_linear",
    "selective_scan",
    "silu",
    "softmax",
    "softmax_backward",
    "sparse_linear",
    "swiglu",
    "swiglu_backward",
    "top_k",
    "transpose",
]
