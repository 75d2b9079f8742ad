"""Multiplies a quantized factor's codes as they are, and scales the product of each group.

    acc += x @ ((codes - zero) * scale)     =>     acc += (x @ codes - zero * (x @ ones)) * scale

The values are then never rounded to the factor's dtype, so this is done only where the results are.
With few rows it halves the arithmetic, which is what bounds the time.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.codegen.gpu.unrolling import unrolled
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import bf16, f16, f32
from tiledsl.ir.expr import ONE, ZERO, Apply, Coord, Expr, Operator, Sym, as_expr
from tiledsl.ir.primitives import ADD, CAST, MUL, SUB
from tiledsl.ir.pruning import prune
from tiledsl.ir.simplify import is_zero, permutation, simplify
from tiledsl.ir.traversal import clone, definitions, results, rewrite, walk
from tiledsl.ir.types import Value

_LEAST_GROUP, _LONGEST_BLOCK = 64, 256


@frozen()
class _Shared:
    """A tile that is the same along the summed axis, within each aligned `group`."""

    source: Value
    group: int = 0
    """0 if it has only one element along that axis."""


@frozen()
class _Quantized:
    codes: Value
    summed: int
    """The axis of `codes`, and of the others."""
    scale: _Shared
    zero: _Shared | None


def scale_sums(grid: ops.Grid, pinned: Mapping[Sym, int]) -> ops.Grid | None:
    """None if no product qualifies. A free block size of the summing loop becomes the group's."""
    written = (op for op in walk(grid.body) if isinstance(op, ops.Store | ops.Atomic))
    if not all(op.access.array.dtype.is_narrow_float for op in written):
        return None
    made, changed = definitions(grid.body), []
    ranges = [op.range for op in walk(ops.Region((grid,))) if isinstance(op, ops.Loop)]

    def rule(loop: ops.Op) -> list[ops.Op] | None:
        if not isinstance(loop, ops.Loop) or not isinstance(over := loop.range, ops.Spans):
            return None
        dots = (op for op in loop.body.ops if isinstance(op, UnitDot) and not op.sparse)
        found = {
            dot: (side, factor)
            for dot in dots
            for side in range(2)
            if dot.a.shape[1] == over.length and (factor := _quantized(dot, side, over, made))
        }
        parts = [part for _, factor in found.values() for part in (factor.scale, factor.zero)]
        group = math.gcd(*(part.group for part in parts if part))
        size = over.size.constant or pinned.get(over.size) or math.gcd(group, _LONGEST_BLOCK)  # type: ignore[call-overload]
        is_own = sum(isinstance(r, ops.Spans) and r.size == over.size for r in ranges) == 1
        if not found or group % size or size < _LEAST_GROUP or not (is_own or over.size.constant):
            return None
        changed.append(loop)
        body = rewrite(loop.body, lambda op: _scaled(op, *found[op], made) if op in found else None)
        sizes = {over.size: as_expr(size)} if isinstance(over.size, Sym) and group else {}
        over = replace(over, size=over.size.substitute(sizes))
        scaled = replace(loop, range=over, body=prune(clone(body, {}, sizes)))
        times = _LONGEST_BLOCK // size if sizes and _only_adds(loop, found) else 1
        return [unrolled(scaled, times) if times > 1 else scaled]

    body = rewrite(grid.body, rule)
    return replace(grid, body=simplify(body)) if changed else None


def _only_adds(loop: ops.Loop, dots: Container[ops.Op]) -> bool:
    """Whether a loop does nothing but add these products to what it carries."""
    body, over = loop.body, loop.range
    made = {value: op for op in body.ops for value in results(op)}
    sums = [made.get(value) for value in body.yields]
    loads = [op for op in body.ops if isinstance(op, ops.Load)]
    return (
        isinstance(over, ops.Spans)
        and not (over.reverse or loop.breaks)
        and all(isinstance(op, ops.PureOp | ops.Load) for op in body.ops)
        and all(is_zero(made.get(load.fill)) for load in loads)
        and all(dot in dots for dot in sums)
        and tuple(dot.acc for dot in sums if isinstance(dot, ops.Dot)) == body.params
    )


