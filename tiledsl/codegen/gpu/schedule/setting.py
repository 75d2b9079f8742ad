"""A grid's work at the sizes of one call, and for one choice of blocks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tiledsl.capability import ASYNC_COPY, Target
from tiledsl.codegen.backend import Problem
from tiledsl.codegen.gpu.accesses import SECTOR_BYTES, contiguous_axis
from tiledsl.codegen.gpu.facts import SMALL, Facts
from tiledsl.codegen.gpu.layouts import spreads
from tiledsl.codegen.gpu.origins import origins
from tiledsl.codegen.gpu.padding import granules
from tiledsl.codegen.gpu.programs import Order
from tiledsl.codegen.gpu.schedule.work import Work
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Expr, Sym
from tiledsl.ir.simplify import permutation
from tiledsl.ir.types import Array, Shape, Value

_GROUP = 8
_UNKNOWN_COUNT, _UNKNOWN_LENGTH = 8, 2048
"""The guesses for a loop whose bounds are loaded: over steps, and over blocks."""


def _symbols(access: ops.Access) -> set[Sym]:
    return {s for each in access.index if isinstance(each, Expr) for s in each.symbols}


def _clamped(length: Expr, known: Mapping[Sym, int]) -> int | None:
    """The most that a length can be, if it has one loaded part and stops growing with that."""
    if len(unknown := length.symbols - known.keys()) != 1:
        return None
    far, farther = (length.evaluate({**known, **dict.fromkeys(unknown, n * SMALL)}) for n in (1, 2))
    return far if far == farther > 0 else None


@frozen()
class Setting:
    """One grid, with all that its schedule is chosen for."""

    kernel: ops.Kernel
    work: Work
    target: Target
    problem: Problem
    facts: Facts
    pins: Mapping[str, int]
    fixed: Mapping[Sym, int]
    """The block sizes that are pinned, or that an earlier grid has settled."""

    @cached_property
    def free(self) -> list[ops.Block]:
        used = {over.size for over in self.work.ranges if isinstance(over, ops.Spans)}
        return [b for b in self.kernel.blocks if b.size in used and b.size not in self.fixed]

    @cached_property
    def granules(self) -> dict[Expr, int]:
        return granules(ops.Region(self.work.grids[:1]))

    @cached_property
    def straddling(self) -> tuple[str, ...]:
        """The arrays whose rows may start within a sector, so that a tile touches more of them."""

        def straddles(array: Array) -> bool:
            strides = (s for s in self.problem.arrays[array.name].strides if abs(s) != 1)
            return math.gcd(*strides) * array.dtype.itemsize % SECTOR_BYTES != 0

        return tuple(array.name for array in self.kernel.arrays if straddles(array))

    @cached_property
    def order(self) -> Order:
        """Programs that share operands run together. Where some take longer, those start first."""
        ranges = self.work.grids[-1].ranges
        looped = (step.op.range for step in self.work.steps if isinstance(step.op, ops.Loop))
        lengths = [o.distance for o in looped if o]
        for axis, over in enumerate(ranges):
            if any(slopes := [self._slope(length, over) for length in lengths]):
                return Order(axis, _GROUP, backwards=sum(slopes) > 0, uneven=True)
        spans = [axis for axis, over in enumerate(ranges) if isinstance(over, ops.Spans)]
        return Order(spans[-1] if spans else -1, _GROUP if len(spans) > 1 else 1)

    def _slope(self, length: Expr, over: ops.Range) -> int:
        """Its sign says whether a loop grows or shrinks along an axis of the grid."""
        start = over.start if isinstance(over, ops.Spans) else over.symbol
        if parts := length.split(start):
            return parts[0].constant or 0
        # A clamped length is as good as even if it changes only near an end, as a window's does.
        sizes = defaultdict(int, self.problem.sizes)
        quarter = over.distance.evaluate(sizes) // 4
        early, late = (length.evaluate(sizes | {start: n * quarter}) for n in (1, 3))
        return late - early if 4 * abs(late - early) > max(early, late) else 0

    def length_of(self, extent: Expr) -> int | None:
        """The whole length of which an extent is a block, if the host knows it."""
        spans = (r for r in self.work.ranges if isinstance(r, ops.Spans) and r.length == extent)
        whole = next((over.distance for over in spans), extent)
        sizes = self.problem.sizes
        return whole.evaluate(sizes) if whole.symbols <= sizes.keys() else None

    def lies_across(self, dot: ops.Dot, side: int) -> bool:
        """Whether a factor is loaded across its summed axis, which a unit allows for 16 bits."""
        factor = (dot.a, dot.b)[side]
        load = self.work.made.get(factor)
        return (
            isinstance(load, ops.Load)
            and factor.dtype.bits != 16
            and self.target.has(ASYNC_COPY)
            and contiguous_axis(load.access, self.facts) == side
        )

    def likely_length(self, over: ops.Spans) -> int:
        """Of a range whose ends are loaded: an even share of the axis that it is a segment of."""
        steps, sizes = self.work.steps, defaultdict(int, self.problem.sizes)
        ends = (s.op.value for s in steps if isinstance(s.op, ops.Bind) and s.op.symbol == over.low)
        loads = (self.work.made.get(v) for end in ends for v in origins(end, self.work.made))
        tables = [load.access for load in loads if isinstance(load, ops.Load)]
        if not (tables and tables[0].array.rank):
            return _UNKNOWN_LENGTH
        segment = _symbols(tables[0])
        accesses = (s.op.access for s in steps if isinstance(s.op, ops.Load | ops.Store))
        axes = [
            extent
            for access in accesses
            # An array that the segment's number also indexes has a row for each, and shares none.
            if segment.isdisjoint(_symbols(access))
            for subscript, extent in zip(access.index, access.array.shape, strict=True)
            if isinstance(subscript, Expr)
            and (parts := subscript.split(over.start))
            and parts[0] == ONE
        ]
        count = max(tables[0].array.shape[0].evaluate(sizes) - 1, 1)
        return axes[0].evaluate(sizes) // count if axes else _UNKNOWN_LENGTH

    def sized(self, blocks: Mapping[Sym, int]) -> Sizing:
        return Sizing(self, {**self.problem.sizes, **self.fixed, **blocks})


class Sizing:
    """The counts and capacities of a typical program, for one choice of block sizes."""

    def __init__(self, setting: Setting, sizes: Mapping[Sym, int]) -> None:
        self._setting, self._work = setting, setting.work
        typical = dict(sizes)
        self._largest = defaultdict(
            int, {**sizes, **{s: size.high for s, size in setting.facts.sizes.items()}}
        )
        self._counts: dict[ops.Range | None, float] = {None: _UNKNOWN_COUNT}
        self._extents: dict[Expr, int] = {}
        self._elements: dict[Shape, int] = {}
        self.has_ragged_loop = False
        """The last block of some loop is likely to be a short one."""
        grid_spans = [
            r for grid in self._work.grids for r in grid.ranges if isinstance(r, ops.Spans)
        ]
        for over in self._work.ranges:
            is_looped = isinstance(over, ops.Spans) and over not in grid_spans
            spans = isinstance(over, ops.Spans)
            ends = (
                (over.low, over.high, over.size)
                if isinstance(over, ops.Spans)
                else (over.start, over.stop, over.step)
            )
            self._counts[over] = _UNKNOWN_COUNT
            if isinstance(over, ops.Spans):
                self._largest[over.length] = typical[over.length] = size = over.size.evaluate(sizes)
                if not over.distance.symbols <= typical.keys():
                    length = _clamped(over.distance, typical) or setting.likely_length(over)
                    # On average, the last block is half empty.
                    self._counts[over] = max(length / size + 0.5, 1)
                # A loop's length may change from one program to the next, by their block size.
                moving = (r for r in grid_spans if r.start in over.distance.symbols)
                self.has_ragged_loop |= any(typical[r.length] % size for r in moving)
            if all(end.symbols <= typical.keys() for end in ends):
                low, high, step = (end.evaluate(typical) for end in ends)
                self._counts[over] = count = max(-((low - high) // step), 0) if step else 0
                self.has_ragged_loop |= is_looped and (high - low) % step != 0
                middle = max(count - 1, 0) // 2
                typical.update(
                    zip(
                        over.symbols,
                        (middle, low + middle * step) if spans else (low + middle * step,),
                        strict=False,
                    )
                )

    def count(self, ranges: Iterable[ops.Range | None]) -> int:
        return math.ceil(math.prod(map(self._counts.__getitem__, ranges)))

    def extent(self, extent: Expr) -> int:
        if extent not in self._extents:
            size = self._setting.facts.extents.get(extent) or extent.evaluate(self._largest)
            step = self._setting.granules.get(extent, 1)
            self._extents[extent] = -(-max(size, 1) // step) * step
        return self._extents[extent]

    def elements(self, shape: Shape) -> int:
        if shape not in self._elements:
            self._elements[shape] = math.prod(map(self.extent, shape))
        return self._elements[shape]

    def bytes(self, value: Value) -> int:
        return self.elements(value.shape) * value.dtype.itemsize

    def accessed_bytes(self, access: ops.Access) -> int:
        """Without the padding that a matrix unit asks for."""
        elements = math.prod(extent.evaluate(self._largest) for extent in access.shape)
        return elements * access.array.dtype.itemsize

    def largest_tile(self) -> int:
        return max(map(self.elements, self._work.shapes))

    def held_words(self, part: Work | None = None) -> int:
        """The most 32-bit registers that tiles take at one time, in all the work or in a `part`."""
        totals = (
            sum(self.elements(shape) * size * n for (shape, size), n in live.items())
            for live in (part or self._work).in_registers
        )
        return max(totals, default=0) // 4

    def viewed_bytes(self) -> int:
        """The largest tile that a view may have to pass through shared memory."""
        views = (step.op for step in self._work.steps if isinstance(step.op, ops.View))
        moving = (op for op in views if permutation(op) is None and not spreads(op))
        return max((self.bytes(op.source) for op in moving), default=0)
