"""The block sizes of a reproducible kernel. They depend on the kernel alone."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition
from tiledsl.ir.expr import Atom, Coord, Expr, Sym
from tiledsl.ir.traversal import results, walk
from tiledsl.ir.types import Shape, Value

_ALONG_ROWS, _ELSEWHERE = 256, 32


def fixed_sizes(kernel: ops.Kernel) -> dict[Sym, int]:
    """A size for each block that might show in a result. The schedule may choose the others."""
    everything, sizes = list(walk(kernel.body)), {}
    for block in kernel.blocks:
        ranges = (over for op in everything for over in _ranges(op))
        spans = [over for over in ranges if isinstance(over, ops.Spans) and over.size == block.size]
        if not all(_is_blind_to(op, over) for over in spans for op in everything):
            lengths = {over.length for over in spans}
            leading = (extent for op in everything for v in results(op) for extent in v.shape[:-1])
            last_only = not any(extent.symbols & lengths for extent in leading)
            sizes[block.size] = math.lcm(
                _ALONG_ROWS if last_only else _ELSEWHERE, block.multiple_of
            )
    return sizes


def _ranges(op: ops.Op) -> Iterator[ops.Range]:
    if isinstance(op, ops.Grid):
        yield from op.ranges
    elif isinstance(op, ops.Loop) and op.range:
        yield op.range


def _is_blind_to(op: ops.Op, over: ops.Spans) -> bool:
    """Whether `op` treats each position of `over` alike, wherever the blocks begin and end."""
    own = {*over.symbols, *over.size.symbols}

    def free_of(*exprs: Expr) -> bool:
        return all(own.isdisjoint(expr.symbols) for expr in exprs)

    def by_position(shape: Shape, *items: ops.Subscript | Condition) -> bool:
        """Whether each depends only on the sum of the block's start and the place in it."""
        axes = [Coord(axis) for axis, extent in enumerate(shape) if not free_of(extent)]
        if [shape[coord.axis] for coord in axes] not in ([], [over.length]):
            return False
        shift: dict[Atom, Expr] = {over.start: over.start + 1, **{c: c - 1 for c in axes}}
        return all(
            item.substitute(shift) == item and own & item.variables <= {over.start}
            for item in items
            if not isinstance(item, Value)
        )

    match op:
        case ops.Index(result, expr):
            return by_position(result.shape, expr)
        case ops.Holds(result, condition):
            return by_position(result.shape, condition)
        case ops.View(result, source, index):
            pairs = list(zip(index, source.shape, strict=True))
            kept = [subscript for subscript, extent in pairs if not free_of(extent)]
            others = (subscript for subscript, extent in pairs if free_of(extent))
            followed = all(
                isinstance(s, Coord) and result.shape[s.axis] == over.length for s in kept
            )
            return followed and by_position(result.shape, *others)
        case ops.Load(access=access) | ops.Store(access=access) | ops.Atomic(access=access):
            counted = isinstance(op, ops.Atomic) and over.length not in access.shape
            return not counted and by_position(access.shape, *access.index, *access.when)
        case ops.Reduce(operands=tiles, axis=axis) | ops.Scan(operands=tiles, axis=axis):
            return free_of(tiles[0].shape[axis])
        case ops.Dot(result, a):
            return free_of(a.shape[-1]) and by_position(result.shape)
        case ops.Loop(range=inner) if inner:
            return inner != over and free_of(inner.count, *_ends(inner))
        case ops.Grid(ranges):
            return all(inner == over or free_of(inner.count, *_ends(inner)) for inner in ranges)
    return all(by_position(value.shape) for value in results(op))


def _ends(over: ops.Range) -> tuple[Expr, Expr]:
    return (over.low, over.high) if isinstance(over, ops.Spans) else (over.start, over.stop)
