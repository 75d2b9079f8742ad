"""Finds where a program's threads must wait for one another to keep its statements in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tiledsl.codegen.gpu.staged import sizes
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Coord, Expr, Sym
from tiledsl.ir.traversal import bound_symbols, regions, use_counts, walk

Touch = ops.Load | ops.Store | ops.Atomic


@frozen()
class Unfinished:
    """The arrays that other threads may still be reading or writing, since the last barrier."""

    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()

    def conflicts(self, op: Touch) -> bool:
        memory = op.access.array.memory
        return memory in self.written or (memory in self.read and not isinstance(op, ops.Load))

    def after(self, op: Touch) -> Unfinished:
        memory = {op.access.array.memory}
        if isinstance(op, ops.Load):
            return replace(self, read=self.read | memory)
        return replace(self, written=self.written | memory)


def ordered_memory(region: ops.Region) -> set[str]:
    """The arrays of which one program may touch an element twice, and write it at least once."""
    touches: dict[str, list[tuple[Touch, bool]]] = {}
    for op, loops in _touches(region, ()):
        again = not all(_advances(op.access, loop) for loop in loops)
        touches.setdefault(op.access.array.memory, []).append((op, again))
    used = use_counts(region)

    def commute(found: list[Touch]) -> bool:
        if all(isinstance(op, ops.Load) for op in found):
            return True
        kinds = {
            op.kind if isinstance(op, ops.Atomic) and not used[op.result] else None for op in found
        }
        return len(kinds) == 1 and not kinds & {
            None,
            ops.AtomicKind.EXCHANGE,
            ops.AtomicKind.COMPARE_EXCHANGE,
        }

    return {
        memory
        for memory, found in touches.items()
        if (len(found) > 1 or found[0][1]) and not commute([op for op, _ in found])
    }


def _touches(
    region: ops.Region, loops: tuple[ops.Loop, ...]
) -> Iterator[tuple[Touch, tuple[ops.Loop, ...]]]:
    for op in region.ops:
        if isinstance(op, Touch):
            yield op, loops
        for inner in regions(op):
            yield from _touches(inner, (*loops, op) if isinstance(op, ops.Loop) else loops)


def _advances(access: ops.Access, loop: ops.Loop) -> bool:
    """Whether each iteration's tile lies clear of every other's, along some axis."""
    if not isinstance(loop.range, ops.Steps):
        return False
    changing: set[Sym] = {symbol for op in walk(loop.body) for symbol in bound_symbols(op)}
    for subscript in (s for s in access.index if isinstance(s, Expr) and not s.symbols & changing):
        parts = subscript.split(loop.range.symbol)
        if parts is None or parts[0].constant is None:
            continue
        slopes = [parts[1].split(Coord(axis)) for axis in range(len(access.shape))]
        if all(slope and slope[0].constant is not None for slope in slopes):
            pairs = zip(slopes, sizes(access.shape), strict=True)
            if abs(parts[0].constant) > sum(
                abs(slope[0].offset) * (n - 1) for slope, n in pairs if slope
            ):
                return True
    return False
