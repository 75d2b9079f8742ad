"""Pipelines the factors of a loop on chips whose only way to shared memory is through registers.

                                    %0 = load a[m, 0]
loop k:                             loop k, %a = %0:
    %a = load a[m, k]                   %s = stage %a
    %s = stage %a             =>        %1 = load a[m, k + 1] exists k + 1 < count
    %t = issue %s, ...                  %t = issue %s, ...
                                        yield %1
"""

from __future__ import annotations

import math
from dataclasses import replace

from tiledsl.capability import MatrixUnit
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.shared import BANK_BYTES, BANKS, VECTOR_BYTES
from tiledsl.codegen.gpu.staged import Buffer, Issue, Pack, PaddedAccess, Stage, sizes
from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import Expr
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


def prefetch(region: ops.Region, written: set[str]) -> ops.Region:
    """Loads of the arrays in `written` stay where they are."""

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Loop) or not isinstance(op.range, ops.Steps) or op.breaks:
            return None
        found = {
            stage: recipe
            for stage in op.body.ops
            if isinstance(stage, Stage) and (recipe := _recipe(stage.source, op.body, written))
        }
        return _one_ahead(op, op.range, found) if found else None

    return rewrite(region, rule)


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


def _one_ahead(loop: ops.Loop, over: ops.Steps, found: dict[Stage, list[ops.Op]]) -> list[ops.Op]:
    def loads(number: Expr) -> tuple[list[ops.Op], tuple[Value, ...]]:
        copies: list[ops.Op] = []
        values: dict[Value, Value] = {}
        for recipe in found.values():
            *before, load = (clone(op, values, {over.symbol: number}) for op in recipe)
            assert isinstance(load, ops.Load) and isinstance(load.access, PaddedAccess)
            exists = *load.access.exists, less(number, over.stop)
            copies += [*before, replace(load, access=replace(load.access, exists=exists))]
        return copies, tuple(values[tile] for tile in tiles)

    tiles = tuple(stage.source for stage in found)
    (prologue, inits), (ahead, yields) = loads(over.start), loads(over.symbol + 1)
    stages = [
        replace(stage, first=place == 0, last=place == len(found) - 1)
        for place, stage in enumerate(found)
    ]
    moved = {*found, *(recipe[-1] for recipe in found.values())}
    body = ops.Region(
        (*stages, *ahead, *(op for op in loop.body.ops if op not in moved)),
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
