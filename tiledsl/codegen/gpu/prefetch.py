"""Loads one iteration ahead, into registers, what no ring brings to a product.

That is the scales of a quantized factor, the factors of multiply-adds, and on some chips all:

                                    %0 = load a[m, 0]
loop k:                             loop k, %a = %0:
    %a = load a[m, k]                   %s = stage %a
    %s = stage %a             =>        %1 = load a[m, min(k + 1, last)]
    %t = issue %s, ...                  %t = issue %s, ...
                                        yield %1
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tiledsl.capability import MatrixUnit
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.origins import origins
from tiledsl.codegen.gpu.shared import BANK_BYTES, BANKS, VECTOR_BYTES
from tiledsl.codegen.gpu.staged import Buffer, Issue, Pack, PaddedAccess, Stage, sizes
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, less
from tiledsl.ir.expr import ONE, Expr, minimum
from tiledsl.ir.layout import Digit, Layout
from tiledsl.ir.traversal import (
    bound_symbols,
    clone,
    definitions,
    free_symbols,
    operands,
    results,
    rewrite,
    use_counts,
    walk,
)
from tiledsl.ir.types import Value

_REPEATABLE = ops.Constant | ops.Index | ops.Holds | ops.Map
_LEAST_SHARING = 16


def prefetch(region: ops.Region, written: set[str]) -> ops.Region:
    """Loads of the arrays in `written` stay where they are."""

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop) or not isinstance(op.range, ops.Steps) or op.breaks:
            return None
        stages = [stage for stage in op.body.ops if isinstance(stage, Stage)]
        found = _recipes((stage.source for stage in stages), op.body, written)
        early = [stage for stage in stages if stage.source in found]
        first = [
            replace(stage, first=stage is early[0], last=stage is early[-1]) for stage in early
        ]
        rest = replace(op.body, ops=tuple(inner for inner in op.body.ops if inner not in early))
        return _one_ahead(replace(op, body=rest), found, first) if found else None

    return rewrite(region, rule)


def prefetch_operands(region: ops.Region, written: set[str]) -> ops.Region:
    """The factors of multiply-adds, and what many elements of a factor or a product share."""
    made = definitions(region)

    def loaded(value: Value) -> list[Value]:
        return [tile for tile in origins(value, made) if tile.shape]

    def elements(value: Value) -> int:
        return math.prod(sizes(value.shape))

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop) or not isinstance(op.range, ops.Steps) or op.breaks:
            return None
        factors = (inner.source for inner in op.body.ops if isinstance(inner, Pack | Stage))
        tiles = (
            v for f in factors for v in loaded(f) if elements(v) * _LEAST_SHARING <= elements(f)
        )
        plain = (dot for dot in op.body.ops if isinstance(dot, ops.Dot))
        loads = (v for dot in plain for f in (dot.a, dot.b) for v in loaded(f))
        sums = {i.result.shape[0] for i in op.body.ops if isinstance(i, Issue)}
        loose = (i.result for i in op.body.ops if isinstance(i, ops.Load))
        of_rows = (v for v in loose if v.rank == 2 and v.shape[0] in sums and v.shape[1] == ONE)
        found = _recipes((*tiles, *loads, *of_rows), op.body, written)
        return _one_ahead(op, found, ()) if found else None

    # What products feed one another holds too many registers already.
    is_chained = any(isinstance(op, Issue) and op.by_rows for op in walk(region))
    is_chained |= sum(isinstance(op, ops.Dot) for op in walk(region)) > 1
    return region if is_chained else rewrite(region, rule)


def _recipes(
    tiles: Iterable[Value], body: ops.Region, written: set[str]
) -> dict[Value, list[ops.Op]]:
    return {tile: recipe for tile in tiles if (recipe := _recipe(tile, body, written))}


def _recipe(tile: Value, body: ops.Region, written: set[str]) -> list[ops.Op] | None:
    """What loads a tile, if that needs nothing of an iteration but its number."""
    made = {value: op for op in body.ops for value in results(op)}
    load = made.get(tile)
    if not isinstance(load, ops.Load) or load.access.array.memory in written:
        return None
    recipe: list[ops.Op] = [load]
    needed = set(operands(load))
    for op in reversed(body.ops):
        if needed.intersection(results(op)):
            if not isinstance(op, _REPEATABLE):
                return None
            recipe.insert(0, op)
            needed.update(operands(op))
    bound = {symbol for op in body.ops for symbol in bound_symbols(op)}
    varies = needed.intersection(body.params) or any(free_symbols(op) & bound for op in recipe)
    return None if varies or use_counts(body)[tile] > 1 else recipe


def _one_ahead(
    loop: ops.Loop, found: dict[Value, list[ops.Op]], first: Sequence[ops.Op]
) -> list[ops.Op]:
    """The operations `first` open each iteration, ahead of the loads for the next."""
    over, tiles = loop.range, tuple(found)
    assert isinstance(over, ops.Steps)

    def loads(number: Expr, *exists: Condition) -> tuple[list[ops.Op], tuple[Value, ...]]:
        copies: list[ops.Op] = []
        values: dict[Value, Value] = {}
        for recipe in found.values():
            *before, load = (clone(op, values, {over.symbol: number}) for op in recipe)
            assert isinstance(load, ops.Load) and isinstance(load.access, PaddedAccess)
            access = replace(load.access, exists=(*load.access.exists, *exists))
            copies += [*before, replace(load, access=access)]
        return copies, tuple(values[tile] for tile in tiles)

    prologue, inits = loads(over.start, less(over.start, over.stop))
    # The last iteration loads its own tiles again. A mask would send it down the slow path.
    ahead, yields = loads(minimum(over.symbol + 1, over.stop - 1))
    moved = {recipe[-1] for recipe in found.values()}
    body = ops.Region(
        (*first, *ahead, *(op for op in loop.body.ops if op not in moved)),
        (*loop.body.params, *tiles),
        (*loop.body.yields, *yields),
    )
    made = *loop.results, *(replace(tile) for tile in tiles)
    return [*prologue, replace(loop, results=made, inits=(*loop.inits, *inits), body=body)]


def stage_misfits(region: ops.Region) -> ops.Region:
    """A computed left factor stays in registers only if a unit's results lie as its factors do."""
    misfits = {op.a for op in walk(region) if isinstance(op, Issue) and not chains(op.unit)}

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, Pack) or op.result not in misfits:
            return None
        return [Stage(op.result, op.source, Buffer(op.source.dtype, sizes(op.source.shape), 1))]

    return rewrite(region, rule)


