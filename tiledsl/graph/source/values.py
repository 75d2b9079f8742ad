"""Computes a node at an index, by inlining all that lies between it and memory."""

from __future__ import annotations

from collections.abc import Iterable

from tiledsl import numerics
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Constant, Gather, Index, Input, Literal, Map, Node, View
from tiledsl.graph.groups import Group
from tiledsl.graph.layouts import base_of
from tiledsl.graph.maps import index_of
from tiledsl.graph.partition import Partition
from tiledsl.graph.source.accesses import Access, access, access_at
from tiledsl.graph.source.domains import Domain
from tiledsl.graph.source.tiles import Axes, Term, Tiles, literal
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, f32, i64
from tiledsl.ir.expr import Expr
from tiledsl.ir.primitives import Form

_OPERATORS = {
    prim.ADD: "{} + {}", prim.SUB: "{} - {}", prim.MUL: "{} * {}", prim.DIV: "{} / {}",
    prim.AND: "{} & {}", prim.OR: "{} | {}", prim.XOR: "{} ^ {}", prim.NOT: "~{}", prim.NEG: "-{}",
    prim.EQ: "{} == {}", prim.NE: "{} != {}", prim.LT: "{} < {}", prim.LE: "{} <= {}",
    prim.SELECT: "tile.where({}, {}, {})", numerics.FLOORDIV: "{} // {}", numerics.MOD: "{} % {}",
    numerics.SHIFT_LEFT: "{} << {}", numerics.SHIFT_RIGHT: "{} >> {}",
}  # fmt: skip


def computing_dtype(dtype: DType) -> DType:
    return f32 if dtype.is_narrow_float else dtype


