"""The elements of any tile at any point, read from its buffer or computed on the spot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tiledsl.codegen.cpu.arithmetic import Arithmetic
from tiledsl.codegen.cpu.chip import CACHE_LINE, Chip
from tiledsl.codegen.cpu.costs import element_cost
from tiledsl.codegen.cpu.fusion import Elementwise
from tiledsl.codegen.cpu.memory import Accesses, Memory, prefetch
from tiledsl.codegen.cpu.nests import Nests, Point, Strip
from tiledsl.codegen.cpu.symbols import LANE, Symbols, alike
from tiledsl.codegen.cpu.workspace import Workspace, capacity, last_axis
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, cdiv, coords, minimum
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import operands
from tiledsl.ir.types import Shape, Value

MOST_REGISTERS = 4
_AHEAD = 16 << 10
"""How many bytes of a tile ahead to prefetch."""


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
        self.arrays = arrays

        self.f = symbols.f
        self.chip = chip
        self.symbols = symbols
        self.workspace = workspace
        self.nests = Nests(symbols, chip.lanes)
        self.accesses = Accesses(symbols, chip)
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
                return self.symbols.emit(expr.substitute(_at(point)), strip.lanes)
            case ops.Holds(_, condition):
                return self.symbols.holds(condition.substitute(_at(point)), strip.lanes)
            case ops.Map():
                inputs = [self.element(value, point, strip) for value in op.operands]
                return self.arithmetic.map(op, inputs, self.constants)
            case ops.View(_, source, index):
                inner = self._subscripts(index, point, strip)
                if permutation(op) is not None:
                    return self.element(source, inner, strip)
                return self.accesses.read_anywhere(self.buffers[source], inner, strip.lanes)
            case ops.Load(_, access, fill):
                index, part = self.locate(access, point, strip)
                mask = self.accesses.both(part, strip.mask)
                self.look_ahead(access, index, strip)
                loaded = self.accesses.read(
                    self.arrays[access.array.name], index, strip.lanes, mask
                )
                if part is None:
                    return loaded
                return self.f.select(*alike(self.f, part, loaded, self.element(fill, point, strip)))

    def locate(
        self, access: ops.Access, point: Point, strip: Strip
    ) -> tuple[Point, ll.Value | None]:
        """The index into the array, and which lanes take part, unless all do."""
        f, emit = self.f, self.symbols.emit
        index = self._subscripts(access.index, point, strip)
        part = self.element(access.mask, point, strip) if access.mask else None
        for condition in access.when:
            holds = self.symbols.holds(condition.substitute(_at(point)), strip.lanes)
            part = self.accesses.both(part, holds)
        for axis in access.guarded:
            sides = alike(f, emit(index[axis], strip.lanes), emit(access.array.shape[axis]))
            part = self.accesses.both(part, f.compare("ult", *sides))
        return index, part

    def look_ahead(self, access: ops.Access, index: Point, strip: Strip) -> None:
        """Prefetches the same columns of a later row, which is in the next tile if this is small.

        The hardware finds a stream only after a few misses, and loses it at each page and between
        passes over a tile.
        """
        if not strip.prefetches:
            return
        array, shape = self.arrays[access.array.name], access.shape
        strides = _strides(array, access.index, shape)
        others = [(axis, s) for axis, s in enumerate(strides) if s and s not in (ZERO, ONE)]
        line = array.offset(index).split(LANE)
        if not (others and ONE in strides and None not in strides and line and line[0] == ONE):
            return
        (axis, stride), fixed = others[-1], self.workspace.fixed
        height, width = capacity(shape[axis]), capacity(shape[strides.index(ONE)])
        rows = minimum(height, cdiv(_AHEAD // array.dtype.itemsize, width))
        # A tile of one row is followed by the rest of that row.
        tall = minimum(height - 1, 1)
        ahead = line[1] + fixed(tall * rows) * stride + fixed((1 - tall) * width)
        for lane in range(0, strip.lanes, CACHE_LINE // array.dtype.itemsize):
            prefetch(self.f, self.accesses.address(array, ahead + lane), level=2)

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
            case ops.Load(_, access) if not (access.guarded or access.when or access.mask):
                array = self.arrays[access.array.name]
                strides = _strides(array, access.index, value.shape)
                index = tuple(s for s in access.index if isinstance(s, Expr))
                if len(index) == len(access.index) and None not in strides:
                    first = array.offset(index).substitute(_at((ZERO,) * value.rank))
                    base = self.accesses.address(array, first)
                    return Memory(base, array.dtype, tuple(filter(None, strides)))
        return None

    def best_axis(self, *values: Value) -> int | None:
        """The axis along which most of what these are computed from is adjacent in memory."""
        votes = Counter(axis for value in values for axis in self._adjacent(value, {}))
        return max(votes, key=lambda axis: (votes[axis], axis), default=None)

    def vector_axis(self, *values: Value) -> int | None:
        axis = self.best_axis(*values)
        return last_axis(values[0].shape) if axis is None else axis

    def store_axis(self, access: ops.Access) -> int | None:
        strides = _strides(self.arrays[access.array.name], access.index, access.shape)
        return strides.index(ONE) if ONE in strides else None

    def sources(self, *values: Value) -> Iterator[Value]:
        """The values themselves, and all that computing them on the spot reads."""
        seen, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                yield value
                if value in self.inlined:
                    pending += operands(self.inlined[value])

    def registers(self, values: Iterable[Value], sink: ops.Op | None = None) -> int:
        """How many registers of elements a loop that reads `values` should take at a time."""
        work: list[ops.Op] = [self.inlined[v] for v in self.sources(*values) if v in self.inlined]
        work += [sink] if sink else []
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
                    axes = [self.store_axis(access)]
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


def _strides(array: Memory, index: Sequence[ops.Subscript], shape: Shape) -> list[Expr | None]:
    """How far a step along each axis of `shape` moves in the array, where that is even."""
    gathered = [s.shape for s in index if isinstance(s, Value) and s.shape]
    offset = array.offset(tuple(s if isinstance(s, Expr) else ZERO for s in index))

    def stride(axis: int) -> Expr | None:
        if shape[axis] == ONE:
            return ZERO
        line = offset.split(Coord(axis))
        uneven = not line or line[0].axes or any(other[axis] != ONE for other in gathered)
        return None if uneven or not line else line[0]

    return [stride(axis) for axis in range(len(shape))]
