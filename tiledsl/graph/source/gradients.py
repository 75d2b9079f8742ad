"""Kernels for the gradients of attention, which compute its weights again, block by block."""

from __future__ import annotations

from tiledsl.graph.algebra import Node, Reweighed
from tiledsl.graph.groups import Group
from tiledsl.graph.source.domains import Domain
from tiledsl.graph.source.tiles import Term, literal
from tiledsl.graph.source.values import Body, computing_dtype


def gradient_domain(group: Group) -> Domain:
    node = group.anchor
    assert isinstance(node, Reweighed)
    return Domain(tuple((size,) for size in (*node.shape, node.columns.shape[2])))


def write_gradient(body: Body) -> None:
    node, domain, add = body.group.anchor, body.domain, body.code.add
    assert isinstance(node, Reweighed)
    b, m, h, d, n = range(5)
    dtype, query = computing_dtype(node.dtype), n if node.is_turned else m
    body.positions = dict.fromkeys(body.group.members, domain.position(b, m, h, d))
    body.spans, body.wholes = [m, n, d], {d}
    for axis, name in {d: "d", m: "m", n: "n"}.items():
        body.name(axis, name)
    body.name_others([b], "b")
    body.name_others([h], "h")

    def matrix(operand: Node, axis: int) -> str:
        return body.tile(operand, domain.coords(b, h, axis, d), (axis, d)).text

    def line(operand: Node) -> str:
        term = body.cast(body.value(operand, domain.coords(b, h, query)), dtype)
        return body.among(term, (m, n))

    ends, order = ("min(m.start, N), N", "<=") if node.is_turned else ("min(m.stop, N)", ">=")
    with body.scope(body.grid([b, h, m])):
        add(f"rows = {matrix(node.rows, m)}")
        if node.slopes:
            add(f"left = {matrix(node.slopes[0], m)}")
        # What is loaded here is not loaded again in the loop.
        for each in () if node.is_turned else (node.totals, *node.slopes[2:]):
            line(each)
        add(f"acc = tile.zeros({body.shape((m, d))}, {dtype})")
        with body.scope(f"for n in tile.blocks({ends if node.is_causal else 'N'})"):
            scores = f"tile.dot(rows, {matrix(node.columns, n)}.T)"
            scale = literal(node.scale, dtype).text
            add(f"weights = tile.exp({scores} * {scale} - {line(node.totals)})")
            if node.is_causal:
                add(f"weights = tile.where(m.index[:, None] {order} n.index, weights, 0)")
            if node.slopes:
                _, right, means = node.slopes
                add(f"weights *= tile.dot(left, {matrix(right, n)}.T) - {line(means)}")
            add(f"acc = tile.dot(weights.astype({node.dtype}), {matrix(node.values, n)}, acc)")
        body.known[node] = Term("acc", (m, d), dtype)
        body.store(body.group.members, (m, d))
