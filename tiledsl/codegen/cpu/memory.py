"""Reading and writing a vector of elements, in an array or in a thread's workspace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.divisions import by_alignment
from tiledsl.codegen.cpu.nests import Point
from tiledsl.codegen.cpu.symbols import LANE, Symbols
from tiledsl.codegen.cpu.vectors import alike, in_all_lanes, is_vector
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType, bool_
from tiledsl.ir.expr import ONE, ZERO, Expr, maximum, minimum

MAX_WINDOW = 256
"""The most elements that one read takes. The workspace has room for that many at either end."""


@frozen()
class Memory:
    """Where the elements of a tile or an array are. Strides and sizes count elements."""

    base: ll.Value
    dtype: DType
    strides: tuple[Expr, ...]
    size: Expr | None = None
    """That of a buffer in the workspace, whose rows are padded to whole vectors."""

    @property
    def axis(self) -> int | None:
        """The axis along which elements are adjacent."""
        return self.strides.index(ONE) if ONE in self.strides else None

    def offset(self, point: Point) -> Expr:
        return sum((p * stride for p, stride in zip(point, self.strides, strict=True)), ZERO)

    def permuted(self, axes: Sequence[int | None], rank: int) -> Memory:
        """The same elements, with each axis moved to where `axes` says."""
        strides = dict(zip(axes, self.strides, strict=True))
        return replace(self, strides=tuple(strides.get(axis, ZERO) for axis in range(rank)))


class Accesses:
    """Picks the cheapest instructions for each access, from how its offset varies by lane."""

    def __init__(self, symbols: Symbols, chip: Chip) -> None:
        self._symbols = symbols
        self._f = symbols.f
        self._chip = chip

    def address(self, memory: Memory, offset: Expr, lanes: int = 1) -> ll.Value:
        count = self._symbols.emit(offset, lanes)
        return self._f.offset(memory.base, count, ll.stored_as(memory.dtype))

    def read(self, memory: Memory, point: Point, lanes: int, mask: ll.Value | None) -> ll.Value:
        """Lanes outside `mask` touch no array, and get some value."""
        f, offset, type_ = self._f, memory.offset(point), ll.stored_as(memory.dtype)
        if not self._symbols.varies(offset) and not (mask and is_vector(mask)):
            address = self.address(memory, offset)
            value = f.load(type_, f.select(mask, address, f.alloca(type_)) if mask else address, 1)
            return self._held(f.freeze(value) if mask else value, memory.dtype)
        start, picks = self._pattern(offset, lanes)
        adjacent = picks == list(range(lanes))
        if picks and (mask is None or (adjacent and memory.size)):
            value = self._window(memory, start, picks)
        elif mask and adjacent:
            value = self._masked_load(ll.Vector(type_, lanes), self.address(memory, start), mask)
        elif mask and picks:
            (value,) = f.choose(
                in_all_lanes(f, mask),
                lambda: [self._window(memory, start, picks)],
                lambda: [self._gather(memory, offset, lanes, mask)],
            )
        else:
            value = self._gather(memory, offset, lanes, mask)
        return self._held(value, memory.dtype)

    def read_anywhere(self, buffer: Memory, point: Point, lanes: int) -> ll.Value:
        """Reads a buffer at a point that may lie outside it, where it gives some value."""
        assert buffer.size
        offset = buffer.offset(tuple(by_alignment(position, lanes) for position in point))
        start, picks = self._pattern(offset, lanes)
        if picks and any(picks):
            start = minimum(maximum(start, -max(picks)), buffer.size)
            return self._held(self._window(buffer, start, picks), buffer.dtype)
        flat = replace(buffer, strides=(ONE,))
        return self.read(flat, (minimum(maximum(offset, 0), buffer.size),), lanes, None)

    def write(
        self, memory: Memory, point: Point, value: ll.Value, lanes: int, mask: ll.Value | None
    ) -> None:
        """Lanes outside `mask` write nothing but the padding of a buffer."""
        f, offset = self._f, memory.offset(point)
        value = f.resize(value, ll.I8) if memory.dtype is bool_ else value
        if lanes == 1:
            address = self.address(memory, offset)
            f.store(value, f.select(mask, address, f.alloca(value.type)) if mask else address, 1)
            return
        value = f.splat(value, lanes)
        start, picks = self._pattern(offset, lanes)
        if picks != list(range(lanes)):
            addresses = f.splat(self.address(memory, offset, lanes), lanes)
            self._masked("scatter", value.type, addresses, mask, value)
        elif mask is None or memory.size:
            f.store(value, self.address(memory, start), 1)
        else:
            self._masked_store(value, self.address(memory, start), mask)

    def _held(self, value: ll.Value, dtype: DType) -> ll.Value:
        return self._f.compare("ne", value, 0) if dtype is bool_ else value

    def _pattern(self, offset: Expr, lanes: int) -> tuple[Expr, list[int] | None]:
        """The least offset, and each lane's distance from it, if those are small constants."""
        start = offset.substitute({LANE: 0})
        spread = offset - start
        if self._symbols.varies(start) or spread.symbols - {LANE}:
            return offset, None
        steps = [spread.evaluate({LANE: lane}) for lane in range(lanes)]
        least = min(steps)
        if max(steps) - least >= min(4 * lanes, MAX_WINDOW):
            return offset, None
        return start + least, [step - least for step in steps]

    def _window(self, memory: Memory, start: Expr, picks: list[int]) -> ll.Value:
        type_ = ll.Vector(ll.stored_as(memory.dtype), max(picks) + 1)
        window = self._f.load(type_, self.address(memory, start), 1)
        return window if picks == list(range(type_.count)) else self._f.shuffle(window, None, picks)

    def _gather(self, memory: Memory, offset: Expr, lanes: int, mask: ll.Value | None) -> ll.Value:
        f, type_ = self._f, ll.Vector(ll.stored_as(memory.dtype), lanes)
        addresses = f.splat(self.address(memory, offset, lanes), lanes)
        if mask and not self._chip.has_masks:
            # Each lane would become a branch. Instead, those outside the mask read the stack.
            addresses, mask = f.select(mask, addresses, f.splat(f.alloca(type_), lanes)), None
        return f.freeze(self._masked("gather", type_, addresses, mask))

    def _masked_load(self, type_: ll.Vector, address: ll.Value, mask: ll.Value) -> ll.Value:
        if self._chip.has_masks:
            return self._masked("load", type_, address, mask)
        return self._f.choose(
            in_all_lanes(self._f, mask),
            lambda: [self._f.load(type_, address, 1)],
            lambda: [self._masked("load", type_, address, mask)],
        )[0]

    def _masked_store(self, value: ll.Value, address: ll.Value, mask: ll.Value) -> None:
        def partly() -> None:
            self._masked("store", value.type, address, mask, value)

        if self._chip.has_masks:
            partly()
        else:
            f = self._f
            f.choose(in_all_lanes(f, mask), lambda: f.store(value, address, 1), partly)

    def _masked(
        self,
        kind: str,
        type_: ll.Type,
        address: ll.Value,
        mask: ll.Value | None,
        value: ll.Value | None = None,
    ) -> ll.Value:
        f = self._f
        mask = alike(f, mask or ll.constant(ll.I1, True), ll.zero(type_))[0]
        arguments = (value, address, mask) if value else (address, mask, ll.zero(type_))
        result, overloads = ll.VOID if value else type_, [type_, address.type]
        return f.intrinsic(f"masked.{kind}", result, *arguments, overloads=overloads, align=1)


def prefetch(f: Function, address: ll.Value, level: int = 1) -> None:
    """Asks for a line to be brought into a level of the cache. The address need not be valid."""
    hints = (ll.constant(ll.I32, hint) for hint in (0, 4 - level, 1))
    f.intrinsic("prefetch", ll.VOID, address, *hints, overloads=[ll.PTR])
