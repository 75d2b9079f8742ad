"""Moves each reduction up to its operands, so that one loop can make a tile and reduce it.

%1 = exp %0                 %1 = exp %0
%2 = mul %a, %b       =>    %3 = reduce add %1
%3 = reduce add %1          %2 = mul %a, %b
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.traversal import free_values, map_regions, results


def hoist_reductions(region: ops.Region) -> ops.Region:
    ordered: list[ops.Op] = []
    for op in region.ops:
        # Fusion tells operations apart by identity, and an unrolled loop may have repeated one.
        op = replace(map_regions(op, hoist_reductions))
        place = len(ordered)
        if isinstance(op, ops.Reduce):
            needed = set(free_values(op))
            while place and needed.isdisjoint(results(ordered[place - 1])):
                place -= 1
        ordered.insert(place, op)
    return replace(region, ops=tuple(ordered))
