"""Size classes: the few facts about a dim that compiled code may rely on."""

from __future__ import annotations

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.traversal import results, walk


@frozen()
class SizeClass:
    low: int
    high: int
    multiple: int = 1


def capacity_for(size: int) -> int:
    """The capacity that serves `size`. Small sizes share a few; large ones waste under a third."""
    if size <= 512:
        return size if size in (64, 256) else next(c for c in (4, 32, 128, 512) if size <= c)
    power = 1 << (size - 1).bit_length()
    return size + -size % (power // (8 if size > 4096 else 4))


def extents_of(kernel: ops.Kernel) -> list[Expr]:
    """Every extent of a tile, in order of first appearance."""
    shapes = [value.shape for op in walk(kernel.body) for value in results(op)]
    shapes += [op.access.shape for op in walk(kernel.body) if isinstance(op, ops.Store)]
    return list(dict.fromkeys(extent for shape in shapes for extent in shape))


def shaping_symbols(kernel: ops.Kernel) -> set[Sym]:
    """The dims and `int` arguments that some tile's extent depends on directly."""
    used = {symbol for extent in extents_of(kernel) for symbol in extent.symbols}
    return used & {*kernel.dims, *kernel.integers}
