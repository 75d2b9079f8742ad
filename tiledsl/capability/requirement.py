"""Questions about what a kernel requires that need no target."""

from __future__ import annotations

from collections.abc import Iterable

from tiledsl.capability.loading import named_table
from tiledsl.capability.named import Capability
from tiledsl.capability.stored import parsed, stored
from tiledsl.capability.syntax import Clause, Leaf, Like, holds, leaves, met_by
from tiledsl.capability.target import Target
from tiledsl.capability.vocabulary import PROMISES


def validate(capability: Capability | str) -> None:
    """Raises `TargetError` unless this is a capability, and each table that it names exists."""
    _tables(str(capability))


def _tables(text: str) -> list[Target]:
    return [named_table(leaf.table) for leaf in leaves(parsed(text)) if isinstance(leaf, Like)]


def entails(premise: Capability | str, conclusion: Capability | str) -> bool:
    """Whether every conceivable target that has `premise` has `conclusion`."""
    texts = str(premise), str(conclusion)

    def decide() -> bool:
        from tiledsl.capability import entailment

        return entailment.entails(*map(parsed, texts))

    fingerprints = (table.fingerprint for text in texts for table in _tables(text))
    return stored(("entails", *texts, *fingerprints), decide)


def demands(requires: Iterable[str], promise: Capability) -> bool:
    """Whether these requirements cannot be met without `DETERMINISTIC`, or `REPRODUCIBLE`."""
    others = [fact for fact in PROMISES if not met_by(parsed(str(promise)), (fact,))]

    def possible(leaf: Leaf) -> bool:
        is_promise = isinstance(leaf, Clause) and any(map(leaf.admits, PROMISES))
        return not is_promise or met_by(leaf, others)

    return not all(holds(parsed(text), possible) for text in requires)