def chains(unit: MatrixUnit) -> bool:
    assert unit.a_fragment and unit.acc_fragment
    return unit.a_fragment.threads == unit.acc_fragment.threads


def transposing(region: ops.Region, facts: Facts, threads: int) -> ops.Region:
    """Where a buffer runs across its array's rows, each thread loads a block and turns it."""
    made = definitions(region)

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, Stage) or not isinstance(load := made.get(op.source), ops.Load):
            return None
        if contiguous_axis(load.access, facts) != 1 - op.buffer.contiguous:
            return None
        return [replace(op, layout=_in_blocks(op.buffer, threads))]

    return rewrite(region, rule)


def _in_blocks(buffer: Buffer, threads: int) -> Layout:
    """Neighbouring lanes write neighbouring vectors of the buffer, and so to different banks."""
    along, across, size = buffer.contiguous, 1 - buffer.contiguous, buffer.dtype.itemsize
    run = VECTOR_BYTES // size
    vectors, lines = buffer.shape[along] // run, buffer.shape[across]
    near = math.gcd(vectors, BANKS * BANK_BYTES // VECTOR_BYTES)
    width = math.gcd(
        ALIGNMENT // size, lines, 1 << max(vectors * lines // threads, 1).bit_length() - 1
    )
    wide = math.gcd(threads // near, lines // width)
    far = threads // (near * wide)
    return Layout(
        (Digit(near, along, run), Digit(wide, across, width), Digit(far, along, run * near))
    )
