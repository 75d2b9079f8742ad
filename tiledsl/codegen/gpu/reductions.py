"""Reductions and scans: within a thread, then across lanes, then across warps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise, starmap

from tiledsl.codegen.gpu.builder import TRUE, integer
from tiledsl.codegen.gpu.context import Context, Tile
from tiledsl.codegen.gpu.lanes import Immediate, Operand
from tiledsl.codegen.gpu.layouts import coalesced
from tiledsl.codegen.gpu.staged import sizes
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32
from tiledsl.ir.layout import Digit, Layout, Point, count

Item = tuple[Operand, ...]
"""One element of each of the tiles that are combined together."""
Combine = Callable[[Item, Item], Item]


def _combiner(ctx: Context, region: ops.Region) -> Combine:
    def combine(left: Item, right: Item) -> Item:
        values = dict(zip(region.params, (*left, *right), strict=True))
        for op in region.ops:
            match op:
                case ops.Constant(result, number):
                    values[result] = Immediate(result.dtype, number)
                case ops.Map(result, primitive, operands):
                    given = (values.get(v) or ctx.scalar(v) for v in operands)
                    values[result] = ctx.b.compute(primitive, *given, dtype=result.dtype)
        return tuple(values.get(v) or ctx.scalar(v) for v in region.yields)

    return combine


def _moved(point: Point, axis: int, offset: int) -> Point:
    return (*point[:axis], offset, *point[axis + 1 :])


def _tiles(layout: Layout, shape: Sequence[int], items: dict[Point, Item]) -> list[Tile]:
    columns = zip(*items.values(), strict=True)
    return [Tile(layout, tuple(shape), dict(zip(items, column, strict=True))) for column in columns]


def _tree(combine: Combine, items: list[Item]) -> Item:
    """Four chains keep the arithmetic units busy, and few values alive."""
    chains = [reduce(combine, items[start::4]) for start in range(min(len(items), 4))]
    return reduce(combine, chains)


def _lane_bits(ctx: Context, layout: Layout, axis: int) -> list[int]:
    """The bits of a lane's number that move along `axis`, nearest first."""
    bits, bit = [], 1
    for digit in ctx.threads.split(layout)[0]:
        for step in range(digit.size.bit_length() - 1):
            bits += [(digit.stride << step, bit)] if digit.axis == axis else []
            bit *= 2
    return [bit for _, bit in sorted(bits)]


def _by_warps(ctx: Context, layout: Layout, axis: int, spread: bool) -> tuple[Layout, Layout, int]:
    """For one partial result from each warp along `axis`: the layouts to write and to read it in.

    If `spread`, the reader's lanes share them out. Also gives how many there are.
    """
    of_lane, of_warp = ctx.threads.split(layout)

    def renumbered(digits: list[Digit], keep: bool) -> list[Digit]:
        along = [digit for digit in digits if digit.axis == axis]
        strides = {d: count(e for e in along if e.stride < d.stride) for d in along}
        return [
            d if d.axis != axis else Digit(d.size, axis, strides[d]) if keep else Digit(d.size)
            for d in digits
        ]

    written = Layout((*renumbered(of_lane, False), *renumbered(of_warp, True)))
    read = Layout((*renumbered(of_lane, spread), *renumbered(of_warp, False)))
    return written, read, count(digit for digit in of_warp if digit.axis == axis)


def lower_reduce(ctx: Context, op: ops.Reduce) -> None:
    layout = ctx.layouts.get(op.operands[0]) or ctx.plain_layout(op.operands[0])
    tiles = [ctx.tile(value, layout) for value in op.operands]
    identity = tuple(Immediate(v.dtype, n) for v, n in zip(op.operands, op.identities, strict=True))
    reduced = _reduced(ctx, tiles, op.axis, identity, _combiner(ctx, op.combine))
    for result, tile in zip(op.results, reduced, strict=True):
        ctx[result] = tile


