"""The elements of any tile at any point, read from its buffer or computed on the spot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tiledsl.codegen.cpu.arithmetic import Arithmetic
from tiledsl.codegen.cpu.arrays import Arrays, Place
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.costs import element_cost
from tiledsl.codegen.cpu.divisions import by_alignment, without_multiples
from tiledsl.codegen.cpu.fusion import Elementwise
from tiledsl.codegen.cpu.memory import Accesses, Memory
from tiledsl.codegen.cpu.nests import Nests, Point, Strip, moved
from tiledsl.codegen.cpu.repeats import WORD_BITS, repetitions
from tiledsl.codegen.cpu.symbols import LANE, Symbols
from tiledsl.codegen.cpu.vectors import in_both
from tiledsl.codegen.cpu.workspace import Workspace, last_axis
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, coords
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import operands
from tiledsl.ir.types import Value

MOST_REGISTERS = 4


class Tiles:
    """Each value is in one of `scalars`, `buffers` and `inlined`."""

    def __init__(
        self,
        symbols: Symbols,
        chip: Chip,
        workspace: Workspace,
        arrays: Mapping[str, Memory],
        inlined: Mapping[Value, Elementwise],
    ) -> None:
        self.scalars: dict[Value, ll.Value] = {}
        self.buffers: dict[Value, Memory] = {}
        self.inlined = dict(inlined)
        self.constants: dict[Value, ops.Number] = {}

        self.f = symbols.f
        self.chip = chip
        self.symbols = symbols
        self.workspace = workspace
        self.nests = Nests(symbols, chip.lanes)
        self.accesses = Accesses(symbols, chip)
        self.arrays = Arrays(arrays, self.accesses, workspace, symbols)
        self.arithmetic = Arithmetic(self.f, chip, self.scalars)

    def element(self, value: Value, point: Point, strip: Strip) -> ll.Value:
        """At a point of a shape that `value` fits. It is a scalar if no lane differs."""
        if not value.shape:
            return self.scalars[value]
        point = tuple(ZERO if n == ONE else p for p, n in zip(point, value.shape, strict=True))
        before = strip.preamble
        if before and all(position.variables <= before.symbols for position in point):
            with self.f.inside(before.block):
                return self.element(value, point, before.strip)
        if (value, point) not in strip.known:
            strip.known[value, point] = (
                self.read(self.buffers[value], point, strip)
                if value in self.buffers
                else self.compute(self.inlined[value], point, strip)
            )
        return strip.known[value, point]

    def vector(self, value: Value, point: Point, strip: Strip) -> ll.Value:
        return self.f.splat(self.element(value, point, strip), strip.lanes)

    def compute(self, op: Elementwise, point: Point, strip: Strip) -> ll.Value:
        if not any(map(self.symbols.varies, point)):
            strip = replace(strip, lanes=1, mask=None)
        match op:
            case ops.Constant(result, number):
                return ll.element(result.dtype, number)
            case ops.Index(_, expr):
                return self.symbols.emit(
                    without_multiples(expr.substitute(_at(point))), strip.lanes
                )
            case ops.Holds(_, condition):
                return self.symbols.holds(condition.substitute(_at(point)), strip.lanes)
            case ops.Map():
                inputs = [self.element(value, point, strip) for value in op.operands]
                return self.arithmetic.map(op, inputs, self.constants)
            case ops.View(_, source, index):
                inner = self._subscripts(index, point, strip)
                if permutation(op) is not None:
                    return self.element(source, inner, strip)
                if repetitions(op) is not None:
                    return self._repeated(source, inner, strip)
                return self.accesses.read_anywhere(self.buffers[source], inner, strip.lanes)
            case ops.Load(_, access, fill):
                place = self.locate(access, point, strip)
                return self.arrays.load(place, self.element(fill, point, strip))

    def _repeated(self, source: Value, point: Point, strip: Strip) -> ll.Value:
        """Lanes that skip bytes load whole words, and shift the wanted ones down."""
        f, point = self.f, tuple(by_alignment(position, strip.lanes) for position in point)
        count = WORD_BITS // source.dtype.bits if source.dtype.is_integer else 0
        for axis, position in enumerate(point) if strip.stride > 1 and count in (2, 4) else ():
            if (line := position.split(LANE)) and line[0].constant == count:
                place, bits = line[1].offset % count, source.dtype.bits
                wide = Strip(strip.lanes * count, line[1] - place, prefetches=strip.prefetches)
                whole = self.vector(source, moved(point, axis, wide.position), wide)
                words = f.cast("bitcast", whole, ll.Vector(ll.I32, strip.lanes))
                return f.resize(f.binary("lshr", words, place * bits), whole.type.scalar)
        return self.element(source, point, strip)

    def locate(self, access: ops.Access, point: Point, strip: Strip) -> Place:
        chosen = self.element(access.mask, point, strip) if access.mask else None
        for condition in access.when:
            holds = self.symbols.holds(condition.substitute(_at(point)), strip.lanes)
            chosen = in_both(self.f, chosen, holds)
        return Place(access, self._subscripts(access.index, point, strip), strip, chosen)

    def read(self, memory: Memory, point: Point, strip: Strip) -> ll.Value:
        mask = strip.mask if any(map(self.symbols.varies, point)) else None
        return self.accesses.read(memory, point, strip.lanes, mask)

    def write(self, memory: Memory, point: Point, strip: Strip, value: ll.Value) -> None:
        self.accesses.write(memory, point, value, strip.lanes, strip.mask)

    def is_zero(self, value: Value) -> bool:
        return self.constants.get(value) == 0

    def stored(self, value: Value) -> Memory | None:
        """Where the elements of `value` already lie at even strides, if they do."""
        if value in self.buffers:
            return self.buffers[value]
        match self.inlined.get(value):
            case ops.View(_, source) as view if (axes := permutation(view)) is not None:
                inner = self.stored(source)
                return inner and inner.permuted(axes, value.rank)
            case ops.Load(_, access):
                return self.arrays.as_memory(access)
        return None

    def best_axis(self, *values: Value) -> int | None:
        """The axis along which most of what these are computed from is adjacent in memory."""
        votes = Counter(axis for value in values for axis in self._adjacent(value, {}))
        return max(votes, key=lambda axis: (votes[axis], axis), default=None)

    def vector_axis(self, *values: Value) -> int | None:
        axis = self.best_axis(*values)
        return last_axis(values[0].shape) if axis is None else axis

    def sources(self, *values: Value) -> Iterator[Value]:
        """The values themselves, and all that computing them on the spot reads."""
        seen, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                yield value
                if value in self.inlined:
                    pending += operands(self.inlined[value])

    def registers(self, values: Iterable[Value], sinks: Sequence[ops.Op] = ()) -> int:
        """How many registers of elements a loop that reads `values` should take at a time."""
        work: list[ops.Op] = [self.inlined[v] for v in self.sources(*values) if v in self.inlined]
        work += sinks
        # Masks and gathers may be done lane by lane, so more of them would only be more code.
        if any(isinstance(op, ops.Load | ops.Store) and element_cost(op) > 1 for op in work):
            return 1
        cost = sum(map(element_cost, work))
        return MOST_REGISTERS if cost <= 12 else 2 if cost <= 64 else 1

    def _subscripts(self, index: Sequence[ops.Subscript], point: Point, strip: Strip) -> Point:
        return tuple(
            s.substitute(_at(point))
            if isinstance(s, Expr)
            else self.symbols.name(self.element(s, point, strip))
            for s in index
        )

    def _adjacent(self, value: Value, known: dict[Value, set[int]]) -> set[int]:
        if value not in known:
            axes: Iterable[int | None] = ()
            match self.inlined.get(value):
                case None if value.shape:
                    axes = [self.buffers[value].axis]
                case ops.Load(_, access):
                    axes = [self.arrays.adjacent_axis(access)]
                case ops.View(_, source, index):
                    inner = (index[axis] for axis in self._adjacent(source, known))
                    axes = [max(s.axes, default=None) for s in inner if isinstance(s, Expr)]
                case ops.Map(_, _, inputs):
                    # A broadcast operand is small, so its order matters only if no other has one.
                    whole = [v for v in inputs if v.shape == value.shape]
                    axes = {axis for v in whole for axis in self._adjacent(v, known)}
            known[value] = {a for a in axes if a is not None and value.shape[a] != ONE}
        return known[value]


def _at(point: Point) -> dict[Coord, Expr]:
    return dict(zip(coords(len(point)), point, strict=True))
