"""Reductions and scans, with vectors either along their axis or across it."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Point, Strip, moved
from tiledsl.codegen.cpu.tiles import MOST_REGISTERS, Tiles
from tiledsl.codegen.cpu.vectors import Variables
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops
from tiledsl.ir.conditions import equal
from tiledsl.ir.expr import ONE, Expr
from tiledsl.ir.types import Value

Vectors = list[ll.Value]


def reduce(
    tiles: Tiles, op: ops.Reduce, results: Sequence[Memory], kept: dict[Value, Memory]
) -> None:
    """The same loops write the operands in `kept` to their buffers."""
    f, nests, shape = tiles.f, tiles.nests, op.operands[0].shape
    axis = tiles.vector_axis(*op.operands)
    registers = tiles.registers(op.operands) if len(op.operands) == 1 else 1

    def start(lanes: int) -> Variables:
        identities = map(ll.element, (value.dtype for value in op.operands), op.identities)
        return Variables(f, [f.splat(identity, lanes) for identity in identities])

    def combine(first: Vectors, second: Vectors) -> Vectors:
        return tiles.arithmetic.combine(op, first, second)

    def accumulate(totals: Variables, point: Point, strip: Strip) -> None:
        elements, before = [tiles.vector(v, point, strip) for v in op.operands], totals.get()
        for value, buffer in kept.items():
            tiles.write(buffer, point, strip, tiles.element(value, point, strip))
        after = [f.splat(value, strip.lanes) for value in combine(before, elements)]
        if strip.mask:
            after = [f.select(strip.mask, *pair) for pair in zip(after, before, strict=True)]
        totals.set(after)

    if axis not in (op.axis, None):
        for strip, point in nests.sweep(op.results[0].shape, axis, registers, prefetches=True):
            totals = start(strip.lanes)
            with nests.counting(shape[op.axis]) as position:
                accumulate(totals, moved(point, op.axis, position), strip.nested())
            _write(tiles, results, point, strip, totals.get())
        return
    with nests.points(shape, but=[op.axis]) as point:
        by_width = {lanes: start(lanes) for lanes in (nests.lanes, nests.lanes * registers)}
        # A light loop is over too soon to hide a prefetch, so it leaves that to a later pass.
        for strip in nests.strips(shape[op.axis], registers, prefetches=registers < MOST_REGISTERS):
            accumulate(by_width[strip.lanes], moved(point, op.axis, strip.position), strip)
        parts = [tiles.arithmetic.fold(v.get(), combine, nests.lanes) for v in by_width.values()]
        whole = [f.splat(v, nests.lanes) for v in combine(*parts)] if registers > 1 else parts[0]
        _write(tiles, results, point, Strip(), tiles.arithmetic.fold(whole, combine))


def scan(tiles: Tiles, op: ops.Scan, results: Sequence[Memory]) -> None:
    f, nests, shape, lanes = tiles.f, tiles.nests, op.operands[0].shape, tiles.nests.lanes
    axis = results[0].axis

    def start() -> Variables:
        return Variables(f, [ll.zero(ll.Vector(ll.held_as(v.dtype), lanes)) for v in op.operands])

    def after(earlier: Vectors, elements: Vectors, first: ll.Value) -> Vectors:
        """A scan has no identity, so what is `first` stays as it is."""
        combined = tiles.arithmetic.combine(op, earlier, elements)
        pairs = zip(elements, combined, strict=True)
        return [f.select(first, alone, f.splat(both, lanes)) for alone, both in pairs]

    def read(point: Point, strip: Strip) -> Vectors:
        return [tiles.vector(value, point, strip) for value in op.operands]

    def is_first(position: Expr) -> ll.Value:
        return tiles.symbols.holds(equal(position, 0))

    if axis not in (op.axis, None):
        for strip, point in nests.sweep(moved(shape, op.axis, ONE), axis):
            carried = start()
            with nests.counting(shape[op.axis]) as position:
                here = moved(point, op.axis, position)
                totals = after(carried.get(), read(here, strip.nested()), is_first(position))
                carried.set(totals)
                _write(tiles, results, here, strip, totals)
        return
    with nests.points(shape, but=[op.axis]) as point:
        carried = start()
        for strip in nests.strips(shape[op.axis]):
            here = moved(point, op.axis, strip.position)
            totals = read(here, strip)
            for distance in (1 << place for place in range(lanes.bit_length() - 1)):
                picks = [max(lane - distance, 0) for lane in range(lanes)]
                near = ll.vector([ll.constant(ll.I1, lane < distance) for lane in range(lanes)])
                totals = after([f.shuffle(v, None, picks) for v in totals], totals, near)
            totals = after(carried.get(), totals, is_first(strip.start))
            carried.set([f.extract(vector, lanes - 1) for vector in totals])
            _write(tiles, results, here, strip, totals)


def _write(
    tiles: Tiles, buffers: Sequence[Memory], point: Point, strip: Strip, values: Vectors
) -> None:
    for buffer, value in zip(buffers, values, strict=True):
        tiles.write(buffer, point, strip, value)
