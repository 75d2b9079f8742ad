"""Keeps a running sum spread over the threads, so that it crosses lanes only after its loop.

loop:                                        loop:
    t = t * d + sum(x, axis=1)        =>         u = u * d + x[:, :8] + x[:, 8:16] + ...
                                             t = sum(u, axis=1)
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from tiledsl.codegen.gpu.staged import UnitDot, sizes
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder, combiner
from tiledsl.ir.expr import ONE, as_expr, coords
from tiledsl.ir.primitives import ADD, MUL
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import definitions, rewrite, use_counts
from tiledsl.ir.types import Value

_LONGEST_RUN = 8


def defer_sums(region: ops.Region, threads: int) -> ops.Region:
    """Shapes must be constant."""
    made = definitions(region)

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop):
            return None
        b, loop, finish = Builder(op.at), op, Builder(op.at)
        for place, init in enumerate(op.inits):
            start = made.get(init)
            if isinstance(start, ops.Constant) and start.number == 0:
                loop = _deferred(loop, place, threads, b, finish) or loop
        return [*b.ops, loop, *finish.ops]

    return prune(rewrite(region, rule))


def _deferred(
    loop: ops.Loop, place: int, threads: int, before: Builder, after: Builder
) -> ops.Loop | None:
    body = loop.body
    made = {value: op for value, op in definitions(body).items() if op in body.ops}
    uses, param = use_counts(body), body.params[place]
    total = made.get(body.yields[place])
    if (
        not isinstance(total, ops.Map)
        or total.primitive is not ADD
        or uses[total.result] > 1
        or uses[param] > 1
    ):
        return None
    for kept, added in (total.operands, total.operands[::-1]):
        scaling, summing = made.get(kept), made.get(added)
        is_scaled = (
            isinstance(scaling, ops.Map) and scaling.primitive is MUL and param in scaling.operands
        )
        if (
            not isinstance(summing, ops.Reduce)
            or summing.primitive is not ADD
            or added.shape != param.shape
        ):
            continue
        width = _period(body, summing, threads)
        if not width or not (kept is param or (is_scaled and uses[kept] == 1)):
            continue
        (tile,), axis = summing.operands, summing.axis
        shape = tuple(as_expr(width) if i == axis else n for i, n in enumerate(tile.shape))
        spread, result = Value(param.dtype, shape), Value(param.dtype, shape)
        b = Builder(summing.at)
        starts = range(0, sizes(tile.shape)[axis], width)
        pieces = [
            b.view(tile, shape, [c + s * (c.axis == axis) for c in coords(tile.rank)])
            for s in starts
        ]
        old = spread
        if isinstance(scaling, ops.Map) and kept is not param:
            old = b.map(MUL, *(spread if value is param else value for value in scaling.operands))
        new = b.map(ADD, old, reduce(lambda x, y, b=b: b.map(ADD, x, y), pieces))  # type: ignore[misc]
        after.add(
            replace(
                summing,
                results=(loop.results[place],),
                operands=(result,),
                combine=combiner(ADD, param.dtype),
            )
        )

        def swapped(values: tuple[Value, ...], value: Value) -> tuple[Value, ...]:
            return (*values[:place], value, *values[place + 1 :])

        at = body.ops.index(total)
        inner = (
            *(op for op in body.ops[:at] if kept is param or op is not scaling),
            *b.ops,
            *body.ops[at + 1 :],
        )
        return replace(
            loop,
            results=swapped(loop.results, result),
            inits=swapped(loop.inits, before.constant(0, param.dtype, shape)),
            body=ops.Region(inner, swapped(body.params, spread), swapped(body.yields, new)),
        )
    return None


def _period(body: ops.Region, summing: ops.Reduce, threads: int) -> int | None:
    """A width whose slices of the tile will all lie in the same threads."""
    shape, axis = summing.operands[0].shape, summing.axis
    for op in body.ops if axis == 1 else ():
        if isinstance(op, UnitDot) and op.result.shape == shape and op.unit.acc_fragment:
            # A product's columns repeat over the lanes with this period.
            return max(d.size * d.stride for d in op.unit.acc_fragment.threads.along(1))
    is_one_row = all(extent == ONE for i, extent in enumerate(shape) if i != axis)
    has_bytes = any(isinstance(op, ops.Load) and op.result.dtype.itemsize == 1 for op in body.ops)
    width = threads * _LONGEST_RUN
    return width if is_one_row and not has_bytes and sizes(shape)[axis] % width == 0 else None