class Body(Tiles):
    def __init__(self, group: Group, partition: Partition, domain: Domain, checks: bool) -> None:
        super().__init__(domain)
        self.group, self.partition, self._checks = group, partition, checks
        self.positions: dict[Node, Expr] = {}
        """Of each member's element, at a point of the domain."""
        self._having: Axes = ()

    def element(self, member: Node) -> ix.Indices:
        order = self.partition.layouts.orders.get(member)
        return ix.unravel(self.positions[member], member.shape, self.domain.shape, order)

    def member(self, node: Node) -> Term:
        """An anchor is known by the time that it is asked for."""
        if node not in self.known:
            self.known[node] = self._computed(node, self.element(node), is_loose=False)
        return self.known[node]

    def tile(self, node: Node, index: ix.Indices, axes: Axes) -> Term:
        """With exactly these axes, and in the node's own dtype."""
        self._having = axes
        term = self.value(node, index)
        self._having = ()
        return self.spread(self.cast(term, node.dtype), axes)

    def value(self, node: Node, index: ix.Indices, is_loose: bool = False) -> Term:
        """A loose index may leave the node. Narrow floats may come as `f32`."""
        if node in self.positions:
            return self.member(node)
        key = node, index, self._having
        if key not in self.known:
            is_stored = node in self.partition.stored or isinstance(node, Input | Constant)
            self.known[key] = (self._load if is_stored else self._computed)(node, index, is_loose)
        return self.known[key]

    def store(self, members: Iterable[Node], axes: Axes) -> None:
        """Those of these members that other kernels need."""
        terms = {node: self.member(node) for node in members if node in self.partition.stored}
        for node, term in terms.items():
            found = self._destination(node, axes)
            value = self.among(self.typed(term), found.axes)
            if not found.tests:
                self.code.add(f"{found.subscripted} = {value}")
                continue
            with self.scope('with tile.unchecked("each position has an element of its own")'):
                self.code.add(f"tile.store({found.arguments}, {value}, {found.where})")

    def _destination(self, member: Node, axes: Axes) -> Access:
        """The checker can prove a store only if its address is linear, whatever the sizes."""
        layouts, owner = self.partition.layouts, self.partition.owner(member)
        strides, index = layouts.memory_strides(owner), self.element(member)
        if (owner.shape, strides) == (member.shape, layouts.strides(member)):
            # Sizes that are sums can hide that the element's index adds up to its position again.
            return access_at(self, owner, self.positions[member], "Out", axes)
        is_linear = ix.as_strides(
            ix.address(index, strides, self.domain.shape), len(self.domain.shape)
        )
        return access(
            self, self.partition, member, index, "Out" if is_linear else "InOut", having=axes
        )

    def subscript(self, node: Node, index: ix.Indices, size: Expr, is_loose: bool = False) -> Expr:
        """The value of an integer tensor, as an index into an axis of this size."""
        if (expr := index_of(node)) is not None and ix.within(expr, size, node.shape):
            return ix.at(expr, index, self.domain.shape)
        term = self.typed(self.value(node, index, is_loose))
        if self._checks and not is_loose:
            test = f"({term.text} >= 0) & ({term.text} < {self.parameters.integer(size)})"
            self.code.add(f'assert tile.all({test}), "an index is out of range"')
        return self.as_index(term)

    def as_index(self, term: Term) -> Expr:
        symbol = ix.Loaded(f"#{len(self.loaded)}")
        self.loaded[symbol] = term
        return symbol

    def _load(self, node: Node, index: ix.Indices, is_loose: bool) -> Term:
        pairs = enumerate(zip(index, node.shape, strict=True)) if is_loose else ()
        guarded = {axis for axis, (i, n) in pairs if not ix.within(i, n, self.domain.shape)}
        found = access(self, self.partition, node, index, "In", guarded, self._having)
        text = f"tile.load({found.arguments}, fill=0)" if found.tests else found.subscripted
        return self.new(text, found.axes, node.dtype)

    def _computed(self, node: Node, index: ix.Indices, is_loose: bool) -> Term:
        match node:
            case Literal(value=value):
                return literal(value, computing_dtype(node.dtype))
            case Index(expr=expr):
                return self.integers(ix.at(expr, index, self.domain.shape))
            case View(source=source):
                inner = ix.compose(node.index, index, self.domain.shape)
                return self.value(source, inner, is_loose or node.partial)
            case Gather(source=source, subscripts=subscripts):
                pairs = zip(subscripts, source.shape, strict=True)
                inner = tuple(self.subscript(each, index, n, is_loose) for each, n in pairs)
                return self.value(source, inner, is_loose)
        assert isinstance(node, Map)
        arguments = node.arguments
        if node.primitive in (prim.ADD, prim.MUL) and base_of(arguments[1]) in self.positions:
            # So `x + f(x)` and `f(x) + x` are one kernel.
            arguments = arguments if base_of(arguments[0]) in self.positions else arguments[::-1]
        return self._mapped(node, [self.value(each, index, is_loose) for each in arguments])

    def integers(self, expr: Expr) -> Term:
        self.parameters.indices.append(expr)
        axes = self.axes_of(expr)
        text = self.index(expr, axes)
        return self.new(text if axes else f"tile.full((), {text}, i64)", axes, i64)

    def _mapped(self, node: Map, terms: list[Term]) -> Term:
        primitive = node.primitive
        if primitive is prim.CAST:
            return self.cast(terms[0], node.dtype)
        first = int(primitive is prim.SELECT)
        given = node.arguments[-1].dtype
        if primitive.form is Form.PREDICATE:
            # Another kernel may compare with the value as it was stored.
            terms = [term if term.is_literal else self.cast(term, given) for term in terms]
        is_moved = first and terms[1].dtype is terms[2].dtype
        dtype = terms[1].dtype if is_moved else computing_dtype(given)
        terms[first:] = [self.cast(term, dtype) for term in terms[first:]]
        if all(term.is_literal for term in terms[first:]) or not (
            dtype.is_float or dtype.is_integer
        ):
            terms[first:] = [self.typed(term) for term in terms[first:]]
        axes = self.union(*(term.axes for term in terms))
        texts = [self.among(term, axes) for term in terms]
        form = (
            _OPERATORS.get(primitive) or f"tile.{primitive.name}({', '.join(['{}'] * len(terms))})"
        )
        return self.new(
            form.format(*texts), axes, node.dtype if primitive.form is Form.PREDICATE else dtype
        )
