"""Cuts a long loop into parts, where programs are too few to fill the chip.

    grid m, n:                        grid part, m, n:
        loop k: acc += ...                loop k in this part's share: acc += ...
        c[m, n] = f(acc)       =>         partial[part, m, n] = acc
                                      grid m, n:
                                          c[m, n] = f(partial[0, m, n] + partial[1, m, n] + ...)

The parts are merged in order, so every run gives the same bits. If more loops follow, as the
second pass of a softmax does, the second grid shares those out too.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tiledsl.codegen.gpu.merging import merged
from tiledsl.codegen.gpu.ordering import Touch
from tiledsl.codegen.gpu.recurrences import Recurrence, recurrences
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import equal
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, Sym, as_expr, cdiv, maximum, minimum
from tiledsl.ir.pruning import has_effect, prune
from tiledsl.ir.simplify import permutation, written_memory
from tiledsl.ir.traversal import clone, free_symbols, replace_values, results, walk
from tiledsl.ir.types import Array, Role, Value

_MOST_UNROLLED = 32
"""Parts that are merged without a loop, where the second grid cannot shrink its blocks."""


def split_sum(kernel: ops.Kernel, grid: ops.Grid, parts: int) -> ops.Kernel | None:
    """The kernel with this one of its top-level grids split, if that keeps its meaning."""
    loops = [op for op in walk(grid.body) if isinstance(op, ops.Loop | ops.Grid)]
    if not loops or not all(_can_share(op) and op in grid.body.ops for op in loops):
        return None
    loop, place = loops[0], grid.body.ops.index(loops[0])
    assert isinstance(loop, ops.Loop)
    before, after = grid.body.ops[:place], grid.body.ops[place + 1 :]
    found = recurrences(loop.body)
    if not found or not _only_reads(ops.Region((*before, loop)), grid):
        return None
    if not all(_can_store(grid, value, kernel.dims) for value in loop.results):
        return None
    if loops[1:] and not _are_independent(after):
        return None

    number = kernel.body.ops.index(grid)
    every_part = ops.Steps(part := Sym(f"part#{number}"), ZERO, as_expr(parts), ONE)
    partials = [
        _partial(f"partial#{number}.{i}", every_part, grid, value, kernel.dims)
        for i, value in enumerate(loop.results)
    ]
    b = Builder(loop.at)
    b.add(_one_part(b, _share(loop, every_part), found, part))
    for access, value in zip(partials, loop.results, strict=True):
        b.add(ops.Store(access, value))
    first = replace(
        grid, ranges=(every_part, *grid.ranges), body=prune(ops.Region((*before, *b.ops)))
    )

    is_elementwise = _is_elementwise(
        grid, prune(ops.Region((*before, *after), yields=loop.inits)), loop
    )
    merging = merged(loop, found, partials, every_part, is_elementwise or parts <= _MOST_UNROLLED)
    if loops[1:]:
        shares = replace(every_part, symbol=Sym(f"share#{number}"))
        grid, after = replace(grid, ranges=(shares, *grid.ranges)), _shared_out(after, shares)
    # A second grid that only streams gets block sizes of its own.
    renamed = {
        axis.size: Sym(f"{axis.size}#")
        for axis in grid.ranges
        if is_elementwise and isinstance(axis, ops.Spans) and isinstance(axis.size, Sym)
    }
    second = clone(replace(grid, body=prune(ops.Region((*before, *merging, *after)))), {}, renamed)
    blocks = [
        ops.Block(renamed[x.size], f"{x.name}#", x.multiple_of)
        for x in kernel.blocks
        if x.size in renamed
    ]

    scratch = (ops.Scratch(access.array, zeroed=False, at=loop.at) for access in partials)
    body = (*kernel.body.ops[:number], *scratch, first, second, *kernel.body.ops[number + 1 :])
    return replace(kernel, blocks=(*kernel.blocks, *blocks), body=ops.Region(body))


def _can_share(loop: ops.Op) -> bool:
    """Whether it goes forward over all its blocks, and no iteration asks which it is."""
    if not isinstance(loop, ops.Loop) or not isinstance(over := loop.range, ops.Spans):
        return False
    numbered = any(over.number in free_symbols(op) for op in loop.body.ops)
    return not (loop.breaks or over.reverse or numbered)


def _only_reads(region: ops.Region, grid: ops.Grid) -> bool:
    read = {op.access.array.memory for op in walk(region) if isinstance(op, ops.Load)}
    return not any(map(has_effect, walk(region))) and not read & written_memory(grid.body)


def _can_store(grid: ops.Grid, value: Value, dims: tuple[Sym, ...]) -> bool:
    """Whether each program's value has a place of its own in an array that the host can size."""
    spans = Counter(axis.length for axis in grid.ranges if isinstance(axis, ops.Spans))
    steps = (axis for axis in grid.ranges if isinstance(axis, ops.Steps))
    return spans == Counter(n for n in value.shape if not n.symbols <= {*dims}) and all(
        (axis.start, axis.step) == (ZERO, ONE) for axis in steps
    )


