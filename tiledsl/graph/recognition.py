"""Finds the attention that a model spells out, so that its scores never reach memory.

softmax(q @ k * c + mask) @ v   =>   attention(q, k.T, v, c, mask)
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Container

from tiledsl import numerics
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Contract, Graph, Literal, Map, Node, Reduce, View, rewritten, walk
from tiledsl.graph.maps import cast, where
from tiledsl.graph.products import attention, negated
from tiledsl.graph.views import reshape, transpose, view
from tiledsl.ir import primitives as prim
from tiledsl.ir.expr import ONE

_WIDEST_HEAD = 256
_UNSEEN = -1e9
"""A score that is added to this is lost in its rounding, as it would be if it were replaced."""


def with_attention(graph: Graph) -> Graph:
    """It leaves those products alone whose weights are needed anyway, as for a backward pass."""

    def fused(spared: Container[int]) -> tuple[Graph, set[int]]:
        replaced = set()

        def rule(node: Node) -> Node:
            if isinstance(node, View) and isinstance(node.source, View):
                return view(node.source, node.shape, node.index, node.partial)
            weights = _softmax(node.left) if isinstance(node, Contract) else None
            if isinstance(node, Contract) and weights and weights.serial not in spared:
                replaced.add(weights.serial)
                return _as_attention(node, weights) or node
            return node

        return rewritten(graph, rule), replaced

    trial, replaced = fused(())
    needed = replaced.intersection(node.serial for node in walk(trial.roots))
    return fused(needed)[0] if needed else trial


def _bare(x: Node) -> Node:
    """Without the casts between floats, and the reshapes of its leading axes."""
    match x:
        case Map(primitive=prim.CAST, arguments=(inner,)) if (
            inner.dtype.is_float and x.dtype.bits > 8
        ):
            return _bare(inner)
        case View(source=inner, index=index) if x.shape[-2:] == inner.shape[-2:]:
            same = reshape(inner, x.shape) if x.size == inner.size else inner
            return _bare(inner) if isinstance(same, View) and same.index == index else x
    return x


def _of_rows(x: Node, primitive: object, source: Node) -> bool:
    """Whether it is that reduction of each row of `source`, broadcast back."""
    if not (isinstance(x, View) and isinstance(rows := x.source, Reduce)):
        return False
    is_in_place = x.index == ix.identity(source.shape)[:-1]
    return is_in_place and (rows.primitive, rows.source, rows.locates) == (primitive, source, False)


def _broadcast_map(x: Node) -> tuple[object, list[Node]]:
    """The primitive and the arguments of a map, with any view of it moved to those."""
    if isinstance(x, View) and isinstance(inner := x.source, Map):
        return inner.primitive, [view(each, x.shape, x.index) for each in inner.arguments]
    return (x.primitive, list(x.arguments)) if isinstance(x, Map) else (None, [])


def _softmax(x: Node) -> Map | None:
    """The exponentials, if it is what `softmax` makes along the last axis."""
    match _bare(x):
        # A row that sees no key is zeros, as attention makes it too.
        case Map(primitive=prim.SELECT, arguments=(test, Literal(value=0), kept)):
            found = _softmax(kept)
            match _broadcast_map(test):
                case numerics.ISNAN, [tested] if tested is kept:
                    return found
                case prim.EQ, [peak, Literal(value=least)] if found and least == -math.inf:
                    return found if _of_rows(peak, prim.MAXIMUM, _scores(found)) else None
        case Map(primitive=prim.MUL, arguments=(Map(primitive=numerics.EXP) as weights, factor)):
            match _broadcast_map(factor), weights.arguments:
                case (prim.DIV, [Literal(value=1), total]), [Map(primitive=prim.SUB) as shifted]:
                    scores, peak = shifted.arguments
                    if _of_rows(total, prim.ADD, weights) and _of_rows(peak, prim.MAXIMUM, scores):
                        return weights
    return None


def _scores(weights: Map) -> Node:
    return weights.operands[0].operands[0]


def _unscaled(x: Node) -> tuple[Node, float]:
    match x:
        case Map(
            primitive=prim.MUL, arguments=(inner, Literal(value=c)) | (Literal(value=c), inner)
        ):
            return (inner, c) if 0 < c < math.inf else (x, 1)
        case Map(primitive=prim.DIV, arguments=(inner, Literal(value=c))) if 0 < c < math.inf:
            return inner, 1 / c
    return x, 1


def _terms(x: Node, scale: float = 1, depth: int = 8) -> tuple[Contract, float, list[Node]] | None:
    """The product behind these scores, its scale, and what masks them or is added to them."""
    x = _bare(x)
    if isinstance(x, Contract):
        return x, scale, []
    inner, factor = _unscaled(x)
    readings: list[tuple[Node, list[Node]]] = [(inner, [])] if inner is not x else []
    match x:
        case Map(primitive=prim.ADD, arguments=(a, b)):
            readings = [(a, [b * scale]), (b, [a * scale])]
        case Map(primitive=prim.SELECT, arguments=(test, kept, Literal() as fill)):
            readings = [(kept, [mask]) for mask in _masks(test, fill, scale)]
        case Map(primitive=prim.SELECT, arguments=(test, Literal() as fill, kept)):
            readings = [(kept, [mask]) for mask in _masks(negated(test), fill, scale)]
    for scores, masks in readings if depth else ():
        if found := _terms(scores, scale * factor, depth - 1):
            return found[0], found[1], found[2] + masks
    return None


def _masks(is_seen: Node, fill: Literal, scale: float) -> list[Node]:
    if fill.value == -math.inf:
        return [is_seen]
    return [where(is_seen, 0, fill) * scale] if fill.value * scale <= _UNSEEN else []


def _factor(x: Node, narrows: bool, unscales: bool) -> tuple[Node, float]:
    """What it was before it was widened and scaled, and that scale."""
    inner, scale = _unscaled(x) if unscales else (x, 1)
    match x:
        case View(source=source):
            inner, scale = _factor(source, narrows, unscales)
            return view(inner, x.shape, x.index, x.partial), scale
        case Map(primitive=prim.CAST, arguments=(source,)) if narrows and source.dtype.bits == 16:
            return source if source.dtype.is_float else x, 1
    if inner is x:
        return x, 1
    inner, more = _factor(inner, narrows, unscales)
    return inner, scale * more


def _as_attention(node: Contract, weights: Map) -> Node | None:
    if (terms := _terms(_scores(weights))) is None:
        return None
    product, scale, others = terms
    given = product.left, transpose(product.right), node.right
    if any((x.shape[-1].constant or math.inf) > _WIDEST_HEAD for x in given):
        return None
    *batch, heads = (ONE, *weights.shape[:-2])
    lead = ix.product(batch), heads
    for narrows in (True, False):
        (q, a), (k, b), (v, _) = (_factor(x, narrows, i < 2) for i, x in enumerate(given))
        if q.dtype is k.dtype is v.dtype:
            q, k, v, *others = (reshape(x, (*lead, *x.shape[-2:])) for x in (q, k, v, *others))
            whole = attention(q, k, v, scale * a * b, _one_mask(others, weights))[0]
            return reshape(cast(whole, node.dtype), node.shape)
    return None


def _one_mask(parts: list[Node], weights: Node) -> Node | None:
    tests = [part for part in parts if not part.dtype.is_float]
    biases = [part for part in parts if part.dtype.is_float]
    is_seen: Node | None = functools.reduce(operator.and_, tests) if tests else None
    if not biases:
        return is_seen
    bias: Node = biases[0]
    for other in biases[1:]:
        bias = cast(bias, weights.dtype) + cast(other, weights.dtype)
    return where(is_seen, bias, -math.inf) if is_seen else bias
