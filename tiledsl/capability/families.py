"""The families of chips that other packages add, each under an entry point."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "tiledsl.backends"


def installed_families() -> dict[str, EntryPoint]:
    # Importing and asking take tens of milliseconds, which tiledsl's own families never spend.
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=GROUP)}
