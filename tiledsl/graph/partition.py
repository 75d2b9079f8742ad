"""The second half of fusion: decides what is stored, and merges the groups that are left over.

From the outputs back, an elementwise node is either stored or computed again in each kernel that
needs it, whichever costs less.
"""

from __future__ import annotations

import collections

from tiledsl.frozen import frozen
from tiledsl.graph.algebra import (
    Attention,
    Constant,
    Graph,
    Index,
    Input,
    Literal,
    Map,
    Node,
    Reduce,
    Scatter,
    View,
    deduplicated,
)
from tiledsl.graph.anchoring import Anchoring, share_a_factor
from tiledsl.graph.costs import Costs
from tiledsl.graph.groups import MOST_MEMBERS, Ancestry, Group, in_order
from tiledsl.graph.layouts import Layouts, base_of
from tiledsl.graph.recognition import with_attention

Reads = dict[Node, bool]
"""What a group reads from memory, and whether it needs only the elements at its own positions."""

_MOST_SIBLINGS = 3
_MOST_UPDATES = 32
_MOST_STEPS = 160
"""Groups that read one another merge up to so many nodes, since writing them recurses as deep."""
_SHARING = 4
"""A broadcast is free within a tile but not between them. About so many elements share one."""


@frozen()
class Partition:
    groups: list[Group]
    """In the order in which they run."""
    stored: set[Node]
    """The members that are written to memory."""
    layouts: Layouts
    outputs: list[Node]
    overwrites: dict[Node, Node]
    """The node in whose memory each of these is made."""

    def owner(self, node: Node) -> Node:
        while node in self.overwrites:
            node = self.overwrites[node]
        return node


def partition(graph: Graph, costs: Costs) -> Partition:
    anchoring = Anchoring(deduplicated(with_attention(graph)), costs)
    homes = _Cutting(anchoring).homes
    merging = _Merging(anchoring, homes)
    merging.absorb_elementwise()
    merging.pair_products()
    merging.pair_scatters()
    groups = merging.schedule()
    stored = {node for group in groups for node in merging.reads[group] if node in homes}
    stored |= {*anchoring.outputs, *anchoring.overwrites}
    return Partition(groups, stored, anchoring.layouts, anchoring.outputs, anchoring.overwrites)


