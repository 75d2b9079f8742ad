"""What the pattern of an access says about how it can be carried out."""

from __future__ import annotations

import math

from tiledsl.codegen.gpu.facts import WORD_BYTES, Facts
from tiledsl.codegen.gpu.staged import PaddedAccess
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.conditions import Compare, Condition, all_of, at_most, less
from tiledsl.ir.expr import ONE, Apply, Coord, Expr, Operator

SECTOR_BYTES = 32
"""The least that a cache moves."""


def contiguous_axis(access: ops.Access, facts: Facts) -> int | None:
    """The axis of the tile that runs along adjacent elements of the array, if one does."""
    unit_axis = facts.arrays[access.array.name].unit_axis
    subscript = None if unit_axis is None else access.index[unit_axis]
    axes = subscript.axes if isinstance(subscript, Expr) else ()
    return max((axis for axis in axes if access.shape[axis].constant != 1), default=None)


def skips_elements(access: ops.Access, facts: Facts) -> bool:
    """Whether it takes only some of those along its contiguous axis, as `x[::2]` does."""
    axis, unit_axis = contiguous_axis(access, facts), facts.arrays[access.array.name].unit_axis
    subscript = None if unit_axis is None else access.index[unit_axis]
    if axis is None or not isinstance(subscript, Expr):
        return False
    parts = subscript.split(Coord(axis))
    return parts is not None and parts[0].constant not in (1, -1)


def held_bytes(access: ops.Access, facts: Facts) -> int:
    """What each element takes once it is loaded. Those that come one by one take a register."""
    itemsize = access.array.dtype.itemsize
    return itemsize if facts.vector(access.array) > 1 else max(itemsize, WORD_BYTES)


def beyond_edges(
    access: PaddedAccess, conditions: tuple[Condition, ...], bounds: Bounds
) -> tuple[Condition, ...]:
    """Those of `conditions` that an element inside the array might still fail."""
    pairs = zip(access.index, access.array.shape, strict=True)
    edges = [c for s, size in pairs if isinstance(s, Expr) for c in (at_most(0, s), less(s, size))]
    inside = bounds.over(access.shape).assuming(all_of(*edges))
    return tuple(c for c in conditions if c not in edges and not inside.proves(c))


def vector_width(access: PaddedAccess, facts: Facts, bounds: Bounds) -> int:
    """How many neighbouring elements are aligned in memory, and take part or not together."""
    axis, storage = contiguous_axis(access, facts), facts.arrays[access.array.name]
    if axis is None or storage.unit_axis is None or facts.vector(access.array) == 1:
        return 1
    coord = Coord(axis)

    def varies(item: ops.Subscript | None) -> bool:
        return (
            axis in item.axes
            if isinstance(item, Expr)
            else bool(item and item.shape and item.shape[axis] != ONE)
        )

    def granule(condition: Condition) -> int:
        if coord not in condition.variables:
            return 0
        slack = condition.slack if isinstance(condition, Compare) else None
        parts = slack and slack.split(coord)
        if not parts or parts[0].constant not in (1, -1):
            return 1
        return bounds.divisor(parts[1] + (parts[0].constant == -1))

    subscript = access.index[storage.unit_axis]
    period = 0
    if isinstance(subscript, Apply) and subscript.operator is Operator.MOD:
        # A remainder runs on between multiples of its divisor.
        period, subscript = subscript.right.constant or 1, subscript.left
    along = subscript.split(coord) if isinstance(subscript, Expr) else None
    others = (s for a, s in enumerate(access.index) if a != storage.unit_axis)
    if (
        not along
        or along[0] != ONE
        or any(map(varies, (*others, access.mask)))
        or storage.unit_axis in access.guarded
    ):
        return 1
    granules = map(granule, (*access.when, *access.exists))
    return math.gcd(facts.vector(access.array), bounds.divisor(along[1]), period, *granules)
