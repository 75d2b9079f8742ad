"""Lowers the operations of a program, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from tiledsl.codegen.cpu import copies, reductions
from tiledsl.codegen.cpu.atomics import atomic, atomic_at
from tiledsl.codegen.cpu.dots import dot, result_axis
from tiledsl.codegen.cpu.fusion import Elementwise, Fusion
from tiledsl.codegen.cpu.joining import Stores
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Strip
from tiledsl.codegen.cpu.panels import Reuse
from tiledsl.codegen.cpu.ranges import Iteration, bind_iteration, iteration_count
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.workspace import last_axis
from tiledsl.codegen.llvm import types as ll
from tiledsl.errors import CompilerError
from tiledsl.ir import ops
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import Expr
from tiledsl.ir.traversal import use_counts
from tiledsl.ir.types import Value


class Launch(Protocol):
    """What the statements of a program need from the function around them."""

    @property
    def thin(self) -> Mapping[Expr, int]: ...
    def reuse(self, op: ops.Dot, loops: Sequence[Iteration]) -> Reuse | None: ...
    def check_in(self, body: ops.Region) -> None: ...
    def inner_programs(self, grid: ops.Grid, body: Callable[[], None]) -> None: ...


class Statements:
    def __init__(self, tiles: Tiles, fusion: Fusion, launch: Launch) -> None:
        self._tiles = tiles
        self._f = tiles.f
        self._fusion = fusion
        self._launch = launch
        self._loops: list[Iteration] = []
        self._blank: dict[Value, ll.Value] = {}

    def region(self, region: ops.Region, at_end: Callable[[], None] = lambda: None) -> None:
        """`at_end` reads the yields."""
        for op in region.ops:
            self._operation(op)
            self._release(op)
        at_end()
        self._release(region)

    def _operation(self, op: ops.Op) -> None:
        tiles = self._tiles
        match op:
            case ops.Assume() | ops.Require():
                pass
            case ops.Bind(symbol, value):
                tiles.symbols.bind(
                    symbol, tiles.arithmetic.cast(tiles.scalars[value], value.dtype, i64)
                )
            case Stores(stores):
                copies.store(tiles, stores)
            case ops.Atomic(result) if not result.shape:
                tiles.scalars[result] = atomic_at(tiles, op, ())
            case ops.Atomic(result):
                atomic(tiles, op, self._define(result) if self._fusion.is_used(result) else None)
            case ops.Reduce():
                self._reduce(op)
            case ops.Scan(made, operands):
                axis = tiles.vector_axis(*operands)
                reductions.scan(tiles, op, [self._define(value, axis) for value in made])
            case ops.Dot(result):
                buffer = self._buffer(result, result_axis(tiles.chip, op))
                reuse = self._launch.reuse(op, self._loops)
                dot(tiles, op, buffer, self._launch.thin, reuse, self._blank.get(op.acc))
                tiles.buffers[result] = buffer
            case ops.Loop():
                self._loop(op)
            case ops.If():
                self._branch(op)
            case ops.Grid(_, body):
                self._launch.inner_programs(op, lambda: self.region(body))
            case _ if isinstance(op, Elementwise):
                self._elementwise(op)
            case _:
                raise CompilerError(f"{type(op).__name__} cannot stand inside a grid")

    def _elementwise(self, op: Elementwise) -> None:
        tiles, value = self._tiles, op.result
        if not value.shape:
            tiles.scalars[value] = tiles.compute(op, (), Strip())
        elif value not in self._fusion.inlined and op not in self._fusion.made_by.values():
            with self._keeping(op) as buffer:
                copies.fill(tiles, buffer, value)

    def _reduce(self, op: ops.Reduce) -> None:
        def lower(kept: dict[Value, Memory]) -> None:
            axis = self._tiles.vector_axis(*op.operands)
            buffers = [self._define(v, None if axis == op.axis else axis) for v in op.results]
            reductions.reduce(self._tiles, op, buffers, kept)

        if (source := self._fusion.made_by.get(op)) is None:
            lower({})
            return
        with self._keeping(source) as buffer:
            lower({source.result: buffer})

    @contextmanager
    def _keeping(self, op: Elementwise) -> Iterator[Memory]:
        """Gives the buffer of a kept tile. Inside the block, the tile is still computed."""
        tiles, value = self._tiles, op.result
        tiles.inlined[value] = op
        buffer = self._buffer(value, tiles.vector_axis(value))
        yield buffer
        del tiles.inlined[value]
        tiles.buffers[value] = buffer

    def _loop(self, op: ops.Loop) -> None:
        f, tiles, body = self._f, self._tiles, op.body
        slots = self._slots(op.results)
        iterations = iteration_count(tiles.symbols, op.range) if op.range else None
        count = tiles.symbols.emit(iterations) if iterations else None
        blank = self._start(op, slots, count)

        def goes_on(number: ll.Value, broken: ll.Value) -> ll.Value:
            unbroken = f.binary("xor", broken, 1)
            return f.binary("and", unbroken, f.compare("slt", number, count)) if count else unbroken

        def at_end() -> None:
            self._carry(op, slots)
            state[0] = f.add(state[0], 1)
            if op.breaks:
                state[1] = tiles.scalars[body.yields[-1]]

        with f.repeat(goes_on, (ll.constant(ll.I64, 0), ll.constant(ll.I1, False))) as state:
            self._launch.check_in(body)
            outer = self._loops
            if op.range and iterations:
                number = tiles.symbols.name(state[0])
                bind_iteration(tiles.symbols, op.range, number, iterations)
                self._loops = [*outer, Iteration(op.range, number, iterations)]
            self._take(body.params, slots)
            self._blank.update((param, f.compare("eq", state[0], 0)) for param in blank)
            self.region(body, at_end)
            self._loops = outer
        self._take_scalars(op.results, slots)

    def _start(
        self, op: ops.Loop, slots: Sequence[Memory | ll.Value], count: ll.Value | None
    ) -> list[Value]:
        """Writes the inits, but not zeros that only a `dot` reads. Gives the latter's params."""
        sums = {inner.acc for inner in op.body.ops if isinstance(inner, ops.Dot)}
        uses, blank = use_counts(op.body), []
        for slot, param, init in zip(slots, op.body.params, op.inits, strict=True):
            if count and param in sums and uses[param] == 1 and self._tiles.is_zero(init):
                blank.append(param)
                with self._f.when(self._f.compare("slt", count, 1)):
                    self._assign([slot], [init])
            else:
                self._assign([slot], [init])
        self._release(op)
        return blank

    def _carry(self, op: ops.Loop, slots: Sequence[Memory | ll.Value]) -> None:
        tiles, params = self._tiles, op.body.params
        yields, staged = list(op.body.yields[: len(params)]), []
        for place, value in enumerate(yields):
            # Two carried tiles may change places.
            if value.shape and value in params and value is not params[place]:
                staged.append(copy := Value(value.dtype, value.shape))
                copies.fill(tiles, self._define(copy), value)
                yields[place] = copy
        self._assign(slots, yields)
        for copy in staged:
            tiles.workspace.release(tiles.buffers.pop(copy).base)

    def _branch(self, op: ops.If) -> None:
        slots = self._slots(op.results)

        def arm(region: ops.Region) -> Callable[[], None]:
            return lambda: self.region(region, lambda: self._assign(slots, region.yields))

        self._f.choose(self._tiles.scalars[op.condition], arm(op.then), arm(op.otherwise))
        self._take_scalars(op.results, slots)

    def _slots(self, values: Sequence[Value]) -> list[Memory | ll.Value]:
        """Where values that come from several places meet: buffers, and the stack for scalars."""
        return [self._define(v) if v.shape else self._f.alloca(ll.held_as(v.dtype)) for v in values]

    def _assign(self, slots: Sequence[Memory | ll.Value], values: Sequence[Value]) -> None:
        for slot, value in zip(slots, values, strict=True):
            if not isinstance(slot, Memory):
                self._f.store(self._tiles.scalars[value], slot)
            elif self._tiles.buffers.get(value) != slot:
                copies.fill(self._tiles, slot, value)

    def _take(self, values: Sequence[Value], slots: Sequence[Memory | ll.Value]) -> None:
        self._take_scalars(values, slots)
        for value, slot in zip(values, slots, strict=True):
            if isinstance(slot, Memory):
                self._tiles.buffers[value] = slot

    def _take_scalars(self, values: Sequence[Value], slots: Sequence[Memory | ll.Value]) -> None:
        for value, slot in zip(values, slots, strict=True):
            if not isinstance(slot, Memory):
                self._tiles.scalars[value] = self._f.load(ll.held_as(value.dtype), slot)

    def _define(self, value: Value, axis: int | None = None) -> Memory:
        axis = last_axis(value.shape) if axis is None else axis
        self._tiles.buffers[value] = self._tiles.workspace.buffer(value.dtype, value.shape, axis)
        return self._tiles.buffers[value]

    def _buffer(self, value: Value, axis: int | None) -> Memory:
        """That of the tile that `value` replaces, or else a new one."""
        replaced = self._fusion.replaces.get(value)
        old = replaced and self._tiles.buffers.get(replaced)
        if old and old.axis == axis:
            return old
        return self._tiles.workspace.buffer(value.dtype, value.shape, axis)

    def _release(self, step: ops.Op | ops.Region) -> None:
        buffers = self._tiles.buffers
        for value in self._fusion.dead_after.pop(step, ()):
            buffer = buffers.pop(value, None)
            if buffer and buffer not in buffers.values():
                self._tiles.workspace.release(buffer.base)
