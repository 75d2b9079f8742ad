"""Joins neighbouring stores of one shape, so that one loop makes them and shares their work.

%0 = mul %g, %g                     %0 = mul %g, %g
store variance[i], %0        =>     %1 = sqrt %0
%1 = sqrt %0                        store variance[i], %0 and deviation[i], %1
store deviation[i], %1
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Expr
from tiledsl.ir.traversal import map_regions

_MOST = 6
"""More would not find registers for their values and addresses."""
_PASSED = ops.Constant | ops.Index | ops.Holds | ops.Map | ops.View | ops.Assume | ops.Require


@frozen(eq=False)
class Stores(ops.Op):
    """To different arrays, over one shape. At each point, all is read before any is stored."""

    stores: tuple[ops.Store, ...]


def join_stores(region: ops.Region, unit_axes: Mapping[str, int]) -> ops.Region:
    """Every store becomes part of a `Stores`."""
    joined: list[ops.Op] = []
    waiting: list[ops.Store] = []

    def form(access: ops.Access) -> object:
        along = access.index[unit_axes[name]] if (name := access.array.name) in unit_axes else None
        return access.shape, along.axes if isinstance(along, Expr) else None

    def is_independent(op: ops.Op) -> bool:
        if isinstance(op, ops.Store) and (
            len(waiting) == _MOST or form(op.access) != form(waiting[0].access)
        ):
            return False
        if isinstance(op, ops.Load | ops.Store):
            return all(op.access.array.memory != each.access.array.memory for each in waiting)
        return isinstance(op, _PASSED)

    for op in region.ops:
        if waiting and not is_independent(op):
            joined.append(Stores(tuple(waiting)))
            waiting.clear()
        if isinstance(op, ops.Store):
            waiting.append(op)
        else:
            joined.append(map_regions(op, lambda inner: join_stores(inner, unit_axes)))
    return replace(region, ops=(*joined, Stores(tuple(waiting))) if waiting else tuple(joined))
