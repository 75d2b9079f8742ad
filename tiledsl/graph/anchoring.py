"""The first half of fusion: in the order of the graph, gives nodes a home where they can have one.

Each product, reduction, scan, attention or scatter starts a group. An elementwise node joins the
group of an operand if it needs only the elements that one program of that group holds.
"""

from __future__ import annotations

import collections
from dataclasses import replace

from tiledsl.frozen import frozen
from tiledsl.graph.algebra import (
    Attention,
    Constant,
    Contract,
    Gather,
    Graph,
    Index,
    Input,
    Literal,
    Map,
    Node,
    Normalizer,
    Reduce,
    Reweighed,
    Scan,
    Scatter,
    View,
    rewritten,
    walk,
)
from tiledsl.graph.costs import Costs, operations
from tiledsl.graph.groups import MOST_MEMBERS, Ancestry, Group
from tiledsl.graph.layouts import Layouts, Order, base_of
from tiledsl.ir import primitives as prim
from tiledsl.ir.expr import ONE, Expr

_ONE_BLOCK = 128
"""A factor is read once if the other has no more rows or columns, so it need not be stored."""
_IRREGULAR = 3
"""How many times as much it costs to read elements whose addresses must be computed."""
_MOST_PRODUCTS = 2
_MOST_INLINED = 128
_LONG_ROW, _FEW_ROWS = 1 << 16, 8


@frozen()
class Recipe:
    """What it takes to compute a node that has no home, wherever it is needed."""

    needs: frozenset[Group]
    steps: dict[Node, int]
    """The operations for one element. A view stands for all that lie behind it."""
    reads: dict[Node, int]
    """In bytes."""

    @property
    def operations(self) -> int:
        return sum(self.steps.values())


def _copy(node: Node) -> Map:
    return Map(node.shape, node.dtype, prim.CAST, (node,), serial=node.serial)


