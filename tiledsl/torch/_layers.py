"""Each layer is a kernel of the library with a backward rule."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from tiledsl import kernels
from tiledsl.errors import ArgumentError
from tiledsl.runtime.kernel import Kernel, kernel_of


def with_rule(kernel: Kernel, rule: Callable[..., object]) -> Kernel:
    """A copy, so that importing this module leaves the library's own kernel as it was."""
    copy = kernel_of(kernel.definition)
    copy.backward(rule)
    return copy


def over_rows(product: Callable[..., Tensor], x: Tensor, *args: object, **kwargs: object) -> Tensor:
    """Applies a product of matrices to an `x` with any leading axes."""
    leading = x.shape[:-1]
    y = product(x.reshape(math.prod(leading), *x.shape[-1:]), *args, **kwargs)
    return y.view(*leading, y.shape[1])


def _attention_rule(
    do: Tensor, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, scale: float, causal: bool
) -> tuple[Tensor | None, ...]:
    return *kernels.attention_backward(do, q, k, v, o, lse, scale=scale, causal=causal), None


def _linear_rule(
    dy: Tensor, x: Tensor, w: Tensor, bias: Tensor | None
) -> tuple[Tensor | None, ...]:
    dx = kernels.matmul(dy, w) if x.requires_grad else None
    dw = kernels.matmul(dy.T, x) if w.requires_grad else None
    return dx, dw, dy.sum(0) if bias is not None and bias.requires_grad else None, None


_attention = with_rule(kernels.attention, _attention_rule)
_cross_entropy = with_rule(kernels.cross_entropy, kernels.cross_entropy_backward)
_layer_norm = with_rule(kernels.layer_norm, kernels.layer_norm_backward)
_linear = with_rule(kernels.linear, _linear_rule)
_rms_norm = with_rule(kernels.rms_norm, kernels.rms_norm_backward)
_softmax = with_rule(kernels.softmax, kernels.softmax_backward)
_swiglu = with_rule(kernels.swiglu, kernels.swiglu_backward)


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, scale: float | None = None
) -> Tensor:
    """`q` is `[B, H, S, D]`, and `k` and `v` are `[B, G, L, D]`, where `G` divides `H`.

    Under `causal` the queries stand at the last `S` of the `L` positions.
    """
    return _attention(q, k, v, scale=scale, causal=causal)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _layer_norm(x, weight, bias, eps=eps)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """Over the last axis."""
    return _rms_norm(x, weight, eps=eps)


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    return _softmax(x)


def swiglu(x: Tensor) -> Tensor:
    """`silu(gate) * up`, where `gate` and `up` are the halves of the last axis."""
    return _swiglu(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for any leading axes of `x`."""
    return over_rows(_linear, x, weight, bias=bias)


def cross_entropy(
    logits: Tensor, labels: Tensor, reduction: Literal["mean", "sum", "none"] = "mean"
) -> Tensor:
    """The classes are on the last axis. A negative label is ignored. The loss is `float32`."""
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f'`reduction` must be "mean", "sum" or "none", but is {reduction!r}')
    losses = _cross_entropy(logits, labels)
    # The kernel reads 0 for a label past the last class, which would pass for a plausible loss.
    losses = torch.where(labels < logits.shape[-1], losses, torch.nan)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (labels >= 0).sum()