class _Cutting:
    def __init__(self, anchoring: Anchoring) -> None:
        self._anchoring, self._costs = anchoring, anchoring.costs
        self._users: dict[Node, set[Group]] = collections.defaultdict(set)
        self._cheapest: dict[Node, int] = {}
        self._escaping = set(anchoring.forced)
        """The members that are stored whatever else is."""
        for node in anchoring.nodes:
            for base in () if isinstance(node, View) else map(base_of, node.operands):
                if anchoring.homes.get(base) is not anchoring.homes.get(node):
                    self._escaping.add(base)
            if node in anchoring.homes:
                self._cheapest[node] = self._cheapest_cut(node)
                anchoring.homes[node].members = []
        self.homes: dict[Node, Group] = {}
        for node in reversed(anchoring.nodes):
            if not isinstance(node, Input | Constant):
                self._decide(node)
        self.homes = dict(reversed(self.homes.items()))
        for node, home in self.homes.items():
            home.members.append(node)

    def _decide(self, node: Node) -> None:
        users, home = self._users[node], self._anchoring.homes.get(node)
        is_forced = node in self._anchoring.forced
        if home is None and (is_forced or self._is_worth_storing(node, users)):
            home = Group(node, [], self._anchoring.layouts.orders.get(node))
        elif home and not is_forced and home not in users and self._is_better_left(node):
            home = None
        if home:
            self.homes[node] = home
        for operand in node.operands:
            self._users[operand] |= {home} if home else users

    def _inputs(self, node: Node) -> tuple[set[Node], int]:
        """The members of its group that it is made from, and the bytes that it reads besides."""
        homes, recipes = self._anchoring.homes, self._anchoring.recipes
        inside = {b for b in map(base_of, node.operands) if homes.get(b) is homes[node]}
        others = {each for each in node.operands if base_of(each) not in inside}
        return inside, sum(
            sum(recipes[each].reads.values()) if each in recipes else self._costs.bytes(each)
            for each in others
        )

    def _cheapest_cut(self, node: Node) -> int:
        """The fewest bytes from which another kernel can have it."""
        if not isinstance(node, Map):
            return self._costs.bytes(node)
        inside, outside = self._inputs(node)
        return min(self._costs.bytes(node), outside + sum(map(self._cheapest.__getitem__, inside)))

    def _is_better_left(self, node: Node) -> bool:
        """Whether the kernels that need this end of an epilogue should compute it themselves."""
        if not isinstance(node, Map):
            return False
        (inside, outside), size = self._inputs(node), self._costs.bytes(node)
        is_free = len(inside) == 1 and inside <= self._escaping and outside < size
        return is_free or self._cheapest[node] < size

    def _is_worth_storing(self, node: Node, users: set[Group]) -> bool:
        if isinstance(node, View | Literal | Index):
            return False
        recipe, costs = self._anchoring.recipes[node], self._costs
        if not recipe.reads and not node.dtype.is_float:
            return False
        arithmetic = recipe.operations * costs.operation
        read, count = sum(recipe.reads.values()), costs.count(node.size)
        each = read + costs.latency * recipe.operations
        again = sum(each + arithmetic * self._evaluations(user, count) for user in users)
        can_merge = any(u.size == node.size and (u.is_elementwise or u.row_length) for u in users)
        once = (0 if can_merge else costs.launch) + each + arithmetic * count
        return once + costs.bytes(node) * (1 + len(users)) < again

    def _evaluations(self, group: Group, count: int) -> int:
        """How often a group may compute a node of `count` elements. Scores outnumber results."""
        anchor, size = group.anchor, self._costs.count(group.size)
        if isinstance(anchor, Attention) and count > size:
            return size * self._costs.count(anchor.keys.shape[2] // anchor.shape[3])
        return max(count, size // _SHARING)


class _Merging:
    def __init__(self, anchoring: Anchoring, homes: dict[Node, Group]) -> None:
        self._layouts, self._homes = anchoring.layouts, homes
        groups = list(dict.fromkeys(homes.values()))
        for group in groups:
            group.needs = set()
        self._last = [homes[node] for node in anchoring.last]
        self._steps: dict[Group, int] = {}
        """How many nodes each computes, with those that it inlines."""
        self.reads = {group: self._read_by(group) for group in groups}
        self._readers: dict[Node, list[Group]] = collections.defaultdict(list)
        self._ancestry, needs = Ancestry(), self._needs()
        for group in in_order(groups, needs):
            self._ancestry.add(group, needs[group])
            for node in self.reads[group]:
                self._readers[node].append(group)

    def _needs(self) -> dict[Group, set[Group]]:
        homes = self._homes
        return {g: {homes[n] for n in reads if n in homes} for g, reads in self.reads.items()}

    def _read_by(self, group: Group) -> Reads:
        """Walks back from the members. With each node goes whether it is needed only here."""
        reads: Reads = {}
        members, layouts = set(group.members), self._layouts
        stack: list[tuple[Node, bool]] = []
        seen = set()

        def visit(node: Node, is_here: bool) -> None:
            if isinstance(node, Map | Reduce):
                order = layouts.orders.get(node)
                stack.extend(
                    (base_of(o), is_here and layouts.is_aligned(o, order)) for o in node.operands
                )
            else:
                stack.extend((base_of(operand), False) for operand in node.operands)

        for member in members:
            visit(member, isinstance(member, Reduce) or member.size == group.size)
        while stack:
            node, is_here = pair = stack.pop()
            if node in members or pair in seen:
                continue
            seen.add(pair)
            if node in self._homes or isinstance(node, Input | Constant):
                reads[node] = reads.get(node, True) and is_here
            else:
                visit(node, is_here)
        inlined = {node for node, _ in seen if node.operands and node not in reads}
        self._steps[group] = len(members) + len(inlined)
        return dict(sorted(reads.items(), key=lambda item: item[0].serial))

    def absorb_elementwise(self) -> None:
        """Puts an elementwise group into one that it reads, or that reads it or the same."""
        for group in self._ancestry.groups:
            if group in self.reads and group.is_elementwise and group not in self._last:
                local = [node for node, is_here in self.reads[group].items() if is_here]
                sources = [self._homes[node] for node in local if node in self._homes]
                readers = (g for node in (*group.members, *local) for g in self._readers[node])
                others = map(self._ancestry.current, readers)
                hosts = [*sources, *(g for g in others if g.is_elementwise or g.row_length)]
                if host := next((g for g in hosts if self._can_absorb(g, group)), None):
                    self._merge(host, group)

    def pair_products(self) -> None:
        """Products of one factor, such as those for queries, keys and values, then read it once."""
        for group in self._ancestry.groups:
            if group in self.reads and group.products:
                readers = self._readers[base_of(group.products[0].left)]
                for other in map(self._ancestry.current, readers):
                    is_apart = self._ancestry.are_apart(group, other)
                    if is_apart and share_a_factor(group, other, _MOST_SIBLINGS):
                        self._merge(group, other)

    def pair_scatters(self) -> None:
        """Those of one shape at the same indices, such as of keys and values into their caches."""
        latest: dict[object, Group] = {}
        for group in self._ancestry.groups:
            if isinstance(node := group.anchor, Scatter):
                key = node.values.shape, node.subscripts
                if key in latest and self._ancestry.are_apart(latest[key], group):
                    self._merge(latest.pop(key), group)
                else:
                    latest[key] = group

    def _can_absorb(self, host: Group, guest: Group) -> bool:
        if host is guest or host in self._last or isinstance(host.anchor, Scatter):
            return False
        if host.size != guest.size or len(host.members + guest.members) > MOST_MEMBERS:
            return False
        pairs = ((guest, host), (host, guest))
        shared = [self.reads[a][n] for a, b in pairs for n in b.members if n in self.reads[a]]
        if shared and self._steps[host] + self._steps[guest] > _MOST_STEPS:
            return False
        return all(shared) and self._ancestry.are_neighbours(host, guest)

    def _merge(self, kept: Group, gone: Group) -> None:
        self._ancestry.merge(kept, gone)
        self._homes.update(dict.fromkeys(gone.members, kept))
        del self.reads[gone]
        self.reads[kept] = self._read_by(kept)

    def schedule(self) -> list[Group]:
        latest: dict[object, Group] = {}
        for group in self._last:
            key = group.anchor.shape, group.order
            if key in latest and len(latest[key].members) < _MOST_UPDATES:
                self._merge(latest[key], group)
            else:
                latest[key] = group
        last = [group for group in self._last if group in self.reads]
        return [*in_order((g for g in self.reads if g not in last), self._needs()), *last]