class Anchoring:
    def __init__(self, graph: Graph, costs: Costs) -> None:
        self.costs, self.layouts = costs, Layouts()
        self.homes: dict[Node, Group] = {}
        self.recipes: dict[Node, Recipe] = {}
        self.forced: set[Node] = set()
        """What must be in memory."""
        self.overwrites: dict[Node, Node] = {}
        """The node in whose memory each of these is made."""
        self.last: list[Node] = []
        """The new values of inputs, which are written when nothing else is left to do."""
        self._ancestry = Ancestry()
        self._copies: dict[Node, Node] = {}
        self._in_place = _scatters_in_place(graph)
        graph = rewritten(graph, self._placed)
        self.outputs: list[Node] = []
        for output in graph.outputs:
            self.outputs.append(self._output(output))
        updated = {target for target, _ in graph.updates}
        for target, value in graph.updates:
            if target not in self._in_place:
                self._update(target, value, updated)
        self.nodes = list(walk([*self.outputs, *graph.roots[len(self.outputs) :], *self.last]))
        self.homes = {node: self._ancestry.current(home) for node, home in self.homes.items()}

    def _placed(self, node: Node) -> Node:
        match node:
            case Input() | Constant():
                return node
            case Contract(left=left, right=right):
                rows, columns = node.shape[-2:]
                node = replace(
                    node, left=self._factor(left, columns), right=self._factor(right, rows)
                )
            case Attention(keys=keys, values=values):
                node = replace(node, keys=self._factor(keys), values=self._factor(values))
            case Reweighed(columns=columns, values=values, slopes=slopes):
                slopes = tuple(self._factor(x) if i == 1 else x for i, x in enumerate(slopes))
                node = replace(
                    node, columns=self._factor(columns), values=self._factor(values), slopes=slopes
                )
            case Scatter(base=base):
                if base not in self._in_place:
                    node = replace(node, base=self._stored(base))
                self.overwrites[node] = node.base
                self.forced.add(node)
        match node:
            case Normalizer(attention=attention):
                self._join(node, self._home(attention), [])
            case Reduce() if self._joins_rows(node):
                pass
            case Contract() | Attention() | Reweighed() | Reduce() | Scan() | Scatter():
                self.homes[node] = Group(node, [node])
                self._ancestry.add(self.homes[node], self._needs(*node.operands))
            case Map() if any(self._joins(node, order) for order in self._orders(node)):
                pass
            case _:
                if isinstance(node, Map) and (order := self.layouts.natural_order(node)):
                    self.layouts.orders[node] = order
                self._float(node)
        return node

    def _home(self, operand: Node) -> Group:
        return self._ancestry.current(self.homes[base_of(operand)])

    def _needs(self, *operands: Node) -> set[Group]:
        needs = {self.homes[each] for each in operands if each in self.homes}
        return needs.union(*(self.recipes[each].needs for each in operands if each in self.recipes))

    def _float(self, node: Node) -> None:
        steps: dict[Node, int] = {}
        reads: dict[Node, int] = {}
        for operand in node.operands:
            if operand in self.recipes and operand not in self.forced:
                steps |= self.recipes[operand].steps
                reads |= self.recipes[operand].reads
            else:
                reads[operand] = self.costs.bytes(operand)
        recipe = Recipe(frozenset(self._needs(*node.operands)), steps, reads)
        if isinstance(node, View | Gather):
            count = self.costs.count(node.size)
            seen = sum(min(size, count * each.dtype.itemsize) for each, size in reads.items())
            is_strided = isinstance(node, View) and self.layouts.is_strided(node)
            steps = {node: recipe.operations + (not is_strided)}
            seen *= 1 if is_strided else _IRREGULAR
            recipe = replace(recipe, steps=steps, reads={node: seen})
        elif not isinstance(node, Literal):
            steps[node] = operations(node)
        self.recipes[node] = recipe
        if recipe.operations > _MOST_INLINED and not isinstance(node, View):
            self.forced.add(node)

    def _orders(self, node: Map) -> list[Order | None]:
        """Those in which it might join the group of an operand, the latest group first."""
        housed = (each for each in node.arguments if base_of(each) in self.homes)
        found: list[Order | None] = []
        for operand in sorted(housed, key=lambda each: -self._home(each).anchor.serial):
            order, length = self.layouts.seen_order(operand), self._home(operand).row_length
            if order is None and length is not None:
                order = self.layouts.spreading_order(
                    operand, length, self.layouts.natural_order(node)
                )
            if order is not None:
                found.append(order)
        return found

    def _is_local(self, operand: Node, order: Order | None) -> bool:
        """Whether a program of its group holds all of it that a node in this order needs."""
        base = base_of(operand)
        if base not in self.homes or isinstance(base, Scatter | Normalizer):
            return False
        group = self._home(operand)
        if self.layouts.is_aligned(operand, order):
            return True
        if (length := group.row_length) is None or base.size != group.anchor.size:
            return False
        is_serial = self.costs.count(length) > _LONG_ROW and self.costs.count(base.size) < _FEW_ROWS
        return not is_serial and self.layouts.is_spread(operand, length, order)

    def _joins(self, node: Map, order: Order | None) -> bool:
        local = {each: self._home(each) for each in node.arguments if self._is_local(each, order)}
        groups = sorted(set(local.values()), key=lambda group: -group.anchor.serial)
        for place, group in enumerate(groups):
            if self._ancestry.current(group) is not group:
                continue
            for other in groups[place + 1 :]:
                if self._are_twins(group, self._ancestry.current(other)):
                    self._ancestry.merge(group, self._ancestry.current(other))
            others = [a for a in node.arguments if a not in local or self._home(a) is not group]
            needs = self._needs(*others)
            if len(group.members) < MOST_MEMBERS and self._ancestry.may_read(group, needs):
                if order is not None:
                    self.layouts.orders[node] = order
                self._join(node, group, list(needs))
                return True
        return False

    def _joins_rows(self, node: Reduce) -> bool:
        if not self._is_local(node.source, None):
            return False
        group = self._home(node.source)
        fits = (group.anchor.size, group.size) == (node.size, node.source.size)
        if fits := fits and group.row_length is not None and len(group.members) < MOST_MEMBERS:
            self._join(node, group, [])
        return fits

    def _join(self, node: Node, group: Group, needs: list[Group]) -> None:
        self.homes[node] = group
        group.members.append(node)
        self._ancestry.read(group, needs)

    def _are_twins(self, a: Group, b: Group) -> bool:
        """Whether one kernel can run the loops of both."""
        if not self._ancestry.are_apart(a, b):
            return False
        if isinstance(a.anchor, Reduce) and isinstance(b.anchor, Reduce):
            return (a.anchor.size, a.size) == (b.anchor.size, b.size)
        return share_a_factor(a, b, _MOST_PRODUCTS)

    def _factor(self, operand: Node, other_side: Expr | None = None) -> Node:
        """What a product should read in place of `operand`."""
        base = base_of(operand)
        is_read_once = other_side is not None and self.costs.count(other_side) <= _ONE_BLOCK
        if isinstance(base, Literal | Index) or not self.layouts.is_matrix(operand):
            if operand not in self._copies:
                self._copies[operand] = self._stored(operand)
            return self._copies[operand]
        if base in self.homes or (base in self.recipes and not is_read_once):
            self.forced.add(base)
        return operand

    def _stored(self, node: Node) -> Node:
        """A row-major copy in memory of its own."""
        copy = _copy(node)
        if not self._joins(copy, None):
            self._float(copy)
        self.forced.add(copy)
        return copy

    def _output(self, node: Node) -> Node:
        base = base_of(node)
        is_taken = base in self.outputs or self.overwrites.get(base) in self._in_place
        if not (is_taken or isinstance(base, Input | Constant)) and self.layouts.is_aligned(
            node, None
        ):
            self.forced.add(base)
            return base
        order, copy = self.layouts.seen_order(node), _copy(node)
        if order and base in self.homes:
            # A kernel can store with any strides along the axes of its own loops.
            sizes = [node.shape[axis] for axis in order if node.shape[axis] != ONE]
            if sizes == [n for n in self._home(node).shape if n != ONE] and self._joins(
                copy, order
            ):
                self.layouts.transposed.add(copy)
                self.forced.add(copy)
                return copy
        return self._stored(node)

    def _update(self, target: Input, value: Node, updated: set[Input]) -> None:
        if self._reads_any(value, updated - {target}, updated):
            value = self._stored(value)
        copy = _copy(value)
        self._float(copy)
        self.forced.add(copy)
        self.overwrites[copy] = target
        self.last.append(copy)
        if order := self.layouts.seen_order(target):
            self.layouts.orders[copy] = order

    def _reads_any(self, node: Node, here: set[Input], elsewhere: set[Input]) -> bool:
        """Whether it may be computed from the same element of `here`, or any of `elsewhere`."""
        stack, seen = [(node, True)], set()
        while stack:
            node, is_same = stack.pop()
            if node in (here if is_same else elsewhere):
                return True
            if node not in self.forced and (node, is_same) not in seen:
                seen.add((node, is_same))
                if isinstance(node, Map | View | Gather):
                    stack += [(each, is_same and isinstance(node, Map)) for each in node.operands]
        return False


def share_a_factor(a: Group, b: Group, most: int) -> bool:
    x, y = a.anchor, b.anchor
    if not (isinstance(x, Contract) and isinstance(y, Contract)):
        return False
    return x.left is y.left and x.shape == y.shape and len(a.products + b.products) <= most


def _scatters_in_place(graph: Graph) -> set[Node]:
    """The inputs that nothing reads but the scatter that updates them."""
    uses = collections.Counter(each for node in walk(graph.roots) for each in node.operands)
    uses.update(graph.roots)
    return {
        target
        for target, value in graph.updates
        if isinstance(value, Scatter) and value.base is target and uses[target] == 1
    }
