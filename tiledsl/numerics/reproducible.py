"""Rewrites a kernel so that every backend computes the same bits.

What is left has no freedom in it: elementwise core primitives, none of which can be fused, in loops
whose sizes are part of the kernel.

    %1 = reduce add %0     =>    32 running sums in a loop over %0, then five rounds of halving
    %3 = dot %a, %b, %c    =>    a loop over k of  %c = fma %a[:, k], %b[k, :], %c
    %4 = mul %x, %y        =>    %4 = fma %x, %y, -0.0
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import at_most, less
from tiledsl.ir.dtypes import bool_, i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, Sym, as_expr, coords
from tiledsl.ir.primitives import ADD, FMA, MUL, SELECT, SUB
from tiledsl.ir.traversal import clone, rewrite
from tiledsl.ir.types import Shape, Value
from tiledsl.numerics.fixed_blocks import fixed_sizes
from tiledsl.numerics.legalization import legalize

_RUNNING_SUMS = 32
_NEUTRAL = {MUL: -0.0, ADD: 1.0, SUB: -1.0}


def make_reproducible(kernel: ops.Kernel) -> ops.Kernel:
    sizes = fixed_sizes(kernel)
    body = clone(kernel.body, {}, sizes)
    names = (Sym(f"<step {number}>") for number in itertools.count())
    body = rewrite(body, lambda op: _in_one_order(op, names))
    body = rewrite(legalize(body, lambda build, op: None), _unfusable)
    return replace(kernel, body=body, blocks=tuple(b for b in kernel.blocks if b.size not in sizes))


def _unfusable(op: ops.Op) -> list[ops.Op] | None:
    """Backends may fuse a product into a sum, but they leave an `fma` as it is."""
    if not (isinstance(op, ops.Map) and op.primitive in _NEUTRAL and op.result.dtype.is_float):
        return None
    (x, y), neutral = op.operands, Value(op.result.dtype)
    operands = (x, y, neutral) if op.primitive is MUL else (y, neutral, x)
    constant = ops.Constant(neutral, _NEUTRAL[op.primitive], at=op.at)
    return [constant, replace(op, primitive=FMA, operands=operands)]


def _in_one_order(op: ops.Op, names: Iterator[Sym]) -> list[ops.Op] | None:
    build = Builder(op.at)
    match op:
        case ops.Dot(result) if result.dtype.is_float:
            _dot(build, op, next(names))
        case ops.Reduce(results) if any(value.dtype.is_float for value in results):
            _reduce(build, op, next(names))
        case ops.Scan(results) if any(value.dtype.is_float for value in results):
            _scan(build, op, next(names))
        case _:
            return None
    return build.ops


def _dot(build: Builder, op: ops.Dot, k: Sym) -> None:
    dtype, last = op.result.dtype, op.result.rank - 1
    a, b, acc = build.cast(op.a, dtype), build.cast(op.b, dtype), replace(op.acc)
    with build.nested() as body:
        factors = _part(build, a, last, k, ONE), _part(build, b, last - 1, k, ONE)
        total = build.map(FMA, *factors, acc)
    over = ops.Steps(k, ZERO, op.a.shape[-1], ONE)
    build.add(ops.Loop((op.result,), over, (op.acc,), ops.Region(tuple(body), (acc,), (total,))))


def _reduce(build: Builder, op: ops.Reduce, start: Sym) -> None:
    axis, length, width = op.axis, op.operands[0].shape[op.axis], _RUNNING_SUMS
    shape = _with(op.operands[0].shape, axis, as_expr(width))
    pairs = zip(op.identities, op.operands, strict=True)
    inits = tuple(build.constant(identity, value.dtype, shape) for identity, value in pairs)
    params, totals = _copies(inits), _copies(inits)
    with build.nested() as body:
        parts = [_part(build, value, axis, start, shape[axis]) for value in op.operands]
        inside = build.holds(less(start + Coord(axis), length), shape)
        yields = _combined(build, op.combine, params, parts, inside, params)
    over = ops.Steps(start, ZERO, length, shape[axis])
    build.add(ops.Loop(totals, over, inits, ops.Region(tuple(body), params, yields)))
    while width := width // 2:
        low, high = (
            [_part(build, v, axis, at, as_expr(width)) for v in totals] for at in (0, width)
        )
        totals = _combined(build, op.combine, low, high, build.constant(True, bool_), low)
    for result, total in zip(op.results, totals, strict=True):
        build.add(ops.View(result, total, coords(result.rank)))


def _scan(build: Builder, op: ops.Scan, distance: Sym) -> None:
    """Each round combines every element with the one twice as far back as in the last."""
    shape = op.operands[0].shape
    inits = (*op.operands, build.constant(1, i64))
    params = _copies(inits)
    with build.nested() as body:
        *tiles, carried = params
        build.bind(distance, carried)
        earlier = [_part(build, value, op.axis, -distance, shape[op.axis]) for value in tiles]
        inside = build.holds(at_most(distance, Coord(op.axis)), shape)
        combined = _combined(build, op.combine, earlier, tiles, inside, tiles)
        done = build.holds(at_most(shape[op.axis], 2 * distance))
        yields = (*combined, build.index(2 * distance), done)
    region = ops.Region(tuple(body), params, yields)
    build.add(ops.Loop((*op.results, Value(i64)), None, inits, region, breaks=True))


def _combined(
    build: Builder,
    combine: ops.Region,
    first: Sequence[Value],
    second: Sequence[Value],
    where: Value,
    otherwise: Sequence[Value],
) -> tuple[Value, ...]:
    """Applies a region on scalars to whole tiles."""
    values = dict(zip(combine.params, (*first, *second), strict=True))
    for op in combine.ops:
        if isinstance(op, ops.Map):
            operands = (values.get(value, value) for value in op.operands)
            values[op.result] = build.map(op.primitive, *operands, dtype=op.result.dtype)
        elif isinstance(op, ops.Constant):
            values[op.result] = build.constant(op.number, op.result.dtype)
    pairs = zip(combine.yields, otherwise, strict=True)
    return tuple(build.map(SELECT, where, values.get(new, new), old) for new, old in pairs)


def _part(build: Builder, value: Value, axis: int, start: Expr | int, extent: Expr) -> Value:
    index = _with(coords(value.rank), axis, Coord(axis) + start)
    return build.view(value, _with(value.shape, axis, extent), index)


def _with(items: Shape, axis: int, item: Expr) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def _copies(values: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(Value(value.dtype, value.shape) for value in values)
