"""Block sizes, from a chip's caches, registers and threads.

Each block starts as long as its loop. It is then cut to what a `dot` wants in each cache, to give
every thread a share, and until the tiles that it shapes fit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.dots import engine_for
from tiledsl.codegen.cpu.fusion import spread
from tiledsl.codegen.cpu.repeats import per_word
from tiledsl.codegen.cpu.survey import Survey, shapes
from tiledsl.codegen.cpu.thin import FEW_ROWS
from tiledsl.ir import ops
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.traversal import definitions, walk
from tiledsl.ir.types import Shape

LONGEST_BLOCK = 1 << 16
_LINE, _SHORTEST_STREAM, _LONG_STEP = 16, 64, 512
"""In elements."""
_NEW_STREAM, _NEW_COLUMNS = 128, 32
"""What it costs to start a block along a stream, or of a product's columns, in its elements."""
_SHORTEST_SWEEP = 16
"""In register tiles."""
_MOST_STREAMS = 64
"""Rows that are read a piece at a time. More of them would push one another out of the cache."""
_STRAGGLING = 1.25
"""The part of a program by which the last thread is expected to be late. Cores differ in speed
when they share their units, or have other work."""


class Sizer:
    """Chooses the free block sizes of one outermost grid."""

    def __init__(
        self,
        grid: ops.Grid,
        survey: Survey,
        fixed: Mapping[Sym, int],
        blocks: Sequence[ops.Block],
        chip: Chip,
    ) -> None:
        """`survey` is for the longest blocks. `fixed` has the dims, and sizes already chosen."""
        self._grid, self._survey, self._fixed, self._chip = grid, survey, fixed, chip
        self._ops = list(walk(grid.body))
        self._spans = {over.length: over for over in survey.lengths if isinstance(over, ops.Spans)}
        self._lengths: dict[Sym, int] = {}
        for over in self._spans.values():
            if isinstance(block := over.size, Sym) and block not in fixed:
                self._lengths[block] = max(self._lengths.get(block, 1), survey.lengths[over])
        self._groups = {block.size: block.multiple_of for block in blocks}
        self._steps = {block: self._groups[block] for block in self._lengths}
        self._sizes = {block: min(n, LONGEST_BLOCK) for block, n in self._lengths.items()}
        self._start_up: dict[Sym, int] = {}
        self._packing: dict[Sym, int] = {}
        """For a block of a product's rows, how many of them take as long as packing does."""
        self._columns: set[Sym] = set()
        """Those of a product's columns, which may end within a panel if they are short."""
        self._streams: dict[Shape, set[Sym]] = {}
        """For the shape of an access, the blocks that run along adjacent elements."""

    def choose(self, unit_axes: Mapping[str, int], threads: int) -> dict[Sym, int]:
        dots = [op for op in self._ops if isinstance(op, ops.Dot)]
        for dot in dots:
            self._avoid_packing_codes(dot)
        packed = [op for op in dots if min(map(self._size, op.result.shape[-2:])) > FEW_ROWS]
        self._find_streams(unit_axes)
        for dot in dots:
            (self._fit_panels if dot in packed else self._fit_rows)(dot)
        self._limit_diagonals()
        for shape, budget in self._budgets(bool(dots), packed).items():
            self._shrink(shape, budget // 4, has_dots=bool(dots))
        self._spread(threads)
        return {block: self._even(block, self._count(block)) for block in self._sizes}

    def _blocks(self, extents: Iterable[Expr]) -> list[Sym]:
        symbols = (s for extent in extents for s in sorted(extent.symbols, key=str))
        sizes = (self._spans[s].size for s in symbols if s in self._spans)
        return [size for size in sizes if isinstance(size, Sym) and size in self._sizes]

    def _size(self, extent: Expr) -> int:
        most, values = self._survey.capacities[extent], {**self._fixed, **self._sizes}
        values |= {
            s: self._spans[s].size.evaluate(values) for s in extent.symbols if s in self._spans
        }
        return (
            max(min(extent.evaluate(values), most), 1) if extent.symbols <= values.keys() else most
        )

    def _count(self, block: Sym) -> int:
        return -(-self._lengths[block] // self._sizes[block])

    def _even(self, block: Sym, count: int) -> int:
        """The least size that cuts the loop into at most `count` blocks."""
        step = self._steps[block] if count > 1 else self._groups[block]
        if block in self._columns and self._lengths[block] < count * step:
            step = math.lcm(self._groups[block], math.gcd(step, _LINE))
        return -(-self._lengths[block] // (count * step)) * step

    def _limit(self, extent: Expr, most: int, step: int) -> None:
        for block in self._blocks([extent]):
            self._steps[block] = math.lcm(self._steps[block], step)
            # A little over the limit is better than one more block.
            if self._sizes[block] > most * 9 // 8:
                self._sizes[block] = max(most * 9 // 8 // step, 1) * step if most % step else most

    def _find_streams(self, unit_axes: Mapping[str, int]) -> None:
        """Finds the blocks that run along adjacent elements, in the accesses of the most axes."""
        accesses = [op.access for op in self._ops if isinstance(op, ops.Load | ops.Store)]
        most = max((spread(access.shape) for access in accesses), default=0)
        for access in accesses:
            if spread(access.shape) == most and access.array.name in unit_axes:
                subscript = access.index[unit_axes[access.array.name]]
                axes = subscript.axes if isinstance(subscript, Expr) else ()
                extents = [access.shape[axis] for axis in axes]
                self._streams.setdefault(access.shape, set()).update(self._blocks(extents))
                self._start_up.update(dict.fromkeys(self._blocks(extents), _NEW_STREAM))
                for extent in extents:
                    self._limit(extent, LONGEST_BLOCK, _LINE)

    def _avoid_packing_codes(self, dot: ops.Dot) -> None:
        """Widening codes three times in registers takes less than packing them once."""
        height, made = dot.result.shape[-2], definitions(self._grid.body)
        if (
            not dot.requires
            and self._size(height) <= 3 * FEW_ROWS
            and per_word(made, dot.b, dot.b.rank - 2) > 1
        ):
            self._limit(height, FEW_ROWS, 1)

    def _fit_panels(self, dot: ops.Dot) -> None:
        *_, height, width = dot.result.shape
        shape, depth = engine_for(self._chip, dot)[1], dot.a.shape[-1]
        elements = shape.panel_bytes // shape.b_dtype.itemsize
        self._limit(depth, shape.depth, shape.depth_multiple)
        self._limit(width, elements // self._size(depth), shape.width)
        self._limit(height, LONGEST_BLOCK, shape.height)
        if all(self._count(block) == 1 for block in self._blocks([depth])):
            # The panels then serve the next rows too, and the sums stay cached until stored.
            rows = self._chip.own_cache // 16 // (4 * self._size(width))
            self._limit(height, max(rows, _SHORTEST_SWEEP * shape.height), shape.height)
        self._start_up.update(dict.fromkeys(self._blocks([height]), 2 * shape.height))
        self._packing.update(dict.fromkeys(self._blocks([height]), 4 * shape.height))
        self._start_up.update(dict.fromkeys(self._blocks([width]), _NEW_COLUMNS))
        self._columns.update(self._blocks([width]))

    def _fit_rows(self, dot: ops.Dot) -> None:
        """The few rows stay in the first cache. Long steps leave codes and scales no tails."""
        few, many = sorted(dot.result.shape[-2:], key=self._size)
        most = max(self._chip.first_cache // 2 // (4 * self._size(few)) // _LONG_STEP, 1)
        if self._size(depth := dot.a.shape[-1]) > most * _LONG_STEP:
            self._limit(depth, most * _LONG_STEP, _LONG_STEP)
        for shape, run in self._streams.items():
            if many in shape and few not in shape and run.isdisjoint(self._blocks([many])):
                self._limit(many, _MOST_STREAMS, _LINE)

    def _limit_diagonals(self) -> None:
        """Where a loop ends with a block, as in a triangle, half the block's square is waste."""
        for over in self._spans.values():
            for block in self._blocks([over.high]):
                self._sizes[block] = min(self._sizes[block], max(self._lengths[block] // 12, 48))

    def _budgets(self, has_dots: bool, packed: Sequence[ops.Dot]) -> dict[Shape, int]:
        """The bytes that a tile of each shape may take, at four for an element."""
        chip = self._chip
        budget = 2 * chip.own_cache if has_dots else chip.first_cache // 2
        # Those of accesses come first, since it is known which of their axes should stay long.
        found = dict.fromkeys(
            [*self._streams, *(s for op in self._ops for s in shapes(op))], budget
        )
        loops = [op for op in self._ops if isinstance(op, ops.Loop)]
        carried = {value.shape for loop in loops for value in loop.results}
        # A product that is made anew in each iteration is then read several times.
        for dot in packed if loops else ():
            if dot.result.shape not in carried:
                found[dot.result.shape] = 3 * chip.first_cache
        return found

    def _shrink(self, shape: Shape, most: int, has_dots: bool) -> None:
        """Streams are cut last. Among products, a shape's own streams count, and it stays wide."""
        shaping = {*self._blocks(shape)}
        own = [run for other, run in self._streams.items() if {*self._blocks(other)} == shaping]
        streamed = set().union(*(own if own and has_dots else self._streams.values()))

        def smaller(block: Sym) -> int:
            step = self._steps[block]
            least = -(-_SHORTEST_STREAM // step) if block in streamed else 1
            return max(self._sizes[block] // step * 3 // 4, least) * step

        def priority(block: Sym) -> tuple[bool, int]:
            is_row = has_dots and block not in self._blocks(shape[-1:])
            return block not in streamed, self._sizes[block] * (3 if is_row else 1)

        while math.prod(map(self._size, shape)) > most:
            blocks = [block for block in self._blocks(shape) if smaller(block) < self._sizes[block]]
            if not blocks:
                return
            block = max(blocks, key=priority)
            self._sizes[block] = smaller(block)

    def _spread(self, threads: int) -> None:
        """Cuts the two longest axes of the grid so that the last thread ends soonest."""
        grids = [self._grid, *(op for op in self._ops if isinstance(op, ops.Grid))]
        ranges = [over for grid in grids for over in grid.ranges]
        spans = [over for over in ranges if isinstance(over, ops.Spans)]
        free = dict.fromkeys(self._blocks(over.length for over in spans))
        cut = sorted(free, key=self._sizes.__getitem__)[-2:]

        def count(over: ops.Range) -> int:
            size = over.size if isinstance(over, ops.Spans) else None
            if size in cut:
                return 1
            return self._count(size) if size in free else self._survey.count(over)

        others = math.prod(map(count, ranges))

        def time(choice: Sequence[int]) -> float:
            sizes = dict(zip(cut, choice, strict=True))
            counts = {block: -(-self._lengths[block] // size) for block, size in sizes.items()}
            rounds = -(-others * math.prod(counts.values()) // threads)
            # A thread packs once for all its programs that differ only in their rows.
            packing = sum(
                self._packing.get(block, 0) / size * max(rounds / counts[block], 1)
                for block, size in sizes.items()
            )
            each = math.prod(size + self._start_up.get(block, 0) for block, size in sizes.items())
            return (rounds + _STRAGGLING + packing) * each

        def options(block: Sym) -> list[int]:
            least = self._count(block)
            counts = range(least, least + min(2 * threads, 128))
            return list(dict.fromkeys(self._even(block, count) for count in counts))

        if threads > 1:
            best = min(itertools.product(*map(options, cut)), key=time)
            self._sizes.update(zip(cut, best, strict=True))
