"""The state of lowering one role of a grid: where each value is, and how to bring it elsewhere."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tiledsl.codegen.gpu.assignment import Node
from tiledsl.codegen.gpu.builder import LaneBuilder
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.indices import Indices
from tiledsl.codegen.gpu.journal import Journal
from tiledsl.codegen.gpu.lanes import Immediate, Instruction, Operand
from tiledsl.codegen.gpu.layouts import coalesced, fitted, viewed
from tiledsl.codegen.gpu.shared import Allocator, Shared, conflict_free
from tiledsl.codegen.gpu.staged import sizes
from tiledsl.codegen.gpu.threads import Elements, Positions, Threads
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import Coord, Expr
from tiledsl.ir.layout import Layout, Point
from tiledsl.ir.types import Value

_EXCHANGE_BYTES = 16 * 1024
"""A larger tile changes layout in several rounds where it can, to leave room for other blocks."""


@frozen()
class Tile:
    """A tile in registers."""

    layout: Layout
    shape: tuple[int, ...]
    registers: Mapping[Point, Operand]

    def at(self, point: Point) -> Operand:
        """The element that is broadcast to `point` of a tile that this one fits."""
        if point in self.registers:
            return self.registers[point]
        return self.registers[
            tuple(p if size > 1 else 0 for p, size in zip(point, self.shape, strict=False))
        ]


@frozen()
class Packed:
    """A matrix operand in whole registers, each named by the offset of its first element."""

    registers: Mapping[Point, Operand]


Held = Tile | Packed | Shared


@dataclass
class Context:
    b: LaneBuilder
    threads: Threads
    indices: Indices
    facts: Facts
    memory: Allocator
    addresses: Mapping[str, Operand]
    """Where each array starts."""
    journal: Journal
    layouts: Mapping[Node, Layout] = field(default_factory=dict)
    recipes: Mapping[Value, ops.Op] = field(default_factory=dict)
    """How to compute each tile that has no layout of its own, in source order."""
    _held: ChainMap[Value | tuple[Value, Layout], Held] = field(default_factory=ChainMap)

    def __getitem__(self, value: Value) -> Held:
        return self._held[value]

    def __setitem__(self, value: Value, held: Held) -> None:
        self._held[value] = held

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._held, self.indices
        self._held = self._held.new_child()
        try:
            yield
        finally:
            self._held, self.indices = outer

    def elements(self, layout: Layout, shape: Sequence[int]) -> Elements:
        return Elements(self.threads, layout, shape)

    @property
    def everywhere(self) -> Layout:
        """The layout in which every thread holds every element."""
        return Layout.replicated(self.threads.count)

    def scalar(self, value: Value) -> Operand:
        return self.tile(value, self.everywhere).registers[()]

    def set_scalar(self, value: Value, operand: Operand) -> None:
        self[value] = Tile(self.everywhere, (), {(): operand})

    def fitting(self, value: Value, layout: Layout) -> Tile:
        """A value, ready to be broadcast to a tile in `layout`."""
        return self.tile(value, fitted(layout, value.shape))

    def tile(self, value: Value, layout: Layout | None = None) -> Tile:
        """A value in this layout, or in the one that it has."""
        held = self._held.get(value)
        if isinstance(held, Tile) and layout in (None, held.layout):
            return held
        layout = layout or self.plain_layout(value)
        if (value, layout) not in self._held:
            found = (
                self.exchange(held, layout)
                if isinstance(held, Tile)
                else self.compute(self.recipes[value], layout)
            )
            self._held[value, layout] = found
        moved = self._held[value, layout]
        assert isinstance(moved, Tile)
        return moved

    def plain_layout(self, value: Value) -> Layout:
        return coalesced(
            sizes(value.shape), value.rank - 1, 4, self.threads.count, self.threads.warp_size
        )

    def compute(self, op: ops.Op, layout: Layout) -> Tile:
        """The result of an operation that needs no other thread's elements."""
        assert isinstance(op, ops.Constant | ops.Index | ops.Holds | ops.Map | ops.View)
        shape = sizes(op.result.shape)
        points = layout.registers(shape)
        values: list[Operand]
        match op:
            case ops.Constant(result, number):
                values = [Immediate(result.dtype, number)] * len(points)
            case ops.Index(_, expr):
                positions = Positions(self.indices, self.elements(layout, shape))
                dtype = positions.width(expr)
                values = [self.b.cast(positions.value(expr, point, dtype), i64) for point in points]
            case ops.Holds(_, condition):
                positions = Positions(self.indices, self.elements(layout, shape))
                values = [positions.test(condition, point) for point in points]
            case ops.Map(result):
                tiles = self.chained(self._recipe(op, layout), layout)
                self._held.update(((value, layout), tile) for value, tile in tiles.items())
                return tiles[result]
            case ops.View(_, source, index):
                registers = self.tile(source, viewed(op, layout)).registers
                anything = next(iter(registers.values()))
                values = [registers.get(_source_point(index, point), anything) for point in points]
        return Tile(layout, shape, dict(zip(points, values, strict=True)))

    def _recipe(self, last: ops.Map, layout: Layout) -> list[ops.Map]:
        """The maps of one shape that a tile without a layout still needs, in order."""
        needed, shape = {last.result}, last.result.shape
        chain = []
        for op in reversed(list(self.recipes.values())):
            if isinstance(op, ops.Map) and op.result in needed and op.result.shape == shape:
                chain.append(op)
                needed.update(v for v in op.operands if (v, layout) not in self._held)
        return chain[::-1]

    def chained(self, chain: Sequence[ops.Map], layout: Layout) -> dict[Value, Tile]:
        """Takes each element through the whole chain, so that few values are alive at once."""
        shape = sizes(chain[0].result.shape)
        made: dict[Value, dict[Point, Operand]] = {op.result: {} for op in chain}
        own = {value: Tile(layout, shape, registers) for value, registers in made.items()}
        given = (value for op in chain for value in op.operands if value not in made)
        tiles = own | {value: self.fitting(value, layout) for value in given}
        for point in layout.registers(shape):
            for op in chain:
                operands = [tiles[value].at(point) for value in op.operands]
                made[op.result][point] = self.b.compute(
                    op.primitive, *operands, dtype=op.result.dtype
                )
        return own

    def can_exchange(self, shape: Sequence[int], itemsize: int, layouts: Sequence[Layout]) -> bool:
        axis, length = _rounds(shape, layouts, _EXCHANGE_BYTES // itemsize)
        return math.prod(shape) // shape[axis] * length * itemsize * 9 / 8 <= self.memory.spare

    def exchange(self, tile: Tile, layout: Layout) -> Tile:
        """Moves a tile to another layout through shared memory. Only its first copy is read."""
        self.journal.current.exchanged.append(tile.shape)
        dtype, layouts = next(iter(tile.registers.values())).dtype, (tile.layout, layout)
        axis, length = _rounds(tile.shape, layouts, _EXCHANGE_BYTES // dtype.itemsize)
        moved: dict[Point, Operand] = {}
        for start in range(0, tile.shape[axis], length) if tile.shape else [0]:

            def shifted(point: Point, start: int = start) -> Point:
                return tuple(p + start * (i == axis) for i, p in enumerate(point))

            shape = tuple(
                min(length, n - start) if i == axis else n for i, n in enumerate(tile.shape)
            )
            shared = conflict_free(dtype, shape, layouts, self.threads.warp_size)
            shared = replace(shared, base=self.memory.borrow(shared.bytes))
            part = {point: tile.registers[shifted(point)] for point in tile.layout.registers(shape)}
            self.publish([(shared, Tile(tile.layout, shape, part))])
            loaded = shared.load(self.elements(layout, shape))
            moved.update((shifted(point), value) for point, value in loaded.items())
        return Tile(
            layout, tile.shape, {point: moved[point] for point in layout.registers(tile.shape)}
        )

    def publish(
        self,
        tiles: Sequence[tuple[Shared, Tile]],
        fence: Instruction | None = None,
        opens: bool = True,
        closes: bool = True,
    ) -> None:
        """Writes tiles to shared memory, once all threads are done with what was there.

        Writes that follow one another need a barrier only where they open and close.
        """
        if opens:
            self.threads.barrier()
        for shared, tile in tiles:
            first = self.threads.is_first_copy(tile.layout)
            shared.store(self.elements(tile.layout, tile.shape), tile.registers, first)
        if closes:
            self.b.add(fence)
            self.threads.barrier()


def _source_point(index: Sequence[ops.Subscript], point: Point) -> Point:
    coords = {Coord(axis): offset for axis, offset in enumerate(point)}
    return tuple(s.evaluate(coords) for s in index if isinstance(s, Expr))  # type: ignore[arg-type]


def _rounds(shape: Sequence[int], layouts: Sequence[Layout], budget: int) -> tuple[int, int]:
    """An axis, and a length along it, that cut a tile into pieces of whole registers."""
    options = []
    for axis, size in enumerate(shape):
        period = math.lcm(*(d.size * d.stride for layout in layouts for d in layout.along(axis)))
        across = math.prod(shape) // size
        length = min(max(budget // (across * period), 1) * period, size)
        options.append((max(length * across, budget), -length * across, axis, length))
    return min(options, default=(0, 0, 0, 1))[2:]
