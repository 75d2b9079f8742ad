"""Products with a few rows. They read each element of `b` once, so nothing is packed."""

from __future__ import annotations

from tiledsl.codegen.cpu.arithmetic import multiply_add
from tiledsl.codegen.cpu.matrices import Matrix, zero_tail
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Strip
from tiledsl.codegen.cpu.reductions import Variables
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir.expr import ZERO, Expr, minimum
from tiledsl.ir.primitives import ADD

FEW_ROWS = 4
_STREAMS = 8
"""The rows or columns of `b` that are read side by side, which keeps more loads in flight."""


def thin_product(tiles: Tiles, a: Matrix, b: Matrix, c: Memory, most: int) -> None:
    """Adds `a @ b` to `c`, where `a` has from 1 to `most` rows."""
    rows = a.as_rows()
    staged = None
    if rows is None:
        rows = staged = tiles.workspace.buffer(a.dtype, a.shape, 1)
        a.copy_rows(staged, ZERO, a.shape[0])
    # A missing row repeats the last one. Both then write the same values to the same place.
    numbers = [tiles.symbols.computed(minimum(a.shape[0] - 1, row)) for row in range(most)]
    (_add_rows if b.axis == 1 else _inner_products)(tiles, rows, b, c, numbers)
    if staged:
        tiles.workspace.release(staged.base)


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


def _inner_products(tiles: Tiles, a: Memory, b: Matrix, c: Memory, rows: list[Expr]) -> None:
    """Each element of `c` gains the sum of a vector loop along `k`."""
    f, arithmetic, (depth, width) = tiles.f, tiles.arithmetic, b.shape
    streams = min(_STREAMS, tiles.chip.target.vector_registers // 2 // len(rows))
    zero = ll.zero(ll.Vector(ll.held_as(c.dtype), tiles.nests.lanes))

    def add(first: list[ll.Value], second: list[ll.Value]) -> list[ll.Value]:
        return [arithmetic.apply(ADD, c.dtype, *pair) for pair in zip(first, second, strict=True)]

    with tiles.nests.counting(width, step=streams) as first:
        columns = [tiles.symbols.computed(minimum(first + i, width - 1)) for i in range(streams)]
        totals = Variables(f, [zero] * (len(rows) * streams))
        for strip in tiles.nests.strips(depth):
            lefts = [tiles.read(a, (row, strip.position), strip) for row in rows]
            lefts = [zero_tail(tiles, strip, left) for left in lefts]
            rights = [b.read((strip.position, column), strip) for column in columns]
            pairs = [(left, right) for left in lefts for right in rights]
            sums = zip(pairs, totals.get(), strict=True)
            totals.set([multiply_add(f, *pair, total) for pair, total in sums])
        points = [(row, column) for row in rows for column in columns]
        before = [tiles.read(c, point, Strip()) for point in points]
        after = add(before, arithmetic.fold(totals.get(), add))
        for point, total in zip(points, after, strict=True):
            tiles.write(c, point, Strip(), total)
