"""Finds the attention that exporters spell out, so that its scores never reach memory.

MatMul(Softmax(MatMul(q, k) / c + mask), v)   =>   attention(q, k.T, v, 1 / c, mask)
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from tiledsl import graph as g
from tiledsl import numerics
from tiledsl.graph.algebra import Contract, Literal, Map, Node
from tiledsl.ir import primitives as prim


def as_attention(weights: Node, values: Node, softmaxes: Mapping[Node, Node]) -> Node | None:
    """`weights @ values`, if it is that. `softmaxes` has the scores behind each softmax of rows."""
    match weights:
        # torch writes this for the queries that see no key, which attention gives zeros anyway.
        case Map(
            primitive=prim.SELECT,
            arguments=(Map(primitive=numerics.ISNAN) as test, Literal(value=0), kept),
        ) if test.arguments == (kept,):
            weights = kept
    scores = softmaxes.get(weights)
    if scores is None or scores.rank != 4 or values.shape[:-2] != scores.shape[:2]:
        return None
    readings: list[tuple[Node, Node | None]] = [(scores, None)]
    if isinstance(scores, Map) and scores.primitive is prim.ADD:
        left, right = scores.arguments
        readings = [(left, right), (right, left)]
    for scaled, bias in readings:
        product, scale = _unscaled(scaled)
        if isinstance(product, Contract) and 0 < scale < math.inf:
            return g.attention(product.left, g.transpose(product.right), values, scale, bias)[0]
    return None


def _unscaled(x: Node) -> tuple[Node, float]:
    match x:
        case Map(
            primitive=prim.MUL,
            arguments=(inner, Literal(value=factor)) | (Literal(value=factor), inner),
        ):
            return inner, factor
        case Map(primitive=prim.DIV, arguments=(inner, Literal(value=divisor))) if divisor:
            return inner, 1 / divisor
    return x, 1.0
