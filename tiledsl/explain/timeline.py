"""Plays one program's pipeline for a few iterations, at the rates in the target's table."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from tiledsl.capability import Target
from tiledsl.codegen.gpu.schedule import timing
from tiledsl.codegen.gpu.schedule.choices import GROUP_WARPS
from tiledsl.codegen.gpu.staged import Acquire, Await, Issue, Release, Ring, sizes
from tiledsl.explain.model import Span
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym
from tiledsl.ir.traversal import definitions, walk
from tiledsl.ir.types import Value

_ITERATIONS = 8
Step = tuple[ops.Op, int | None]


def sketch(consumer: ops.Region, warps: int, target: Target) -> tuple[Span, ...]:
    """Empty if there is no pipeline."""
    if not any(isinstance(op, Acquire) for op in walk(consumer)):
        return ()
    steps = list(_unrolled(consumer, definitions(consumer), {}, None))
    return _Machine(target, max(warps // GROUP_WARPS, 1)).play(steps)


def _unrolled(
    region: ops.Region, made: dict[Value, ops.Op], counters: dict[Sym, int], step: int | None
) -> Iterator[Step]:
    """The path of an interior program. Only the innermost loops that load are repeated."""
    for op in region.ops:
        match op:
            case ops.Grid(_, body):
                yield from _unrolled(body, made, counters, step)
            case ops.If(_, condition, then, otherwise):
                skips = _fails(made.get(condition), counters)
                yield from _unrolled(otherwise if skips else then, made, counters, step)
            case ops.Loop(_, ops.Steps(symbol, start), _, body) if _is_pipelined(body):
                for number in range(start.offset, _ITERATIONS):
                    yield from _unrolled(body, made, {**counters, symbol: number}, number)
            case ops.Loop(body=body):
                yield from _unrolled(body, made, counters, step)
            case _:
                yield op, step


def _fails(test: ops.Op | None, counters: dict[Sym, int]) -> bool:
    if isinstance(test, ops.Holds) and test.condition.variables <= counters.keys():
        return not test.condition.evaluate(counters)
    return False


def _is_pipelined(body: ops.Region) -> bool:
    loops = (op for op in walk(body) if isinstance(op, ops.Loop))
    return _loads(body) and not any(_loads(loop.body) for loop in loops)


def _loads(body: ops.Region) -> bool:
    return any(isinstance(op, Acquire) for op in walk(body))


def _elements(value: Value) -> int:
    return math.prod(sizes(value.shape))


class _Machine:
    """Groups of warps share one matrix unit, one set of vector units and one path from memory."""

    def __init__(self, target: Target, groups: int) -> None:
        self._target, self._groups = target, groups
        self._free: dict[str, float] = defaultdict(float)
        self._filled: dict[tuple[Ring, int], float] = {}
        self._released: dict[tuple[Ring, int], list[float]] = defaultdict(list)
        self._spans: dict[str, list[Span]] = defaultdict(list)

    def play(self, steps: list[Step]) -> tuple[Span, ...]:
        running = {self._group(number + 1, steps): 0.0 for number in range(self._groups)}
        while running:
            earliest = min(running, key=running.__getitem__)
            if (time := next(earliest, None)) is None:
                del running[earliest]
            else:
                running[earliest] = time
        return tuple(span for unit in sorted(self._spans) for span in self._spans[unit])

    def _group(self, number: int, steps: list[Step]) -> Iterator[float]:
        """Yields its time before it uses anything that the groups share."""
        time, products = 0.0, [0.0]
        taken: Counter[Ring] = Counter()
        given: Counter[Ring] = Counter()
        for op, step in steps:
            match op:
                case Acquire(_, ring):
                    # The slowest group still holds the slot, unless this path never frees it.
                    reused = ring, taken[ring] - ring.slots
                    while 0 < len(self._released[reused]) < self._groups:
                        yield (time := time + 16)
                    time = max(time, self._fill(ring, taken[ring], step))
                    taken[ring] += 1
                case Release(ring):
                    self._released[ring, given[ring]].append(time)
                    given[ring] += 1
                case Issue(result, unit=unit):
                    yield time
                    clocks = 2 * _elements(result) * op.depth / unit.rate
                    products.append(self._multiply(number, time, clocks, step))
                case Await(pending=pending):
                    time = max(time, products[max(len(products) - 1 - pending, 0)])
                case ops.Map(tile) | ops.Reduce(_, (tile, *_)) | ops.Store(_, tile) if tile.shape:
                    yield time
                    clocks = _elements(tile) / (self._target.vector_rate / 2)
                    time = self._compute(number, time, clocks, step)

    def _share(self, resource: str, ready: float, clocks: float) -> tuple[float, float]:
        """When one group's share of some work starts and ends."""
        start = max(ready, self._free[resource])
        self._free[resource] = end = start + clocks / self._groups
        return start, end

    def _multiply(self, group: int, ready: float, clocks: float, step: int | None) -> float:
        unit, (start, end) = f"group {group}: products", self._share("matrix", ready, clocks)
        self._spans[unit].append(Span(unit, start, end, step, "dot"))
        return end

    def _compute(self, group: int, ready: float, clocks: float, step: int | None) -> float:
        """Operations that follow one another without a wait for a product make one span."""
        unit, (start, end) = f"group {group}: arithmetic", self._share("vector", ready, clocks)
        spans = self._spans[unit]
        if spans and (spans[-1].end, spans[-1].step) == (ready, step):
            start = spans.pop().start
        spans.append(Span(unit, start, end, step, "arithmetic"))
        return end

    def _fill(self, ring: Ring, number: int, step: int | None) -> float:
        if (ring, number) not in self._filled:
            free = max(self._released[ring, number - ring.slots], default=0.0)
            start = max(free + timing.LOAD_LATENCY, self._free["loads"])
            size = sum(buffer.bytes for buffer in ring.buffers)
            end = self._free["loads"] = start + size / timing.CORE_BYTES_PER_CLOCK
            self._filled[ring, number] = end
            self._spans["arriving tiles"].append(
                Span("arriving tiles", start, end, step, f"slot {number % ring.slots}")
            )
        return self._filled[ring, number]