def _are_independent(body: Sequence[ops.Op]) -> bool:
    """Whether the iterations of its loops, and its other stores, can go to different programs."""
    region = ops.Region(tuple(body))
    touches = Counter(op.access.array.memory for op in walk(region) if isinstance(op, Touch))

    def is_apart(store: ops.Op, owner: ops.Op) -> bool:
        if not isinstance(store, ops.Store) or touches[store.access.array.memory] > 1:
            return False
        if isinstance(owner, ops.Loop) and isinstance(over := owner.range, ops.Spans):
            own = (a for a, extent in enumerate(store.access.shape) if extent == over.length)
            return any(over.start + Coord(axis) in store.access.index for axis in own)
        return not results(owner)

    return not any(isinstance(op, ops.Loop) and op.results for op in body) and all(
        is_apart(inner, op) for op in body for inner in walk(ops.Region((op,))) if has_effect(inner)
    )


def _partial(
    name: str, parts: ops.Steps, grid: ops.Grid, value: Value, dims: tuple[Sym, ...]
) -> ops.Access:
    """Where a part keeps one of its values, in a new array."""
    axes: list[tuple[Expr, Expr]] = [(parts.stop, parts.symbol)]
    for axis in grid.ranges:
        if isinstance(axis, ops.Steps):
            axes.append((axis.positions, axis.symbol))
        else:
            place = axis.start - axis.low + Coord(value.shape.index(axis.length))
            axes.append((axis.positions, place))
    whole = enumerate(value.shape)
    axes += [(n, Coord(axis)) for axis, n in whole if n != ONE and n.symbols <= {*dims}]
    shape = tuple(n if n in dims else maximum(n, 0) for n, _ in axes)
    array = Array(name, value.dtype, shape, Role.SCRATCH)
    return ops.Access(array, value.shape, tuple(place for _, place in axes), ())


def _share(loop: ops.Loop, parts: ops.Steps) -> ops.Loop:
    over = loop.range
    assert isinstance(over, ops.Spans)
    share = cdiv(cdiv(over.rise, over.size), parts.stop) * over.size
    low = over.low + parts.symbol * share
    return replace(loop, range=replace(over, low=low, high=minimum(over.high, low + share)))


def _one_part(b: Builder, loop: ops.Loop, found: Sequence[Recurrence], part: Sym) -> ops.Loop:
    """Sums start from zero. A maximum or minimum may take its first value in again and again."""
    inits = tuple(
        b.constant(0, value.dtype, value.shape) if each.by is prim.ADD else value
        for value, each in zip(loop.inits, found, strict=True)
    )
    body = loop.body
    for peak in sorted({each.weighing.peak for each in found if each.weighing}):
        # A later part may begin with nothing but -inf, where the whole loop has a peak to subtract.
        new, guard = body.yields[peak], Builder(loop.at)
        is_unset = guard.map(prim.EQ, new, guard.constant(-math.inf, new.dtype))
        is_unset = guard.map(prim.AND, is_unset, guard.holds(equal(part, 0).negated()))
        safe = guard.map(prim.SELECT, is_unset, guard.constant(0, new.dtype), new)
        cut = next(i for i, op in enumerate(body.ops) if new in results(op)) + 1
        rest = replace_values(body.ops[cut:], {new: safe})
        body = replace(body, ops=(*body.ops[:cut], *guard.ops, *rest))
    return replace(loop, inits=inits, body=body)


def _shared_out(body: Sequence[ops.Op], shares: ops.Steps) -> tuple[ops.Op, ...]:
    b = Builder()
    for op in body:
        if isinstance(op, ops.Loop):
            op = _share(op, shares)
        elif any(map(has_effect, walk(ops.Region((op,))))):
            op = ops.If((), b.holds(equal(shares.symbol, 0)), ops.Region((op,)), ops.Region())
        b.add(op)
    return tuple(b.ops)


def _is_elementwise(grid: ops.Grid, rest: ops.Region, loop: ops.Loop) -> bool:
    """Whether what surrounds the loop treats each element of the grid's tile by itself.

    Only then does it mean the same for other block sizes.
    """
    spans = [axis for axis in grid.ranges if isinstance(axis, ops.Spans)]
    lengths = sorted((axis.length for axis in spans), key=str)
    if any(sorted((n for n in v.shape if n != ONE), key=str) != lengths for v in loop.results):
        return False
    own = {symbol for axis in spans for symbol in axis.symbols}
    for op in rest.ops:
        if isinstance(op, ops.Load | ops.Store) and not op.access.when:
            shape = op.access.shape
            back = {a.start: -Coord(shape.index(a.length)) for a in spans if a.length in shape}
            moved = (s.substitute(back) for s in op.access.index if isinstance(s, Expr))
            if any(s.symbols & own or s.axes for s in moved):
                return False
        elif isinstance(op, ops.View):
            if permutation(op) is None:
                return False
        elif not isinstance(op, ops.Constant | ops.Map) and (
            free_symbols(op) & own or not isinstance(op, ops.Index | ops.Holds)
        ):
            return False
    return True
