"""Rewrites the products that are not of two matrices, which is all that a matrix unit takes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from tiledsl.codegen.gpu.axes import tiles_of, with_axes
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import ONE, ZERO, Sym, coords
from tiledsl.ir.primitives import ADD, MUL
from tiledsl.ir.simplify import simplify
from tiledsl.ir.traversal import clone, map_regions, rewrite, walk


def one_at_a_time(kernel: ops.Kernel, pinned: Container[Sym]) -> ops.Kernel:
    """Takes a batch in blocks of one, if the choice is free, and then drops its axis.

    grid i, m, n: [i.length, m, n] = dot ...      =>      grid i (size 1), m, n: [m, n] = dot ...
    """
    dots = [op for op in walk(kernel.body) if isinstance(op, ops.Dot) and op.result.rank > 2]
    if not dots:
        return kernel
    leading = {extent for dot in dots for extent in dot.result.shape[:-2]}
    free = {b.size for b in kernel.blocks if b.multiple_of == 1 and b.size not in pinned}
    ranges = (over for op in walk(kernel.body) if isinstance(op, ops.Grid) for over in op.ranges)
    spans = [o for o in ranges if isinstance(o, ops.Spans) and o.length in leading]
    spans = [over for over in spans if over.size in free]

    def single(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Grid):
            return None
        ones = {over.length: ONE for over in spans if over in op.ranges}
        return [replace(op, body=clone(op.body, {}, ones))]

    sizes = {over.size: ONE for over in spans if isinstance(over.size, Sym)}
    body = _squeezed(clone(rewrite(kernel.body, single), {}, sizes))
    has_gained = any(isinstance(op, ops.Dot) and op.result.rank == 2 for op in walk(body))
    return replace(kernel, body=body) if has_gained else kernel


def _squeezed(region: ops.Region) -> ops.Region:
    def squeezed(op: ops.Op) -> ops.Op:
        if not isinstance(op, ops.Grid):
            return map_regions(op, _squeezed)
        ranks = (inner.result.rank for inner in walk(op.body) if isinstance(inner, ops.Dot))
        for rank in range(max(ranks, default=0), 2, -1):
            if not _starts_with_one(op, rank):
                break
            op = with_axes(op, rank, range(1, rank))
        return replace(op, body=simplify(op.body))

    return replace(region, ops=tuple(map(squeezed, region.ops)))


def _starts_with_one(grid: ops.Grid, rank: int) -> bool:
    every = list(walk(grid.body))
    shapes = [tile.shape for tile in tiles_of(grid, rank)]
    shapes += [op.access.shape for op in every if isinstance(op, ops.Store)]
    combining = (op for op in every if isinstance(op, ops.Reduce | ops.Scan))
    return all(shape[0] == ONE for shape in shapes if len(shape) == rank) and not any(
        op.axis == 0 and op.operands[0].rank == rank for op in combining
    )


def vectors_as_sums(kernel: ops.Kernel) -> ops.Kernel:
    """Each element of the matrix is used once, so it is best multiplied where it is loaded.

    %c = dot %w, %x, %acc      =>      %c = %acc + sum(%w * %x.T, axis=1)
    """

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if type(op) is not ops.Dot or ONE not in op.result.shape[-2:]:
            return None
        b, dtype, last = Builder(op.at), op.result.dtype, op.result.rank - 1
        is_right = op.result.shape[-1] == ONE
        matrix, vector = (op.a, op.b) if is_right else (op.b, op.a)
        *batch, rows, columns = coords(last + 1)
        turned = b.view(
            vector,
            (*vector.shape[:-2], *vector.shape[:-3:-1]),
            (*batch, columns, ZERO) if is_right else (*batch, ZERO, rows),
        )
        products = b.map(MUL, b.cast(matrix, dtype), b.cast(turned, dtype))
        total = b.reduce(ADD, products, last if is_right else last - 1, 0)
        return b.defining(op.result, b.map(ADD, op.acc, total))

    def in_grids(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Grid) or not any(map(rule, walk(op.body))):
            return None
        return [replace(op, body=simplify(rewrite(op.body, rule)))]

    return replace(kernel, body=rewrite(kernel.body, in_grids))
