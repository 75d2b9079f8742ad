"""The fused attention operators, among which torch has already chosen by device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tiledsl import graph as g
from tiledsl.graph import Node
from tiledsl.graph import indexing as ix
from tiledsl.ir.expr import Coord
from tiledsl.torch._lowerings.table import Result, aten, fixed, lowers

Results = Sequence[Result | None]
_CUDNN_UNSEEN = -65504.0
"""What some versions of torch make of a mask's False, since cuDNN mishandled infinity."""


def _scale(q: Node, scale: float | None, dropout: float) -> float:
    if dropout:
        raise g.GraphError("it has dropout, whose random numbers are torch's")
    return float(fixed(q.shape[3].constant or q.shape[3]) ** -0.5 if scale is None else scale)


def _forward(
    results: Results, q: Node, k: Node, v: Node, bias: Node | None, dropout: float, causal: bool,
    scale: float | None,
) -> list[Node | None]:  # fmt: skip
    """After the first two results come those that only torch's own backward operator would read."""
    out, totals = g.attention(q, k, v, _scale(q, scale, dropout), bias, 0 if causal else None)
    found: list[Node | None] = [
        out,
        *(g.full(r.shape, 0, r.dtype) if r else None for r in results[1:]),
    ]
    if (wanted := results[1]) and wanted.shape[2:] and ix.product(wanted.shape).constant != 0:
        # Some operators round the number of queries up, and some add an axis.
        padded = g.pad(totals, [(0, 0), (0, 0), (0, wanted.shape[2] - q.shape[2])])
        found[1] = g.reshape(padded, wanted.shape)
    return found


def _backward(
    do: Node, q: Node, k: Node, v: Node, out: Node, totals: Node, bias: Node | None, dropout: float,
    causal: bool, scale: float | None,
) -> list[Node]:  # fmt: skip
    """The last result is the gradient of the scores. With a bias, the others are made from it."""
    factor, (batch, heads, length, _) = _scale(q, scale, dropout), q.shape
    keys, values = (g.shared_heads(each, batch, heads) for each in (k, v))
    scores = g.widened(g.matmul(q, g.transpose(keys))) * factor
    scores = scores if bias is None else scores + g.cast(bias, scores.dtype)
    if causal:
        query, key = (g.indices(scores.shape, Coord(axis)) for axis in (2, 3))
        scores = g.where(key <= query, scores, -math.inf)
    totals = g.reshape(g.narrow(totals, 2, 0, length), (batch, heads, length, 1))
    weights = g.cast(g.exp(scores - totals), q.dtype)
    mean = g.sum(g.widened(do) * g.widened(out), 3, keepdims=True)
    dweights = g.widened(g.matmul(do, g.transpose(values)))
    dscores = g.cast(g.widened(weights) * (dweights - mean), q.dtype)

    def shared(factors: Node, other: Node, like: Node) -> Node:
        """The heads that share one of `like` are more rows of its sum."""
        rows = (batch, like.shape[1], ix.floordiv(heads, like.shape[1]) * length)
        factors, other = (g.reshape(x, (*rows, x.shape[3])) for x in (factors, other))
        return g.matmul(g.transpose(factors), other)

    if bias is None and q.shape[3] == v.shape[3] and k.shape[:2] == v.shape[:2]:
        totals, mean = g.reshape(totals, q.shape[:3]), g.reshape(mean, q.shape[:3])
        return [*g.attention_gradients(do, q, k, v, totals, mean, factor, causal), dscores]
    return [
        g.matmul(dscores, keys) * factor,
        shared(dscores, q, k) * factor,
        shared(weights, do, v),
        dscores,
    ]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu, aten._scaled_dot_product_flash_attention)
def _flash(
    results: Results, q: Node, k: Node, v: Node, dropout_p: float = 0, is_causal: bool = False,
    return_debug_mask: bool = False, *, attn_mask: Node | None = None, scale: float | None = None,
) -> list[Node | None]:  # fmt: skip
    return _forward(results, q, k, v, attn_mask, dropout_p, is_causal, scale)


@lowers(aten._scaled_dot_product_efficient_attention)
def _efficient(
    results: Results, q: Node, k: Node, v: Node, bias: Node | None, compute_log_sumexp: bool,
    dropout_p: float = 0, is_causal: bool = False, return_debug_mask: bool = False, *,
    scale: float | None = None,
) -> list[Node | None]:  # fmt: skip
    return _forward(results, q, k, v, bias, dropout_p, is_causal, scale)


@lowers(aten._scaled_dot_product_cudnn_attention)
def _cudnn(
    results: Results, q: Node, k: Node, v: Node, bias: Node | None, compute_log_sumexp: bool,
    dropout_p: float = 0, is_causal: bool = False, return_debug_mask: bool = False, *,
    scale: float | None = None,
) -> list[Node | None]:  # fmt: skip
    # A backward pass would take the bias as it is, and must find the same totals.
    if bias is not None and not compute_log_sumexp:
        bias = g.masking_fully(bias, _CUDNN_UNSEEN)
    return _forward(results, q, k, v, bias, dropout_p, is_causal, scale)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _cpu_backward(
    results: Results, *operands: Any, attn_mask: Node | None = None, scale: float | None = None
) -> list[Node]:
    do, q, k, v, out, totals, dropout, causal = operands
    return _backward(do, q, k, v, out, totals, attn_mask, dropout, causal, scale)[:3]


@lowers(aten._scaled_dot_product_flash_attention_backward)
def _flash_backward(results: Results, *operands: Any, scale: float | None = None) -> list[Node]:
    do, q, k, v, out, totals, *_, dropout, causal, _seed, _offset = operands
    return _backward(do, q, k, v, out, totals, None, dropout, causal, scale)[:3]


@lowers(aten._scaled_dot_product_efficient_attention_backward)
def _efficient_backward(results: Results, *operands: Any, scale: float | None = None) -> list[Node]:
    do, q, k, v, bias, out, totals, _seed, _offset, dropout, _wanted, *causal = operands
    return _backward(do, q, k, v, out, totals, bias, dropout, any(causal), scale)


@lowers(aten._scaled_dot_product_cudnn_attention_backward)
def _cudnn_backward(results: Results, *operands: Any, scale: float | None = None) -> list[Node]:
    do, q, k, v, out, totals, _seed, _offset, bias, *_, dropout, causal = operands
    return _backward(do, q, k, v, out, totals, bias, dropout, causal, scale)[:3]
