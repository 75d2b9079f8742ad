"""Products with a few rows. They read each element of `b` once, so nothing is packed."""

from __future__ import annotations

import functools
import math

from tiledsl.codegen.cpu.matrices import Matrix, zero_tail
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Strip
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.vectors import Variables, multiply_add
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir.expr import ZERO, Expr, minimum
from tiledsl.ir.primitives import ADD

FEW_ROWS = 4
_MOST_TURNS = 8
_STREAMS = 8
"""The rows or columns of `b` that are read side by side, which keeps more loads in flight."""


def thin_product(tiles: Tiles, a: Matrix, b: Matrix, c: Memory, most: int) -> None:
    """Adds `a @ b` to `c`, where `a` has from 1 to `most` rows."""
    turns = 1 if b.axis == 1 else math.gcd(b.per_word(), _MOST_TURNS)
    rows, staged = a.as_rows(), None
    if rows is None or turns > 1:
        rows = staged = tiles.workspace.buffer(a.dtype, a.shape, 1)
        _stage(a, staged, turns)
    # A missing row repeats the last one. Both then write the same values to the same place.
    numbers = [tiles.symbols.computed(minimum(a.shape[0] - 1, row)) for row in range(most)]
    if b.axis == 1:
        _add_rows(tiles, rows, b, c, numbers)
    else:
        _inner_products(tiles, rows, b, c, numbers, turns)
    if staged:
        tiles.workspace.release(staged.base)


def _stage(a: Matrix, buffer: Memory, turns: int) -> None:
    """Copies the rows, in the order in which `_inner_products` takes their elements."""
    tiles = a.tiles
    if turns == 1:
        a.copy_rows(buffer, ZERO, a.shape[0])
        return
    for strip, point in tiles.nests.sweep(a.shape, 1, turns):
        vector = tiles.f.splat(a.read(point, strip), strip.lanes)
        if strip.lanes > tiles.nests.lanes:
            order = sorted(range(strip.lanes), key=lambda lane: lane % turns)
            vector = tiles.f.shuffle(vector, None, order)
        tiles.write(buffer, point, strip, vector)


def _add_rows(tiles: Tiles, a: Memory, b: Matrix, c: Memory, rows: list[Expr]) -> None:
    """Each row of `c` gains multiples of the rows of `b`."""
    depth, width = b.shape

    def add(first: Expr, count: int) -> None:
        places = [first + step for step in range(count)]
        factors = [[tiles.read(a, (row, k), Strip()) for row in rows] for k in places]
        for strip in tiles.nests.strips(width):
            totals = [tiles.read(c, (row, strip.position), strip) for row in rows]
            for k, column in zip(places, factors, strict=True):
                vector = b.read((k, strip.position), strip)
                totals = [
                    multiply_add(tiles.f, factor, vector, total)
                    for factor, total in zip(column, totals, strict=True)
                ]
            for row, total in zip(rows, totals, strict=True):
                tiles.write(c, (row, strip.position), strip, total)

    streams = _STREAMS if len(rows) == 1 else _STREAMS // 2
    with tiles.nests.counting(depth // streams) as group:
        add(group * streams, streams)
    with tiles.nests.counting(depth, depth // streams * streams) as k:
        add(k, 1)


def _inner_products(
    tiles: Tiles, a: Memory, b: Matrix, c: Memory, rows: list[Expr], turns: int
) -> None:
    """Each element of `c` gains the sum of a vector loop along `k`.

    Where a word of `b` holds several codes, each lane loads a word and takes its codes in `turns`.
    So no code moves to another lane, and a scale is applied once for all the turns.
    """
    f, arithmetic, (depth, width), lanes = tiles.f, tiles.arithmetic, b.shape, tiles.nests.lanes
    streams = min(_STREAMS, tiles.chip.target.vector_registers // 2 // len(rows))
    streams = streams if turns == 1 else streams // 2
    zero = ll.zero(ll.Vector(ll.held_as(c.dtype), lanes))

    def add(first: list[ll.Value], second: list[ll.Value]) -> list[ll.Value]:
        return [arithmetic.apply(ADD, c.dtype, *pair) for pair in zip(first, second, strict=True)]

    def gain(totals: list[ll.Value], right: Matrix, strip: Strip) -> list[ll.Value]:
        for turn, part in enumerate(strip.dealt(strip.lanes // lanes)):
            staged = Strip(lanes, strip.start + turn * lanes, strip.mask)
            lefts = [tiles.read(a, (row, staged.position), staged) for row in rows]
            lefts = [zero_tail(tiles, strip, left) for left in lefts]
            rights = (right.read((part.position, column), part) for column in columns)
            pairs = ((left, vector) for vector in rights for left in lefts)
            totals = [multiply_add(f, *pair, old) for pair, old in zip(pairs, totals, strict=True)]
        return totals

    def gain_scaled(
        totals: list[ll.Value], codes: Matrix, scales: Matrix, strip: Strip
    ) -> list[ll.Value]:
        part = strip.dealt(turns)[0]
        sums = gain([zero] * len(totals), codes, strip)
        factors = (scales.read((part.position, column), part) for column in columns for _ in rows)
        return [multiply_add(f, *three) for three in zip(sums, factors, totals, strict=True)]

    def products(right: Matrix) -> list[ll.Value]:
        totals = Variables(f, [zero] * (len(rows) * streams))
        for strip in tiles.nests.strips(depth, turns, prefetches=turns > 1):
            if strip.lanes > lanes and (factors := right.factored(turns)):
                totals.set(gain_scaled(totals.get(), *factors, strip))
            else:
                totals.set(gain(totals.get(), right, strip))
        return arithmetic.fold(totals.get(), add)

    def unless_infinite(sums: list[ll.Value]) -> list[ll.Value]:
        size = f.lanewise("fabs", functools.reduce(functools.partial(f.binary, "fadd"), sums))
        finite = f.compare("olt", size, ll.constant(size.type, math.inf))
        return f.choose(finite, lambda: sums, lambda: products(b))

    with tiles.nests.counting(width, step=streams) as first:
        columns = [tiles.symbols.computed(minimum(first + i, width - 1)) for i in range(streams)]
        sums = unless_infinite(products(hasty)) if (hasty := b.hasty()) else products(b)
        points = [(row, column) for column in columns for row in rows]
        after = add([tiles.read(c, point, Strip()) for point in points], sums)
        for point, total in zip(points, after, strict=True):
            tiles.write(c, point, Strip(), total)
