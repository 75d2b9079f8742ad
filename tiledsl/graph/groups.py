"""Sets of nodes that one kernel computes, and which of them must run before which."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tiledsl.graph.algebra import Contract, Gather, Map, Node, Reduce, Shape
from tiledsl.graph.indexing import product
from tiledsl.ir.expr import Expr

MOST_MEMBERS = 96


@dataclass(eq=False)
class Group:
    anchor: Node
    """The member that gives the kernel its loops, and the others their positions."""
    members: list[Node]
    """Each is computed here, once. Cheap nodes that they read are computed wherever needed."""
    order: tuple[int, ...] | None = None
    """That of the anchor's axes, if it is not row-major."""
    needs: set[Group] = field(default_factory=set)
    """The groups whose results it reads."""

    @property
    def shape(self) -> Shape:
        return self.anchor.source.shape if isinstance(self.anchor, Reduce) else self.anchor.shape

    @property
    def size(self) -> Expr:
        """How many positions it has."""
        return self.anchor.source.size if isinstance(self.anchor, Reduce) else self.anchor.size

    @property
    def row_length(self) -> Expr | None:
        anchor = self.anchor
        return product(anchor.source.shape[anchor.rank :]) if isinstance(anchor, Reduce) else None

    @property
    def is_elementwise(self) -> bool:
        return not self.anchor.operands or isinstance(self.anchor, Map | Gather)

    @property
    def products(self) -> list[Contract]:
        return [member for member in self.members if isinstance(member, Contract)]


class Ancestry:
    """Keeps the groups free of cycles while they grow and merge."""

    def __init__(self) -> None:
        self._bits: dict[Group, int] = {}
        self._ancestors: dict[Group, int] = {}
        self._heirs: dict[Group, Group] = {}

    @property
    def groups(self) -> list[Group]:
        return list(self._ancestors)

    def current(self, group: Group) -> Group:
        while group in self._heirs:
            group = self._heirs[group]
        return group

    def add(self, group: Group, needs: Iterable[Group]) -> None:
        self._bits[group], self._ancestors[group] = 1 << len(self._bits), 0
        for other in map(self.current, needs):
            group.needs.add(other)
            self._ancestors[group] |= self._bits[other] | self._ancestors[other]

    def follows(self, later: Group, earlier: Group) -> bool:
        return bool(self._ancestors[self.current(later)] & self._bits[earlier])

    def may_read(self, group: Group, others: Iterable[Group]) -> bool:
        return not any(self.current(o) is group or self.follows(o, group) for o in others)

    def are_apart(self, a: Group, b: Group) -> bool:
        return self.may_read(a, [b]) and self.may_read(b, [a])

    def are_neighbours(self, a: Group, b: Group) -> bool:
        """Whether no third group has to run between them."""
        pairs = ((third, y) for x, y in ((a, b), (b, a)) for third in map(self.current, x.needs))
        return not any(third not in (a, b) and self.follows(third, y) for third, y in pairs)

    def read(self, group: Group, others: Iterable[Group]) -> None:
        gained = 0
        for other in map(self.current, others):
            group.needs.add(other)
            gained |= self._bits[other] | self._ancestors[other]
        if gained & ~self._ancestors[group]:
            self._inherit(group, gained)

    def merge(self, kept: Group, gone: Group) -> None:
        self._heirs[gone] = kept
        kept.members += gone.members
        kept.needs = {self.current(other) for other in kept.needs | gone.needs} - {kept}
        self._bits[kept] |= self._bits[gone]
        both = self._ancestors[kept] | self._ancestors.pop(gone)
        self._ancestors[kept] = both & ~self._bits[kept]
        self._inherit(kept, self._ancestors[kept])

    def _inherit(self, group: Group, gained: int) -> None:
        for other, ancestors in self._ancestors.items():
            if other is group or ancestors & self._bits[group]:
                self._ancestors[other] = ancestors | gained


def in_order(groups: Iterable[Group], needs: dict[Group, set[Group]]) -> Iterator[Group]:
    """Each after all that it needs, and otherwise as the model was written."""

    def latest_first(some: Iterable[Group]) -> list[tuple[Group, bool]]:
        ordered = sorted(some, key=lambda group: group.anchor.serial, reverse=True)
        return [(group, False) for group in ordered]

    seen: set[Group] = set()
    stack = latest_first(groups)
    while stack:
        group, is_ready = stack.pop()
        if is_ready:
            yield group
        elif group not in seen:
            seen.add(group)
            stack += [(group, True), *latest_first(needs[group])]
