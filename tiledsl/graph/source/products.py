"""Kernels around `tile.dot`: products with their prologues and epilogues, and attention."""

from __future__ import annotations

import numpy as np

from tiledsl.graph.algebra import Attention, Contract, Normalizer
from tiledsl.graph.groups import Group
from tiledsl.graph.source.domains import Domain
from tiledsl.graph.source.tiles import Term, literal
from tiledsl.graph.source.values import Body, computing_dtype

_FLOOR = -1e30
"""Below any score, but finite: from `-inf`, a row whose first block is masked would give NaN."""


def product_domain(group: Group) -> Domain:
    node = group.anchor
    assert isinstance(node, Contract)
    return Domain((node.shape[:-2], node.shape[-2:-1], node.shape[-1:], node.left.shape[-1:]))


def write_product(body: Body) -> None:
    group, domain = body.group, body.domain
    body.positions = dict.fromkeys(group.members, domain.position(0, 1, 2))
    *batch, m, n, k = range(len(domain.shape))
    body.spans = [m, k, n]
    for axis, name in zip((m, n, k), "mnk", strict=True):
        body.name(axis, name)
    body.name_others(batch, "b")
    numbered = len(group.products) > 1
    sums = {node: f"acc{i if numbered else ''}" for i, node in enumerate(group.products)}
    with body.scope(body.grid([*batch, m, n])):
        for node, name in sums.items():
            body.code.add(f"{name} = tile.zeros((m, n), {computing_dtype(node.dtype)})")
        with body.scope(body.loop(k)):
            for node, name in sums.items():
                left = body.tile(node.left, domain.coords(0, 1, 3), (m, k))
                right = body.tile(node.right, domain.coords(0, 3, 2), (k, n))
                precision = ', precision="tf32"' if node.tf32 else ""
                body.code.add(f"{name} = tile.dot({left.text}, {right.text}, {name}{precision})")
        for node, name in sums.items():
            body.known[node] = Term(name, (m, n), computing_dtype(node.dtype))
        body.store(group.members, (m, n))


def attention_domain(group: Group) -> Domain:
    node = group.anchor
    assert isinstance(node, Attention)
    _, _, length, depth = node.keys.shape
    sizes = (*node.shape, length) if depth == node.shape[3] else (*node.shape, length, depth)
    return Domain(tuple((size,) for size in sizes))


def write_attention(body: Body) -> None:
    """Never holds a whole row of scores: it rescales its sums whenever a greater score turns up."""
    node, domain, add = body.group.anchor, body.domain, body.code.add
    assert isinstance(node, Attention)
    b, m, h, e, n = range(5)
    d, dtype = 5 if len(domain.shape) > 5 else e, computing_dtype(node.dtype)
    totals = [each for each in body.group.members if isinstance(each, Normalizer)]
    body.positions = dict.fromkeys(body.group.members, domain.position(b, m, h, e))
    body.positions |= dict.fromkeys(totals, domain.position(b, m, h))
    body.spans, body.wholes = list(dict.fromkeys((m, n, d, e))), {d, e}
    for axis, name in {e: "e", d: "d", m: "m", n: "n"}.items():
        body.name(axis, name)
    body.name_others([b], "b")
    body.name_others([h], "h")
    # With a bias, a row whose scores are all hugely negative still has its keys weighed.
    floor = _FLOOR if node.bias is None else float(np.finfo(dtype.numpy).min)
    stop, visible = _causality(body, node)
    with body.scope(body.grid([b, h, m])):
        if node.last is not None:
            last = body.typed(body.value(node.last, domain.coords(b, h, m)))
            if last.axes:
                visible.append(f"n.index <= {body.among(last, (m, n))}")
            else:
                stop = f"min(min({last.text}, N) + 1, {stop})"
        add(f"queries = {body.tile(node.queries, domain.coords(b, h, m, d), (m, d)).text}")
        add(f"peak = tile.full((m, 1), {floor!r}, {dtype})")
        add(f"total = tile.zeros((m, 1), {dtype})")
        add(f"acc = tile.zeros({body.shape((m, e))}, {dtype})")
        with body.scope(f"for n in tile.blocks({stop})"):
            keys = body.tile(node.keys, domain.coords(b, h, n, d), (n, d))
            add(f"scores = tile.dot(queries, {keys.text}.T) * {literal(node.scale, dtype).text}")
            if node.bias is not None:
                bias = body.cast(body.value(node.bias, domain.coords(b, h, m, n)), dtype)
                add(f"scores += {body.among(bias, (m, n))}")
            masks = [body.typed(body.value(mask, domain.coords(b, h, m, n))) for mask in node.masks]
            for test in (*(body.among(mask, (m, n)) for mask in masks), *visible):
                add(f"scores = tile.where({test}, scores, -tile.inf)")
            add("new_peak = tile.maximum(peak, tile.max(scores, axis=1, keepdims=True))")
            add("weights = tile.exp(scores - new_peak)")
            add("decay = tile.exp(peak - new_peak)")
            add("peak = new_peak")
            add("total = total * decay + tile.sum(weights, axis=1, keepdims=True)")
            values = body.tile(node.values, domain.coords(b, h, n, e), (n, e))
            add(f"acc = tile.dot(weights.astype({node.dtype}), {values.text}, acc * decay)")
        # Any key that is seen brings the total to about 1.
        add(f"total = tile.maximum(total, {-1 / _FLOOR:.0e})")
        body.known[node] = body.new("acc * (1 / total)", (m, e), dtype)
        for each in totals:
            body.known[each] = body.new("(peak + tile.log(total))[:, 0]", (m,), dtype)
        body.store((each for each in body.group.members if each not in totals), (m, e))
        body.store(totals, (m,))


def _causality(body: Body, node: Attention) -> tuple[str, list[str]]:
    """Where the keys of the queries `m` end, and which of the keys `n` each of them sees."""
    if node.diagonal is None:
        return "N", []
    if node.diagonal == node.keys.shape[2] - node.shape[1]:
        return "m.stop + (N - M)", ["m.index[:, None] + (N - M) >= n.index"]
    shift = body.parameters.integer(node.diagonal)
    return f"min(m.stop + {shift}, N)", [f"m.index[:, None] + {shift} >= n.index"]
