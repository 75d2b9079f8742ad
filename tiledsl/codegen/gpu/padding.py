"""Gives every tile its capacity as its shape, and says where the padding must not be seen.

%0: f32[n.length] = load x[n.start + $0]       %0: f32[128] = load ... exists $0 < n.length
%1 = reduce max %0                        =>   %2 = select ($0 < n.length), %0, -inf
                                               %1 = reduce max %2
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from tiledsl.codegen.gpu.origins import is_from_memory
from tiledsl.codegen.gpu.staged import SPARSE_DEPTH, PaddedAccess, Padding, UnitDot
from tiledsl.ir import ops, primitives
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import Compare, at_most, less
from tiledsl.ir.dtypes import f32
from tiledsl.ir.expr import ONE, Coord, Expr, as_expr
from tiledsl.ir.simplify import is_zero, permutation
from tiledsl.ir.traversal import definitions, replace_values, results, rewrite, walk
from tiledsl.ir.types import Shape, Value

_COLUMN_STEP = 16
"""Every matrix instruction takes a multiple of this many columns, stored either way."""
_DEPTH_BYTES = 32
"""The narrowest row of a swizzled buffer."""


def granules(region: ops.Region) -> dict[Expr, int]:
    """What must divide the capacity of each extent that a matrix unit sees."""
    found: dict[Expr, int] = {}
    for op in walk(region):
        if isinstance(op, UnitDot):
            extents = *op.a.shape, *op.b.shape
            depth = max(op.unit.k, _DEPTH_BYTES // op.a.dtype.itemsize)
            depths = (SPARSE_DEPTH // 2, SPARSE_DEPTH) if op.places else (depth, depth)
            steps = op.unit.m, *depths, math.lcm(op.unit.ns[0], _COLUMN_STEP)
            for extent, step in zip(extents, steps, strict=True):
                found[extent] = math.lcm(found.get(extent, 1), step)
    return found


def capacities(region: ops.Region, bounds: Bounds, limits: Mapping[Expr, int]) -> dict[Expr, int]:
    """The capacity of every extent. `limits` may know better than `bounds`."""
    steps = granules(region)
    found: dict[Expr, int] = {}
    for op, here in bounds.walk(region):
        shapes = [value.shape for value in results(op)]
        shapes += [op.access.shape] if isinstance(op, ops.Store) else []
        for extent in (extent for shape in shapes for extent in shape if extent not in found):
            step = steps.get(extent, 1)
            found[extent] = -(-(limits.get(extent) or here.capacity(extent)) // step) * step
    return found


def pad(region: ops.Region, capacity: Mapping[Expr, int]) -> ops.Region:
    made = definitions(region)
    zeroed: set[tuple[Value, int]] = set()

    def padded(shape: Shape) -> Shape:
        return tuple(as_expr(capacity[extent]) if extent != ONE else ONE for extent in shape)

    def present(shape: Shape, axis: int) -> Compare:
        return less(Coord(axis), shape[axis])

    def masked(b: Builder, value: Value, axis: int, filler: ops.Number) -> Value:
        if padded(value.shape)[axis] == value.shape[axis]:
            return value
        # Masking before a cast can share the work of a sum over the same tile.
        match made.get(value):
            case ops.Map(_, primitives.CAST, (wide,)) if (
                wide.dtype is f32 and wide.shape == value.shape and filler == 0
            ):
                return b.cast(masked(b, wide, axis, 0.0), value.dtype)
        line = tuple(extent if i == axis else ONE for i, extent in enumerate(value.shape))
        inside = b.holds(present(value.shape, axis), line)
        given = inside, value, b.constant(filler, value.dtype)
        b.add(Padding(result := replace(value), primitives.SELECT, given))
        return result

    def factor(b: Builder, value: Value, axis: int) -> Value:
        """A factor whose padding along the summed axis is zero. A load can see to that itself."""
        match made.get(value):
            case ops.View(source=source) as view if axis in (axes := permutation(view) or ()):
                if isinstance(load := made.get(source), ops.Load) and is_zero(made.get(load.fill)):
                    zeroed.add((source, axes.index(axis)))
                    return value
                # A unit can then read the masked tile from shared memory, turned.
                if axes == (1, 0) and value.rank == 2 and not is_from_memory(value, made):
                    return b.view(masked(b, source, 1 - axis, 0), value.shape, view.index)
            case ops.Load(fill=fill) if is_zero(made.get(fill)):
                zeroed.add((value, axis))
                return value
        return masked(b, value, axis, 0)

    def mask_sums(op: ops.Op) -> list[ops.Op] | None:
        b = Builder(op.at)
        match op:
            case ops.Reduce(operands=tiles, axis=axis, identities=identities):
                pairs = zip(tiles, identities, strict=True)
                b.add(replace(op, operands=tuple(masked(b, t, axis, i) for t, i in pairs)))
            case ops.Dot(result, left, right):
                left, right = factor(b, left, left.rank - 1), factor(b, right, right.rank - 2)
                if not isinstance(op, UnitDot):
                    left, right = b.cast(left, result.dtype), b.cast(right, result.dtype)
                b.add(replace(op, a=left, b=right))
        return b.ops or None

    def mask_access(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Load | ops.Store | ops.Atomic):
            return None
        access = op.access
        when, guarded = list(access.when), []
        exists: list[Compare] = []
        for axis in access.guarded:
            if isinstance(subscript := access.index[axis], Value):
                guarded.append(axis)
            else:
                when += [at_most(0, subscript), less(subscript, access.array.shape[axis])]
        for axis in range(len(access.shape)):
            is_summed = isinstance(op, ops.Load) and (op.result, axis) in zeroed
            (when if is_summed else exists).append(present(access.shape, axis))
        access = PaddedAccess(
            access.array, padded(access.shape), access.index, tuple(guarded), access.mask,
            tuple(when), exists=tuple(exists),
        )  # fmt: skip
        return [replace(op, access=access)]

    region = rewrite(rewrite(region, mask_sums), mask_access)
    params = (p for op in walk(region) if isinstance(op, ops.Loop) for p in op.body.params)
    tiles = (value for value in (*definitions(region), *params) if value.shape)
    return replace_values(region, {tile: replace(tile, shape=padded(tile.shape)) for tile in tiles})
