"""Cuts a long sum, maximum or minimum into parts, where programs are too few to fill the chip.

    grid m, n:                        grid part, m, n:
        loop k: acc += ...                loop k in this part's share: acc += ...
        c[m, n] = f(acc)       =>         partial[part, m, n] = acc
                                      grid m, n:
                                          c[m, n] = f(partial[0, m, n] + partial[1, m, n] + ...)

The parts are added in order, so every run gives the same bits.
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, Sym, as_expr, cdiv, maximum, minimum
from tiledsl.ir.primitives import Primitive
from tiledsl.ir.pruning import has_effect, prune
from tiledsl.ir.simplify import permutation, written_memory
from tiledsl.ir.traversal import clone, definitions, free_symbols, use_counts, walk
from tiledsl.ir.types import Array, Role, Value

_COMBINERS = primitives.ADD, primitives.MAXIMUM, primitives.MINIMUM


def split_sum(kernel: ops.Kernel, grid: ops.Grid, parts: int) -> ops.Kernel | None:
    """The kernel with this one of its top-level grids split, if that keeps its meaning."""
    loops = [op for op in walk(grid.body) if isinstance(op, ops.Loop | ops.Grid | ops.Bind)]
    if len(loops) != 1 or not isinstance(loop := loops[0], ops.Loop) or loop not in grid.body.ops:
        return None
    place = grid.body.ops.index(loop)
    before, after = grid.body.ops[:place], grid.body.ops[place + 1 :]
    read = {
        op.access.array.memory
        for op in walk(ops.Region((*before, loop)))
        if isinstance(op, ops.Load)
    }
    if any(map(has_effect, walk(ops.Region((*before, loop))))) or read & written_memory(grid.body):
        return None
    over, rest = loop.range, prune(ops.Region((*before, *after), yields=loop.inits))
    if (
        not isinstance(over, ops.Spans)
        or not (combiners := _combiners(loop))
        or not _is_elementwise(grid, rest, loop)
    ):
        return None

    number = kernel.body.ops.index(grid)
    part, sizes = Sym(f"part#{number}"), tuple(_length(axis, kernel.dims) for axis in grid.ranges)
    arrays = [
        Array(f"partial#{number}.{i}", value.dtype, (as_expr(parts), *sizes), Role.SCRATCH)
        for i, value in enumerate(loop.results)
    ]

    def access(array: Array, value: Value, which: Expr) -> ops.Access:
        return ops.Access(
            array, value.shape, (which, *(_place(axis, value) for axis in grid.ranges)), ()
        )

    b = Builder(loop.at)
    share = cdiv(cdiv(over.distance, over.size), parts) * over.size
    low = over.low + part * share
    # A maximum or minimum may take its first value in again and again.
    zeros = tuple(
        b.constant(0, value.dtype, value.shape) if combiner is primitives.ADD else value
        for value, combiner in zip(loop.inits, combiners, strict=True)
    )
    b.add(
        replace(
            loop, range=replace(over, low=low, high=minimum(over.high, low + share)), inits=zeros
        )
    )
    for array, value in zip(arrays, loop.results, strict=True):
        b.add(ops.Store(access(array, value, part), value))
    every_part = ops.Steps(part, ZERO, as_expr(parts), ONE)
    first = replace(
        grid, ranges=(every_part, *grid.ranges), body=prune(ops.Region((*before, *b.ops)))
    )

    b = Builder(loop.at)
    for array, total, result, combiner in zip(
        arrays, loop.inits, loop.results, combiners, strict=True
    ):
        for which in range(parts):
            partial = replace(result)
            b.add(
                ops.Load(
                    partial, access(array, result, as_expr(which)), b.constant(0, result.dtype)
                )
            )
            b.add(
                ops.Map(
                    summed := result if which == parts - 1 else replace(result),
                    combiner,
                    (total, partial),
                )
            )
            total = summed
    # The second grid only streams, so it gets block sizes of its own.
    renamed = {
        axis.size: Sym(f"{axis.size}#")
        for axis in grid.ranges
        if isinstance(axis, ops.Spans) and isinstance(axis.size, Sym)
    }
    second = clone(replace(grid, body=prune(ops.Region((*before, *b.ops, *after)))), {}, renamed)
    blocks = [
        ops.Block(renamed[x.size], f"{x.name}#", x.multiple_of)
        for x in kernel.blocks
        if x.size in renamed
    ]

    scratch = (ops.Scratch(array, zeroed=False, at=loop.at) for array in arrays)
    body = (*kernel.body.ops[:number], *scratch, first, second, *kernel.body.ops[number + 1 :])
    return replace(kernel, blocks=(*kernel.blocks, *blocks), body=ops.Region(body))


def _length(axis: ops.Range, dims: tuple[Sym, ...]) -> Expr:
    length = axis.positions
    return length if length in dims else maximum(length, 0)


def _place(axis: ops.Range, value: Value) -> Expr:
    if isinstance(axis, ops.Steps):
        return axis.symbol
    return axis.start - axis.low + Coord(value.shape.index(axis.length))


def _combiners(loop: ops.Loop) -> list[Primitive] | None:
    """What each carried value grows by, if that is all, and no iteration asks which it is."""
    assert isinstance(loop.range, ops.Spans)
    made, uses = definitions(loop.body), use_counts(loop.body)

    def grows_from(value: Value, param: Value, by: Primitive) -> bool:
        match made.get(value):
            case ops.Dot(acc=acc) if uses[value] == 1 and by is primitives.ADD:
                return grows_from(acc, param, by)
            case ops.Map(_, primitive, operands) if uses[value] == 1 and primitive is by:
                return any(grows_from(operand, param, by) for operand in operands)
        return value is param and uses[param] == 1

    numbered = any(loop.range.number in free_symbols(op) for op in loop.body.ops)
    pairs = zip(loop.body.yields, loop.body.params, strict=False)
    found = [next((by for by in _COMBINERS if grows_from(*pair, by)), None) for pair in pairs]
    if loop.breaks or numbered or loop.range.reverse or None in found:
        return None
    return list(filter(None, found))


def _is_elementwise(grid: ops.Grid, rest: ops.Region, loop: ops.Loop) -> bool:
    """Whether what surrounds the loop treats each element of the grid's tile by itself.

    Only then does it mean the same for other block sizes.
    """
    spans = [axis for axis in grid.ranges if isinstance(axis, ops.Spans)]
    lengths = sorted((axis.length for axis in spans), key=str)
    if any(
        isinstance(axis, ops.Steps) and (axis.start, axis.step) != (ZERO, ONE)
        for axis in grid.ranges
    ):
        return False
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
