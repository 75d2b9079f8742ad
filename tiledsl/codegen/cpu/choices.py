"""What a plan for the CPU decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from tiledsl.frozen import frozen
from tiledsl.ir.expr import Expr, Sym


@frozen()
class Choices:
    """Compiled code relies only on the facts in its `repr`. Sizes reach it at run time."""

    unit_axes: tuple[tuple[str, int], ...]
    """For each array that has one, the axis whose stride is 1."""
    thin: tuple[tuple[Expr, int], ...]
    """The extents in a `dot` that are only a few, each with a capacity."""
    sizes: Mapping[str, int] = field(repr=False, compare=False)
    """Each block's size, by its loop variable."""


@frozen()
class GridSymbols:
    """The run-time choices for one outermost grid."""

    threads: Sym
    """It is 0 for work so small that the caller keeps the GIL."""
    shards: Sym
    """How many parts the innermost of nested grids is cut into."""
    panels: Sym
    """For how many iterations of a loop a thread keeps packed panels."""

    @staticmethod
    def of(number: int) -> GridSymbols:
        return GridSymbols(*(Sym(f"<{n} {number}>") for n in ("threads", "shards", "panels")))