def _quantized(
    dot: ops.Dot, side: int, over: ops.Spans, made: Mapping[Value, ops.Op]
) -> _Quantized | None:
    value, summed = (dot.a, dot.b)[side], 1 - side
    if value.dtype not in (f16, bf16):
        return None
    while True:
        match made.get(value):
            case ops.View(source=source) as view if permutation(view) == (1, 0):
                value, summed = source, 1 - summed
            case ops.Map(_, primitive, (source,)) if primitive is CAST and source.dtype is f32:
                value = source
            case ops.Map(result, primitive, given) if primitive is MUL and result.dtype is f32:
                break
            case _:
                return None
    for codes, other in (given, given[::-1]):
        zero = None
        if isinstance(shifted := made.get(codes), ops.Map) and shifted.primitive is SUB:
            codes, zero = shifted.operands[0], _shared(shifted.operands[1], summed, over, made)
            if not zero:
                continue
        scale = _shared(other, summed, over, made)
        if scale and codes.shape == value.shape and _is_short(codes, made):
            return _Quantized(codes, summed, scale, zero)
    return None


def _is_short(codes: Value, made: Mapping[Value, ops.Op]) -> bool:
    """Whether these are integers of at most 8 bits, which both floats of 16 hold exactly."""
    match made.get(codes):
        case ops.Map(_, primitive, (source,)) if primitive is CAST and source.dtype.is_integer:
            return source.dtype.bits <= 8 or _is_short(source, made)
        case ops.Map(result, primitive, (_, count)) if isinstance(
            fixed := made.get(count), ops.Constant
        ):
            if primitive.meaning is np.right_shift:
                return fixed.number >= result.dtype.bits - 8
            return primitive.meaning is np.bitwise_and and 0 <= fixed.number < 256
    return False


def _shared(
    value: Value, summed: int, over: ops.Spans, made: Mapping[Value, ops.Op]
) -> _Shared | None:
    if value.rank == 2 and value.shape[summed] == ONE:
        return _Shared(value)
    view, along = made.get(value), Coord(summed)
    if not isinstance(view, ops.View) or view.source.rank != 2 or over.low != ZERO:
        return None
    spread, run = _quotient(view.index[summed])
    widening = made.get(view.source)
    is_cast = isinstance(widening, ops.Map) and widening.primitive is CAST
    load = made.get(widening.operands[0]) if isinstance(widening, ops.Map) and is_cast else widening
    if spread != along or view.index[1 - summed] != Coord(1 - summed):
        return None
    if not isinstance(load, ops.Load) or load.access.mask or load.access.when or load.fill.shape:
        return None
    moving = [
        s for s in load.access.index if (summed in s.axes if isinstance(s, Expr) else s.shape)
    ]
    place, runs = _quotient(moving[0]) if len(moving) == 1 else (None, 0)
    return _Shared(load.result, run * runs) if place == over.start // run + along else None


def _quotient(subscript: ops.Subscript) -> tuple[ops.Subscript, int]:
    match subscript:
        case Apply(Operator.FLOORDIV, left, right) if (right.constant or 0) > 0:
            return left, right.offset
    return subscript, 1


def _scaled(
    dot: ops.Dot, side: int, factor: _Quantized, made: Mapping[Value, ops.Op]
) -> list[ops.Op]:
    b, old = Builder(dot.at), (dot.a, dot.b)[side]
    turned = (Coord(1), Coord(0)) if factor.summed == side else (Coord(0), Coord(1))

    def product(tile: Value) -> Value:
        zeros, result = b.constant(0, f32, dot.acc.shape), replace(dot.result)
        factors = (tile, dot.b) if side == 0 else (dot.a, tile)
        b.add(replace(dot, result=result, a=factors[0], b=factors[1], acc=zeros))
        return result

    def line(shared: _Shared) -> Value:
        tile = shared.source
        if shared.group and isinstance(load := made[tile], ops.Load):
            shape = tuple(ONE if axis == factor.summed else n for axis, n in enumerate(tile.shape))
            tile = replace(tile, shape=shape)
            b.add(replace(load, result=tile, access=replace(load.access, shape=shape)))
        shape = tile.shape[:: -1 if factor.summed == side else 1]
        return b.cast(b.view(tile, shape, turned), f32)

    scale, zero = line(factor.scale), factor.zero and line(factor.zero)
    total = product(b.view(b.cast(factor.codes, old.dtype), old.shape, turned))
    if zero:
        total = b.map(SUB, total, b.map(MUL, product(b.constant(1, old.dtype, old.shape)), zero))
    return b.defining(dot.result, b.map(ADD, dot.acc, b.map(MUL, total, scale)))