def _reduced(
    ctx: Context, tiles: list[Tile], axis: int, identity: Item, combine: Combine
) -> list[Tile]:
    b, layout, shape = ctx.b, tiles[0].layout, tiles[0].shape
    elements = ctx.elements(layout, shape)
    # Elements under one flag are combined first, so that one select serves them all.
    lines: dict[Point, dict[Operand, list[Item]]] = {}
    for point in elements.points:
        item = tuple(tile.registers[point] for tile in tiles)
        flags, bare = zip(*map(b.unmasked, item, identity), strict=True)
        flag, item = (flags[0], bare) if len(set(flags)) == 1 else (TRUE, item)
        flag = b.every(elements.inside(point, [axis]), flag)
        lines.setdefault(_moved(point, axis, 0), {}).setdefault(flag, []).append(item)

    def masked(flag: Operand, items: list[Item]) -> Item:
        pairs = zip(_tree(combine, items), identity, strict=True)
        return tuple(b.select(flag, total, nothing) for total, nothing in pairs)

    totals = {
        point: _tree(combine, list(starmap(masked, line.items()))) for point, line in lines.items()
    }
    for bit in _lane_bits(ctx, layout, axis):
        for point, item in totals.items():
            totals[point] = combine(
                item, tuple(b.shuffle(x, integer(bit, i32), True) for x in item)
            )
    written, read, warps = _by_warps(ctx, layout, axis, spread=True)
    partial = _tiles(written, _moved(shape, axis, warps), totals)
    if warps == 1:
        return partial
    return _reduced(ctx, [ctx.exchange(tile, read) for tile in partial], axis, identity, combine)


def lower_scan(ctx: Context, op: ops.Scan) -> None:
    axis, shape = op.axis, sizes(op.operands[0].shape)
    layout = ctx.layouts.get(op.operands[0])
    if layout is None or not _in_order(ctx, layout, axis):
        layout = coalesced(shape, axis, 4, ctx.threads.count, ctx.threads.warp_size)
    tiles = [ctx.tile(value, layout) for value in op.operands]
    items = {
        point: tuple(tile.registers[point] for tile in tiles) for point in layout.registers(shape)
    }
    combine, b = _combiner(ctx, op.combine), ctx.b

    def after(flag: Operand, before: Item, item: Item) -> Item:
        """Where nothing comes before, there is no identity to stand in, so `flag` is false."""
        return tuple(b.select(flag, x, y) for x, y in zip(combine(before, item), item, strict=True))

    # A stretch is one run from each thread along the axis. Each is scanned alone at first.
    length = layout.run(axis, shape[axis])
    runs: dict[Point, list[Point]] = {}
    for point in items:
        run = runs.setdefault(_moved(point, axis, point[axis] // length * length), [])
        items[point] = combine(items[run[-1]], items[point]) if run else items[point]
        run.append(point)
    totals = {start: items[run[-1]] for start, run in runs.items()}

    def prepend(start: Point, flag: Operand, before: Item) -> None:
        for point in runs[start]:
            items[point] = after(flag, before, items[point])

    for bit in _lane_bits(ctx, layout, axis):
        is_later = b.compute(prim.NE, b.compute(prim.AND, ctx.threads.lane, bit), 0)
        for start, own in totals.items():
            other = tuple(b.shuffle(x, integer(bit, i32), True) for x in own)
            prepend(start, is_later, other)
            first = tuple(b.select(is_later, x, y) for x, y in zip(other, own, strict=True))
            second = tuple(b.select(is_later, y, x) for x, y in zip(other, own, strict=True))
            totals[start] = combine(first, second)

    written, read, warps = _by_warps(ctx, layout, axis, spread=False)
    starts = sorted({start[axis] for start in runs})
    if warps > 1:
        numbered = {
            _moved(s, axis, starts.index(s[axis]) * warps): item for s, item in totals.items()
        }
        partial = _tiles(written, _moved(shape, axis, len(starts) * warps), numbered)
        shared = [ctx.exchange(tile, read).registers for tile in partial]
        warp = ctx.threads.position(written, len(shape))[axis]
        for start in runs:
            places = (
                _moved(start, axis, starts.index(start[axis]) * warps + w) for w in range(warps)
            )
            running, *rest = (tuple(registers[place] for registers in shared) for place in places)
            before = running
            for number, item in enumerate(rest, 1):
                is_mine = b.compute(prim.EQ, warp, number)
                before = tuple(
                    b.select(is_mine, x, y) for x, y in zip(running, before, strict=True)
                )
                running = combine(running, item)
            prepend(start, b.compute(prim.NE, warp, 0), before)
            totals[start] = running

    carried: dict[Point, Item] = {}
    for start in runs:
        line = _moved(start, axis, 0)
        if line in carried:
            prepend(start, TRUE, carried[line])
        carried[line] = combine(carried[line], totals[start]) if line in carried else totals[start]
    for result, tile in zip(op.results, _tiles(layout, shape, items), strict=True):
        ctx[result] = tile


def _in_order(ctx: Context, layout: Layout, axis: int) -> bool:
    """Whether lanes and then warps follow one another along `axis`, with no register between."""
    digits = [
        d
        for part in ctx.threads.split(layout)
        for d in sorted(part, key=lambda d: d.stride)
        if d.axis == axis
    ]
    return all(b.stride == a.stride * a.size for a, b in pairwise(digits))
