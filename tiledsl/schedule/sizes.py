"""Size classes: the few facts about a dim that compiled code may rely on."""

from __future__ import annotations

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.traversal import results, walk

SHORT, _LONG = 512, 4096
"""A longer size wastes under a third of its capacity, or under a fifth."""


@frozen()
class SizeClass:
    low: int
    high: int
    multiple: int = 1


def capacity_for(size: int, coarse: bool) -> int:
    """The capacity that serves `size`. With `coarse`, short sizes share a very few."""
    power = 1 << (size - 1).bit_length()
    if size > SHORT:
        return size + -size % (power // (8 if size > _LONG else 4))
    if not coarse or size in (64, 256):
        return power
    return next(capacity for capacity in (4, 32, 128, SHORT) if size <= capacity)


def extents_of(kernel: ops.Kernel) -> list[Expr]:
    """Every extent of a tile, in order of first appearance."""
    shapes = [value.shape for op in walk(kernel.body) for value in results(op)]
    shapes += [op.access.shape for op in walk(kernel.body) if isinstance(op, ops.Store)]
    return list(dict.fromkeys(extent for shape in shapes for extent in shape))


def shaping_symbols(kernel: ops.Kernel) -> set[Sym]:
    """The dims and `int` arguments that some tile's extent depends on directly."""
    used = {symbol for extent in extents_of(kernel) for symbol in extent.symbols}
    return used & {*kernel.dims, *kernel.integers}
