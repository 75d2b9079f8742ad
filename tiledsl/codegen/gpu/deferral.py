"""Keeps a running sum, maximum or minimum spread over the threads until its loop has ended.

loop:                                        loop:
    t = t * d + sum(x, axis=1)        =>         u = u * d + x[:, :8] + x[:, 8:16] + ...
                                             t = sum(u, axis=1)
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial, reduce

from tiledsl.codegen.gpu.assignment import assign_layouts
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.staged import UnitDot, sizes
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import ONE, ZERO, Coord, as_expr, coords, shifted_coords
from tiledsl.ir.layout import Layout
from tiledsl.ir.primitives import ADD, MAXIMUM, MINIMUM, MUL, SELECT
from tiledsl.ir.pruning import prune
from tiledsl.ir.simplify import is_zero
from tiledsl.ir.traversal import definitions, results, rewrite, use_counts
from tiledsl.ir.types import Value

_MOST_WORDS = 8
"""What each thread may hold of one running value."""


@frozen()
class _Sum:
    """`total = param * scale + view(summing)`, where `scale` and `view` may be missing."""

    total: ops.Map
    scaling: ops.Map | None
    view: ops.View | None
    summing: ops.Reduce


def defer_sums(region: ops.Region, facts: Facts, threads: int, warp: int) -> ops.Region:
    """Shapes must be constant. What an inner loop leaves, the one around it defers again."""
    made = definitions(region)
    has_products = any(isinstance(op, ops.Dot) for op in made.values())
    layouts = cache(lambda: assign_layouts(region, facts, threads, warp))

    def period(body: ops.Region, summing: ops.Reduce) -> int | None:
        if has_products:
            return _product_period(body, summing) if summing.primitive is ADD else None
        layout = layouts().get(summing.operands[0])
        return _period(layout, summing) if layout else None

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop):
            return None
        before, loop, after = Builder(op.at), op, Builder(op.at)
        for place, init in enumerate(op.inits):
            found, from_zero = _running_sum(loop.body, place), is_zero(made.get(init))
            width = found and period(loop.body, found.summing)
            if found and width and (from_zero or not found.scaling):
                spread, by = _spread(loop, place, found, width, before), found.total.primitive
                if not has_products:
                    layouts()[spread.results[place]] = layouts()[found.summing.operands[0]]
                total = _finished(spread.results[place], found, after)
                total = total if from_zero and by is ADD else after.map(by, init, total)
                after.ops, loop = after.defining(loop.results[place], total), spread
        return [*before.ops, loop, *after.ops]

    return prune(rewrite(region, rule))


def _running_sum(body: ops.Region, place: int) -> _Sum | None:
    made = {value: op for op in body.ops for value in results(op)}
    uses, param = use_counts(body), body.params[place]
    total = made.get(body.yields[place])
    if not isinstance(total, ops.Map) or total.primitive not in (ADD, MAXIMUM, MINIMUM):
        return None
    for kept, added in (total.operands, total.operands[::-1]):
        scaling, view, summing = made.get(kept), None, made.get(added)
        if isinstance(summing, ops.View):
            view, summing = summing, made.get(summing.source)
        if not isinstance(summing, ops.Reduce) or summing.primitive is not total.primitive:
            continue
        if added.shape != param.shape or (view and not _drops(view, summing.axis)):
            continue
        if max(uses[total.result], uses[param], uses[kept]) > 1:
            continue
        if kept is param:
            return _Sum(total, None, view, summing)
        if total.primitive is not ADD or not isinstance(scaling, ops.Map):
            continue
        if scaling.primitive is MUL and param in scaling.operands:
            return _Sum(total, scaling, view, summing)
    return None


def _drops(view: ops.View, axis: int) -> bool:
    """Whether it only takes away the axis that a sum has left with extent 1."""
    shape, kept = view.source.shape, coords(view.result.rank)
    index = (*kept[:axis], ZERO, *kept[axis:])
    return view.result.shape == (*shape[:axis], *shape[axis + 1 :]) and all(
        extent == ONE or a == b for extent, a, b in zip(shape, view.index, index, strict=True)
    )


def _spread(loop: ops.Loop, place: int, found: _Sum, width: int, before: Builder) -> ops.Loop:
    """The loop, carrying `width` fresh values in place of each one."""
    body, (tile,), axis = loop.body, found.summing.operands, found.summing.axis
    (identity,) = found.summing.identities
    shape = tuple(as_expr(width) if i == axis else n for i, n in enumerate(tile.shape))
    b, old = Builder(found.summing.at), Value(tile.dtype, shape)
    pieces = [
        b.view(tile, shape, shifted_coords(tile.rank, axis, start))
        for start in range(0, sizes(tile.shape)[axis], width)
    ]
    if rest := sizes(tile.shape)[axis] % width:
        inside = b.holds(less(Coord(axis), rest), shape)
        pieces[-1] = b.map(SELECT, inside, pieces[-1], b.constant(identity, tile.dtype))
    kept = old
    if found.scaling:
        (scale,) = (value for value in found.scaling.operands if value is not body.params[place])
        if found.view and scale.shape:
            others = [c for c in coords(tile.rank) if c.axis != axis]
            scale = b.view(scale, (*scale.shape[:axis], ONE, *scale.shape[axis:]), others)
        kept = b.map(MUL, old, scale)
    combine = partial(b.map, found.total.primitive)
    new = combine(kept, reduce(combine, pieces))

    def swapped(values: tuple[Value, ...], value: Value) -> tuple[Value, ...]:
        return (*values[:place], value, *values[place + 1 :])

    at = body.ops.index(found.total)
    inner = (*(op for op in body.ops[:at] if op is not found.scaling), *b.ops, *body.ops[at + 1 :])
    return replace(
        loop,
        results=swapped(loop.results, Value(tile.dtype, shape)),
        inits=swapped(loop.inits, before.constant(identity, tile.dtype, shape)),
        body=ops.Region(inner, swapped(body.params, old), swapped(body.yields, new)),
    )


def _finished(sums: Value, found: _Sum, b: Builder) -> Value:
    summing, view = found.summing, found.view
    total = b.reduce(found.total.primitive, sums, summing.axis, summing.identities[0])
    return b.view(total, view.result.shape, view.index) if view else total


def _period(layout: Layout, summing: ops.Reduce) -> int | None:
    """A width whose slices of the tile will all lie in the same threads."""
    tile, axis = summing.operands[0], summing.axis
    shape = sizes(tile.shape)
    width = min(max((d.size * d.stride for d in layout.along(axis)), default=0), shape[axis])
    held = layout.registers([*shape[:axis], width, *shape[axis + 1 :]])
    return width if 0 < len(held) * tile.dtype.itemsize <= 4 * _MOST_WORDS else None


def _product_period(body: ops.Region, summing: ops.Reduce) -> int | None:
    """A product's columns repeat over the lanes with this period."""
    shape = summing.operands[0].shape
    for op in body.ops if summing.axis == 1 else ():
        if isinstance(op, UnitDot) and op.result.shape == shape and op.unit.acc_fragment:
            return max(d.size * d.stride for d in op.unit.acc_fragment.threads.along(1))
    return None
