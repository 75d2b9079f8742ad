"""Linear layers whose weights are quantized or sparse. The weights are frozen, as in QLoRA."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tiledsl import kernels
from tiledsl.errors import ArgumentError
from tiledsl.formats.quantized import Quantized
from tiledsl.formats.sparse import Sparse24
from tiledsl.ir.dtypes import f8e4m3
from tiledsl.torch._layers import over_rows, with_rule


def _sparse_rule(dy: Tensor, w: Sparse24) -> tuple[Tensor | None, ...]:
    # The pattern runs along the other axis, so this product cannot use it.
    return kernels.matmul(dy, w._elements), None


_int4_linear = with_rule(kernels.int4_linear, kernels.narrow.int4_linear_backward)
_sparse_linear = with_rule(kernels.sparse_linear, _sparse_rule)


class _Fp8Linear(torch.autograd.Function):  # type: ignore[misc]
    """Two kernels with one gradient, which passes straight through the rounding between them."""

    @staticmethod
    def forward(context: Any, x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(codes, scales)
        y = kernels.scaled_fp8_linear(*kernels.quantize_fp8(x), codes, scales)
        # Torch 2.11 compiles a zero gradient for the result of a `to` that changes nothing.
        return y if y.dtype == x.dtype else y.to(x.dtype)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return kernels.narrow.scaled_fp8_linear_backward(dy, *context.saved_tensors), None, None


def int4_linear(x: Tensor, weight: Quantized, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight from `tile.quantize(w, i4, 128)`."""
    return _biased(over_rows(_int4_linear, x, weight), bias)


def fp8_linear(x: Tensor, weight: Quantized, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight from `tile.quantize(w, f8e4m3, (128, 128))`.

    It rounds `x` to `f8e4m3`, with a scale for each 128 of a row, and the product to `bfloat16`.
    """
    group = (kernels.narrow.GROUP,) * 2
    if not (isinstance(weight, Quantized) and weight.dtype is f8e4m3 and weight.group == group):
        raise ArgumentError(
            f"fp8_linear: `weight` must come from tile.quantize(..., f8e4m3, {group}), "
            f"but is a {weight._format if isinstance(weight, Quantized) else type(weight).__name__}"
        )
    return _biased(over_rows(_Fp8Linear.apply, x, weight.codes, weight.scales), bias)


def sparse_linear(x: Tensor, weight: Sparse24, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight from `tile.sparse24` or `tile.prune24`."""
    return _biased(over_rows(_sparse_linear, x, weight), bias)


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias
