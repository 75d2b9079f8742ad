"""The order in which each node's elements lie, if it is stored, and are computed, if it is fused.

An element's *position* is its place in that order. Nodes fuse where positions agree, so a reshape
or a transpose between them costs nothing.
"""

from __future__ import annotations

from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Input, Node, Shape, View
from tiledsl.ir.expr import ONE, ZERO, Expr

Order = tuple[int, ...]


def base_of(node: Node) -> Node:
    return node.source if isinstance(node, View) else node


class Layouts:
    def __init__(self) -> None:
        self.orders: dict[Node, Order] = {}
        """Axes, outermost first. Any other node is row-major."""
        self.transposed: set[Node] = set()
        """Outputs that are computed in one order, but stored row-major."""

    def memory_strides(self, node: Node) -> Shape:
        return ix.dense_strides(node.shape) if node in self.transposed else self.strides(node)

    def strides(self, node: Node) -> Shape:
        if isinstance(node, Input):
            return node.strides
        return ix.dense_strides(node.shape, self.orders.get(node))

    def address(self, operand: Node) -> Expr:
        """Where each of its elements lies in its base."""
        index = operand.index if isinstance(operand, View) else ix.identity(operand.shape)
        return ix.address(index, self.strides(base_of(operand)), operand.shape)

    def is_strided(self, view: View) -> bool:
        return not view.partial and bool(ix.as_strides(self.address(view), view.rank))

    def seen_strides(self, operand: Node) -> Shape | None:
        """Its strides, if it has any and starts where its base does."""
        found = ix.as_strides(self.address(operand), operand.rank)
        return found[1] if found and found[0] == ZERO else None

    def seen_order(self, operand: Node) -> Order | None:
        """The order of its axes, if it has each element of its base once."""
        strides = self.seen_strides(operand)
        is_whole = strides is not None and operand.size == base_of(operand).size
        return ix.dense_order(operand.shape, strides) if is_whole else None

    def natural_order(self, node: Node) -> Order | None:
        """For an elementwise node, that of its first operand that has one."""
        orders = (self.seen_order(each) for each in node.operands if each.shape == node.shape)
        return next(filter(None, orders), None)

    def is_aligned(self, operand: Node, order: Order | None) -> bool:
        """Whether each element has the position in its base that it would have in `order`."""
        is_whole = operand.size == base_of(operand).size
        return is_whole and self.seen_strides(operand) == ix.dense_strides(operand.shape, order)

    def spreading_order(self, operand: Node, length: Expr, natural: Order | None) -> Order | None:
        """For a broadcast of its base to `length` copies, an order in which those are adjacent."""
        strides, shape = self.seen_strides(operand), operand.shape
        if strides is None or operand.size != base_of(operand).size * length:
            return None
        rows = tuple(ONE if stride == ZERO else n for n, stride in zip(shape, strides, strict=True))
        outer = ix.dense_order(rows, strides)
        if outer is None or ix.product(rows) != base_of(operand).size:
            return None
        inner = (axis for axis in natural or range(len(shape)) if rows[axis] == ONE)
        return (*(axis for axis in outer if rows[axis] != ONE), *inner)

    def is_spread(self, operand: Node, length: Expr, order: Order | None) -> bool:
        """Whether position `p` in `order` holds what its base has at `p // length`."""
        found, shape = self.spreading_order(operand, length, order), operand.shape
        return bool(found) and ix.dense_strides(shape, found) == ix.dense_strides(shape, order)

    def is_matrix(self, operand: Node) -> bool:
        """Whether it has strides along its last two axes."""
        last = {operand.rank - 2, operand.rank - 1}
        is_partial = isinstance(operand, View) and operand.partial
        terms = (atoms for atoms in ix.slopes(self.address(operand)) if atoms)
        return not is_partial and all(
            ix.as_strides(ix.product(atoms), operand.rank) or not ix.product(atoms).axes & last
            for atoms in terms
        )
