"""Questions about what a kernel requires that need no target."""

from __future__ import annotations

from collections.abc import Iterable

from tiledsl.capability.loading import named_table
from tiledsl.capability.named import Capability
from tiledsl.capability.stored import parsed
from tiledsl.capability.syntax import Clause, Leaf, Like, holds, leaves, met_by
from tiledsl.capability.vocabulary import PROMISES


def validate(capability: Capability | str) -> None:
    """Raises `TargetError` unless this is a capability, and each table that it names exists."""
    for leaf in leaves(parsed(str(capability))):
        if isinstance(leaf, Like):
            named_table(leaf.table)


def demands(requires: Iterable[str], promise: Capability) -> bool:
    """Whether these requirements cannot be met without `DETERMINISTIC`, or `REPRODUCIBLE`."""
    others = [fact for fact in PROMISES if not met_by(parsed(str(promise)), (fact,))]

    def possible(leaf: Leaf) -> bool:
        is_promise = isinstance(leaf, Clause) and any(map(leaf.admits, PROMISES))
        return not is_promise or met_by(leaf, others)

    return not all(holds(parsed(text), possible) for text in requires)
