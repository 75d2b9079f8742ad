"""The families of chips that other packages add, each under an entry point."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tiledsl.capability.document import Node
from tiledsl.capability.forms import Choice, Text

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "tiledsl.backends"


def installed_families() -> dict[str, EntryPoint]:
    # Importing and asking take tens of milliseconds, which tiledsl's own families never spend.
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=GROUP)}


@dataclass(frozen=True)
class FamilyChoice(Choice):
    """One of tiledsl's own families, or an installed one."""

    def read(self, node: Node, key: str) -> str:
        text = Text().read(node, key)
        is_added = not self.sort.word(text) and text in installed_families()
        return text if is_added else super().read(node, key)
