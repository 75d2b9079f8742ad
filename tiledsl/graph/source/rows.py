"""Kernels that pass along rows: reductions with their producers and consumers, and scans."""

from __future__ import annotations

from contextlib import ExitStack

from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Node, Reduce, Scan
from tiledsl.graph.groups import Group
from tiledsl.graph.layouts import base_of
from tiledsl.graph.reductions import identity_of
from tiledsl.graph.source.domains import Domain, without_ones
from tiledsl.graph.source.elements import row_axis
from tiledsl.graph.source.tiles import Axes, Term, literal
from tiledsl.graph.source.values import Body, computing_dtype
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, Kind, i64, u64
from tiledsl.ir.expr import ONE
from tiledsl.ir.primitives import Primitive

_FUNCTIONS = {prim.ADD: "sum", prim.MUL: "prod", prim.MAXIMUM: "max", prim.MINIMUM: "min"}
_SIGNS = {prim.ADD: "+", prim.MUL: "*"}
_MOST_TAPS = 11
"""The widest of the usual pooling windows and depthwise filters."""


def _running_dtype(primitive: Primitive, dtype: DType) -> DType:
    if primitive in _SIGNS and dtype.is_integer:
        return i64 if dtype.kind is Kind.SIGNED else u64
    return computing_dtype(dtype)


def _name_axes(body: Body) -> tuple[Axes, list[int]]:
    """Gives the axes of a tile with an element for each row, and those of a row's loops."""
    outer, inner = body.domain.axes(0), body.domain.axes(1)
    looped = [axis for axis in outer if body.domain.shape[axis] != ONE]
    rows: Axes = (row_axis(body.domain, looped),) if looped else ()
    along: Axes = (inner[-1],)
    if _is_window(body, looped):
        rows, along = (row_axis(body.domain, looped[:-1]), looped[-1]), ()
    body.spans = [*rows, *along]
    for axis, name in zip(reversed(body.spans), "nm", strict=False):
        body.name(axis, name)
    body.name_others(outer, "i")
    return rows, [*body.name_others(inner, "j"), *along]


def _is_window(body: Body, outer: list[int]) -> bool:
    """Whether a row is a few taps that lie apart. Tiles then run across rows, one tap at a time."""
    domain, inner = body.domain, body.domain.axes(1)
    is_short = (domain.shape[inner[-1]].constant or _MOST_TAPS + 1) <= _MOST_TAPS
    has_neighbours = any(axis in domain.adjacent for axis in outer) or len(inner) > 1
    plain = all(not m.locates for m in body.group.members if isinstance(m, Reduce))
    is_reduced = isinstance(body.group.anchor, Reduce) and plain
    return is_reduced and is_short and has_neighbours and len(outer) > 1


def reduction_domain(group: Group) -> Domain:
    node = group.anchor
    assert isinstance(node, Reduce)
    return without_ones(node.shape, node.source.shape[node.rank :])


def write_reduction(body: Body) -> None:
    """Makes one pass for each reduction that needs the one before, and stores what it can early."""
    group, domain = body.group, body.domain
    wide = [node for node in group.members if node.size != group.anchor.size]
    body.positions = dict.fromkeys(group.members, domain.position(0))
    body.positions |= dict.fromkeys(wide, domain.position(0, 1))
    levels = _levels(body)
    rows, loops = _name_axes(body)
    with body.scope(body.grid(domain.axes(0))):
        for level in range(max(levels.values()) + 1):
            here = [node for node in group.members if levels[node] == level]
            narrow = [node for node in here if node not in wide]
            for node in narrow:
                body.member(node)
            body.store(narrow, rows)
            stored = [node for node in here if node in wide and node in body.partition.stored]
            due = [n for n in group.members if isinstance(n, Reduce) and levels[n] == level + 1]
            running = {node: _begin(body, node, rows) for node in due}
            with ExitStack() as stack:
                for axis in loops if stored or due else ():
                    stack.enter_context(body.scope(body.loop(axis)))
                for node, term in running.items():
                    _accumulate(body, node, term)
                body.store(stored, tuple(body.spans))
            for node, term in running.items():
                found = Term(f"{term.text}_at", rows, i64) if node.locates else term
                body.known[node] = found if node.dtype.is_float else body.cast(found, node.dtype)


