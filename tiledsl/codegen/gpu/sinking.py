"""Copies into each grid the constants, sizes and casts that it uses, so that they can fold there.

%0 = cast %scale             grid:
grid:                   =>       %0 = cast %scale
    ... %0 ...                   ... %0 ...
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.primitives import CAST
from tiledsl.ir.pruning import prune
from tiledsl.ir.simplify import simplify
from tiledsl.ir.traversal import clone, map_regions


def self_contained(region: ops.Region) -> ops.Region:
    """Also simplifies each grid, by itself."""
    return prune(_sunk(region, []))


def _sunk(region: ops.Region, outer: list[ops.Op]) -> ops.Region:
    cheap = list(outer)
    kept: list[ops.Op] = []
    for op in region.ops:
        if isinstance(op, ops.Grid):
            whole = replace(op, body=clone(ops.Region((*cheap, *op.body.ops)), {}))
            kept += simplify(ops.Region((whole,))).ops
            continue
        is_cast = isinstance(op, ops.Map) and op.primitive is CAST
        if is_cast or isinstance(op, ops.Constant | ops.Index | ops.Holds):
            cheap.append(op)
        kept.append(map_regions(op, lambda inner: _sunk(inner, cheap)))
    return replace(region, ops=tuple(kept))
