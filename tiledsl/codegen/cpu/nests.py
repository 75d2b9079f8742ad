"""Loop nests over a tile: plain loops outside, and one vector loop inside."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import field, replace

from tiledsl.codegen.cpu.symbols import LANE, Symbols
from tiledsl.codegen.cpu.vectors import iota
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Block
from tiledsl.frozen import frozen
from tiledsl.ir.expr import ONE, ZERO, Atom, Expr, as_expr, cdiv
from tiledsl.ir.types import Shape, Value

Point = tuple[Expr, ...]


def moved(point: Point, axis: int, position: Expr) -> Point:
    return (*point[:axis], position, *point[axis + 1 :])


@frozen()
class Preamble:
    """The place just before a vector loop, where what does not vary in it is computed."""

    block: Block
    symbols: frozenset[Atom]
    strip: Strip


@frozen()
class Strip:
    """One step of a vector loop, and the elements that have been computed in it."""

    lanes: int = 1
    start: Expr = ZERO
    mask: ll.Value | None = None
    """The lanes that lie within the extent, unless all do. The first always does."""
    preamble: Preamble | None = None
    prefetches: bool = False
    known: dict[tuple[Value, Point], ll.Value] = field(default_factory=dict)
    stride: int = 1
    """How far apart the lanes are. All that lies between them is within the extent too."""

    @property
    def position(self) -> Expr:
        return self.start + self.stride * LANE if self.lanes > 1 else self.start

    def dealt(self, count: int) -> list[Strip]:
        """`count` narrower strips, which take the lanes of this one in turn."""
        narrow = replace(self, lanes=self.lanes // count, stride=count, known={})
        others = (replace(narrow, start=self.start + n, prefetches=False) for n in range(1, count))
        return [narrow, *others]

    def nested(self) -> Strip:
        """The same lanes, for an inner loop or branch, whose elements are not to outlive it."""
        return replace(self, known=dict(self.known))


class Nests:
    def __init__(self, symbols: Symbols, lanes: int) -> None:
        self._symbols = symbols
        self._f = symbols.f
        self.lanes = lanes

    @contextmanager
    def counting(self, stop: Expr | int, start: Expr | int = 0, step: int = 1) -> Iterator[Expr]:
        """A loop over `range(start, stop, step)`."""
        if as_expr(stop) - start == ONE:
            yield as_expr(start)
            return
        with self._f.loop(self._symbols.emit(start), self._symbols.emit(stop), step) as loop:
            yield self._symbols.name(loop.index)

    @contextmanager
    def points(self, shape: Shape, but: Collection[int | None] = ()) -> Iterator[Point]:
        """Loops over every axis `but` some, along which the point stays at 0."""
        with ExitStack() as loops:
            yield tuple(
                ZERO if axis in but else loops.enter_context(self.counting(extent))
                for axis, extent in enumerate(shape)
            )

    def strips(self, extent: Expr, registers: int = 1, prefetches: bool = False) -> Iterator[Strip]:
        """The body of a `for` over this becomes that of the loops that cover `extent`.

        The first takes `registers` at a time, with no mask. The second takes the rest, with one.
        """
        lanes, wide = self.lanes, self.lanes * registers
        preamble = Preamble(self._f.block, self._symbols.bound(), Strip())
        steps = self._symbols.computed(extent // wide)
        if steps != ZERO:
            with self.counting(steps) as step:
                yield Strip(wide, step * wide, None, preamble, prefetches)
        if extent % wide != ZERO:
            with self.counting(cdiv(extent, lanes), steps * registers) as step:
                mask = None if extent % lanes == ZERO else self.first(extent - step * lanes)
                yield Strip(lanes, step * lanes, mask, preamble, prefetches)

    def sweep(
        self, shape: Shape, axis: int | None, registers: int = 1, prefetches: bool = False
    ) -> Iterator[tuple[Strip, Point]]:
        """As `strips`, over a whole tile, with vectors along `axis` if there is one."""
        with self.points(shape, but=[axis]) as point:
            if axis is None:
                yield Strip(), point
                return
            for strip in self.strips(shape[axis], registers, prefetches):
                yield strip, moved(point, axis, strip.position)

    def first(self, count: Expr, lanes: int | None = None) -> ll.Value:
        """A mask of the first `count` lanes. No tile is so long that `count` needs 64 bits."""
        f, lanes = self._f, lanes or self.lanes
        limit = f.splat(f.resize(self._symbols.emit(count), ll.I32), lanes)
        return f.compare("slt", iota(ll.I32, lanes), limit)

    def transposed(self, rows: Sequence[ll.Value]) -> list[ll.Value]:
        """The columns of a square of vectors. Each round swaps one bit of row and lane."""
        rows, count = list(rows), len(rows)
        for bit in (1 << place for place in reversed(range(count.bit_length() - 1))):
            low = [count + lane - bit if lane & bit else lane for lane in range(count)]
            high = [pick + bit for pick in low]
            for row in (row for row in range(count) if not row & bit):
                pair = rows[row], rows[row + bit]
                rows[row], rows[row + bit] = (self._f.shuffle(*pair, half) for half in (low, high))
        return rows
