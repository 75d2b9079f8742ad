"""What one program of a grid does and holds, in a form that is quick to weigh."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from tiledsl.codegen.gpu.assignment import recomputed
from tiledsl.codegen.gpu.layouts import spreads
from tiledsl.codegen.gpu.origins import is_from_memory, origins
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.codegen.gpu.strips import epilogue
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE
from tiledsl.ir.primitives import CAST
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import definitions, free_values, operands, regions, results
from tiledsl.ir.types import Shape, Value

Loops = tuple[ops.Range | None, ...]


@frozen()
class Step:
    op: ops.Op
    loops: Loops
    """The loops around it, within a program."""


@frozen(eq=False)
class Work:
    grids: tuple[ops.Grid, ...]
    """The grid, and those nested in it."""
    steps: tuple[Step, ...]
    """Every operation, in source order."""
    live: tuple[frozenset[Value], ...]
    """The sets of tiles that are needed at one time, between chains of elementwise operations."""
    made: Mapping[Value, ops.Op]

    @cached_property
    def ranges(self) -> list[ops.Range]:
        """Those of the grids and of all loops, each after those that it may depend on."""
        found = (
            [s.op.range] if isinstance(s.op, ops.Loop) else getattr(s.op, "ranges", ())
            for s in self.steps
        )
        return [over for group in found for over in group if over]

    @cached_property
    def dots(self) -> list[ops.Dot]:
        return [step.op for step in self.steps if isinstance(step.op, ops.Dot)]

    @cached_property
    def lone_plain_dot(self) -> ops.Dot | None:
        """The only product, if multiply-adds compute it."""
        is_lone = len(self.dots) == 1 and not isinstance(self.dots[0], UnitDot)
        return self.dots[0] if is_lone else None

    @cached_property
    def cut_sums(self) -> list[Value]:
        """The products that the epilogue starts from, if it can be cut into strips."""
        tail, shapes = epilogue(self.grids[-1].body), {dot.result.shape for dot in self.dots}
        if shapes != {op.access.shape for op in tail if isinstance(op, ops.Store)}:
            return []
        inside = {value for op in tail for value in results(op)}
        return list({v for op in tail for v in operands(op) if v.shape in shapes} - inside)

    @cached_property
    def without_epilogue(self) -> Work:
        grid = self.grids[-1]
        kept = grid.body.ops[: len(grid.body.ops) - len(epilogue(grid.body))]
        return work_of(replace(grid, body=ops.Region(kept, yields=tuple(self.cut_sums))))

    @cached_property
    def shapes(self) -> set[Shape]:
        stored = (step.op.access.shape for step in self.steps if isinstance(step.op, ops.Store))
        return {(), *(value.shape for value in self.made), *stored}

    @property
    def rank(self) -> int:
        """The most axes along which any one tile runs."""
        return max(sum(extent != ONE for extent in shape) for shape in self.shapes)

    def is_loaded(self, value: Value) -> bool:
        """Whether this is just what a load gave, perhaps transposed."""
        op = self.made.get(value)
        return (
            self.is_loaded(op.source)
            if isinstance(op, ops.View) and permutation(op)
            else isinstance(op, ops.Load)
        )

    @cached_property
    def turned(self) -> set[ops.Dot]:
        """The products that read a computed left factor from shared memory, transposed."""
        views = ((dot, self.made.get(dot.a)) for dot in self.dots)
        transposed = (
            d for d, op in views if isinstance(op, ops.View) and permutation(op) == (1, 0)
        )
        return {dot for dot in transposed if not is_from_memory(dot.a, self.made)}

    @cached_property
    def packed(self) -> set[ops.Dot]:
        """Those whose left factor is computed, and stays in registers."""
        return {dot for dot in self.dots if not self.is_loaded(dot.a)} - self.turned

    @cached_property
    def depths(self) -> dict[Value, int]:
        """In how many loops each value is made."""
        return {value: len(step.loops) for step in self.steps for value in results(step.op)}

    @cached_property
    def multiplying_loops(self) -> set[Loops]:
        return {step.loops for step in self.steps if isinstance(step.op, ops.Dot)}

    @cached_property
    def waiting_loops(self) -> set[Loops]:
        """Those that load, but hold no product, so that nothing loads ahead for them."""
        fed = {loops[:n] for loops in self.multiplying_loops for n in range(len(loops) + 1)}
        return {step.loops for step in self.steps if isinstance(step.op, ops.Load)} - fed

    @cached_property
    def feeding(self) -> set[ops.Op]:
        """The products from which the left factors of others are computed."""
        sources = (self.made.get(v) for dot in self.dots for v in origins(dot.a, self.made))
        found: set[ops.Op] = {op for op in sources if isinstance(op, ops.Dot)}
        for dot in reversed(self.dots):
            if dot in found and isinstance(earlier := self.made.get(dot.acc), ops.Dot):
                found.add(earlier)
        return found

    @cached_property
    def factor_loads(self) -> set[ops.Load]:
        """The loads from which the factors of matrix units come, element by element."""
        found: set[ops.Load] = set()
        todo = [factor for dot in self.dots if isinstance(dot, UnitDot) for factor in dot.inputs]
        while todo:
            match self.made.get(value := todo.pop()):
                case ops.Load() as load:
                    found.add(load)
                case ops.Map(operands=given):
                    todo += [operand for operand in given if operand.shape == value.shape]
                case ops.View(source=source) if source.rank == 2:
                    todo.append(source)
        return found

    @cached_property
    def factor_loads_by_loop(self) -> dict[Loops, list[ops.Load]]:
        found: dict[Loops, list[ops.Load]] = {}
        for step in self.steps:
            if isinstance(step.op, ops.Load) and step.op in self.factor_loads:
                found.setdefault(step.loops, []).append(step.op)
        return found

    @cached_property
    def unpacking(self) -> set[Value]:
        """The steps from integer codes to the floats that they stand for."""
        found: set[Value] = {
            load.result for load in self.factor_loads if load.result.dtype.is_integer
        }
        for op in (step.op for step in self.steps):
            is_step = isinstance(op, ops.View) or (
                isinstance(op, ops.Map) and (op.primitive is CAST or op.result.dtype.is_integer)
            )
            if is_step and found.intersection(operands(op)):
                found.update(results(op))
        return found

    @cached_property
    def in_registers(self) -> list[Counter[tuple[Shape, int]]]:
        """For each live set, how many tiles of each shape and element size are in registers."""
        cheap = recomputed(ops.Region(self.grids[:1]))
        factors = {v for dot in self.dots if isinstance(dot, UnitDot) for v in dot.inputs}
        elsewhere = cheap | {value for value in factors if self.is_loaded(value)}
        # Codes are widened a word at a time, so only the factor that they become is held whole.
        elsewhere |= self.unpacking - factors
        return [
            Counter((v.shape, v.dtype.itemsize) for v in live - elsewhere) for live in self.live
        ]


@lru_cache(maxsize=256)
def work_of(grid: ops.Grid) -> Work:
    region = ops.Region((grid,))
    steps = tuple(_steps(region, ()))
    # A tile that is only spread over neighbours takes no more registers than its source.
    spread = (s.op for s in steps if isinstance(s.op, ops.View) and spreads(s.op))
    sources = {view.result: view.source for view in spread}
    live = {frozenset(sources.get(v, v) for v in tiles) for tiles in _live(region, frozenset())}
    peaks = tuple(tiles for tiles in live if not any(tiles < other for other in live))
    grids = tuple(step.op for step in steps if isinstance(step.op, ops.Grid))
    return Work(grids, steps, peaks, definitions(region))


def _steps(region: ops.Region, loops: Loops) -> Iterator[Step]:
    for op in region.ops:
        yield Step(op, loops)
        for inner in regions(op):
            yield from _steps(inner, (*loops, op.range) if isinstance(op, ops.Loop) else loops)


def _live(region: ops.Region, outer: frozenset[Value]) -> Iterator[frozenset[Value]]:
    live = outer | {value for value in region.yields if value.shape}
    for op in reversed(region.ops):
        after, used = live, {value for value in free_values(op) if value.shape}
        live = (after - set(results(op))) | used
        if isinstance(op, ops.Map | ops.Constant) or (isinstance(op, ops.View) and permutation(op)):
            continue
        yield from (after, live)
        if isinstance(op, ops.Loop):
            # What the body reads from outside must last through every iteration.
            inside = set(free_values(replace(op, inits=())))
            yield from _live(op.body, (after - set(op.results)) | {v for v in inside if v.shape})
        elif isinstance(op, ops.If | ops.Grid):
            for inner in regions(op):
                yield from _live(inner, after - set(results(op)))