def _levels(body: Body) -> dict[Node, int]:
    """After how many passes each member is known."""
    levels: dict[Node, int] = {}

    def level(node: Node) -> int:
        if node not in levels:
            is_read = node in body.partition.stored and node not in body.positions
            before = () if is_read else map(level, map(base_of, node.operands))
            levels[node] = max(before, default=0) + (isinstance(node, Reduce) and not is_read)
        return levels[node]

    return {member: level(member) for member in body.group.members}


def _begin(body: Body, node: Reduce, rows: Axes) -> Term:
    dtype = _running_dtype(node.primitive, node.source.dtype)
    name = f"r{[n for n in body.group.members if isinstance(n, Reduce)].index(node)}"
    start = literal(identity_of(node.primitive, dtype), dtype).text
    body.code.add(f"{name} = tile.full({body.shape(rows)}, {start}, {dtype})")
    if node.locates:
        body.code.add(f"{name}_at = tile.zeros({body.shape(rows)}, i64)")
    return Term(name, rows, dtype)


def _accumulate(body: Body, node: Reduce, running: Term) -> None:
    domain, primitive, name = body.domain, node.primitive, running.text
    term = body.value(
        node.source, ix.unravel(domain.position(0, 1), node.source.shape, domain.shape)
    )
    if primitive not in _SIGNS:
        term = body.cast(term, node.source.dtype)
    block = body.spread(body.cast(term, running.dtype), tuple(body.spans)).text
    function, axis = _FUNCTIONS[primitive], len(running.axes)
    reduced = f"tile.{function}({block}, axis={axis})" if axis < len(body.spans) else block
    if primitive in _SIGNS:
        body.code.add(f"{name} {_SIGNS[primitive]}= {reduced}")
        return
    extreme = body.code.temporary(reduced)
    if node.locates:
        is_better = f"({extreme} {'>' if primitive is prim.MAXIMUM else '<'} {name})"
        if running.dtype.is_float:
            is_better += f" | (tile.isnan({extreme}) & ~tile.isnan({name}))"
        before = body.index(domain.position(1) - domain.coords(1)[-1], ())
        place = f"tile.arg{function}({block}, axis={axis}) + (n.start + {before})"
        body.code.add(f"{name}_at = tile.where({is_better}, {place}, {name}_at)")
    body.code.add(f"{name} = tile.{primitive.name}({name}, {extreme})")


def scan_domain(group: Group) -> Domain:
    return without_ones(group.anchor.shape[:-1], group.anchor.shape[-1:])


def write_scan(body: Body) -> None:
    node, domain = body.group.anchor, body.domain
    assert isinstance(node, Scan)
    body.positions = dict.fromkeys(body.group.members, domain.position(0, 1))
    (rows, (along,)), dtype = _name_axes(body), _running_dtype(node.primitive, node.dtype)
    axes, sign = tuple(body.spans), _SIGNS[node.primitive]
    with body.scope(body.grid(domain.axes(0))):
        start = literal(identity_of(node.primitive, dtype), dtype).text
        body.code.add(f"carried = tile.full({body.shape(rows)}, {start}, {dtype})")
        with body.scope(body.loop(along)):
            block = body.spread(body.cast(body.value(node.source, body.element(node)), dtype), axes)
            scanned = f"tile.scan(lambda a, b: a {sign} b, {block.text}, {len(rows)})"
            before = body.among(Term("carried", rows, dtype), axes)
            body.code.add(f"running = {before} {sign} {scanned}")
            body.code.add(f"carried = running[{':, ' * len(rows)}-1]")
            term = Term("running", axes, dtype)
            body.known[node] = term if dtype.is_float else body.cast(term, node.dtype)
            body.store(body.group.members, axes)
