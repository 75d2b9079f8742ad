"""Moves into each grid the scalars that depend on sizes alone, so that they can fold there.

%0 = rsqrt D                 grid:
grid:                   =>       %0 = rsqrt D
    ... %0 ...                   ... %0 ...
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.primitives import CAST
from tiledsl.ir.pruning import prune
from tiledsl.ir.simplify import simplify
from tiledsl.ir.traversal import clone, map_regions, operands


def self_contained(region: ops.Region) -> ops.Region:
    """Also simplifies each grid, by itself."""
    return prune(_sunk(region, []))


def _sunk(
    region: ops.Region, outer: list[ops.Constant | ops.Index | ops.Holds | ops.Map]
) -> ops.Region:
    cheap = list(outer)
    kept: list[ops.Op] = []
    for op in region.ops:
        if isinstance(op, ops.Grid):
            whole = replace(op, body=clone(ops.Region((*cheap, *op.body.ops)), {}))
            kept += simplify(ops.Region((whole,))).ops
            continue
        if isinstance(op, ops.Constant | ops.Index | ops.Holds | ops.Map):
            is_cast = isinstance(op, ops.Map) and op.primitive is CAST
            if is_cast or {earlier.result for earlier in cheap}.issuperset(operands(op)):
                cheap.append(op)
        kept.append(map_regions(op, lambda inner: _sunk(inner, cheap)))
    return replace(region, ops=tuple(kept))
