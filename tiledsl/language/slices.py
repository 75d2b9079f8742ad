"""Index expressions, as arrays and tiles share them: what each entry selects, and the shape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tiledsl import language
from tiledsl.frozen import frozen
from tiledsl.ir import ops, primitives
from tiledsl.ir.conditions import less
from tiledsl.ir.dtypes import bool_, i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, Sym, as_expr, cdiv
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Shape, Value
from tiledsl.language.casts import elements_as, value_as
from tiledsl.language.context import Refusal, evident, require, trace
from tiledsl.language.operands import (
    as_integer,
    as_tile,
    broadcast,
    clamped,
    numbers,
    padded,
    with_capacity,
)
from tiledsl.language.tile import Tile

_RING = {primitives.ADD: operator.add, primitives.SUB: operator.sub, primitives.MUL: operator.mul}
_MAX_ATOMS = 16


@frozen()
class Progression:
    """What a slice or a span selects."""

    start: Expr
    extent: Expr
    step: Expr = ONE


def is_backward(step: Expr) -> bool:
    """Whether a slice's step is negative. One that is not known to be must be positive."""
    if evident(less(step, 0)):
        return True
    if not evident(less(0, step)):
        require(less(0, step), "shape", f"the step {step} must be positive, or a negative constant")
    return False


def progression(start: object, stop: object, step: Expr) -> Progression:
    first = as_integer(start)
    return counted(first, _distance(as_tile(start), as_tile(stop)), step)


def counted(start: Expr, distance: Expr, step: Expr) -> Progression:
    count = cdiv(-distance, -step) if is_backward(step) else cdiv(distance, step)
    return Progression(start, with_capacity(clamped(count)), step)


def _distance(start: Tile, stop: Tile) -> Expr:
    """`stop - start`. In `x[p * 16 : (p + 1) * 16]` that is 16, even if `p` was loaded."""
    if isinstance(start.data, Value) and isinstance(stop.data, Value):
        seen: dict[Value, Expr] = {}
        distance = _polynomial(stop.data, seen) - _polynomial(start.data, seen)
        if trace().in_scope(distance):
            return distance
    return as_integer(stop) - as_integer(start)


def _polynomial(value: Value, seen: dict[Value, Expr]) -> Expr:
    """An integer scalar in terms of those that it was computed from, as if nothing wrapped."""
    if value in seen:
        return seen[value]
    found: Expr | None = None
    match trace().made.get(value):
        case ops.Constant(_, int(number)):
            found = as_expr(number)
        case ops.Index(_, expr):
            found = expr
        case ops.Map(_, primitives.CAST, (source,)) if source.dtype.is_integer and (
            source.dtype.bits < value.dtype.bits or isinstance(trace().made.get(source), ops.Index)
        ):
            found = _polynomial(source, seen)
        case ops.Map(_, primitive, operands) if primitive in _RING:
            found = _RING[primitive](*(_polynomial(operand, seen) for operand in operands))
    simple = found is not None and sum(1 for _ in found.atoms()) <= _MAX_ATOMS
    seen[value] = found if found is not None and simple else Sym(f"?{len(seen)}")
    return seen[value]


@frozen()
class Selection:
    """An index, resolved against the shape of what it indexes."""

    shape: Shape
    entries: tuple[tuple[Progression | Tile, int], ...]
    """For each axis of the source: what is selected, and the last axis of `shape` that it fills."""

    def subscripts(self) -> tuple[ops.Subscript, ...]:
        found: list[ops.Subscript] = []
        for entry, axis in self.entries:
            if isinstance(entry, Progression):
                found.append(entry.start + Coord(axis) * entry.step)
            elif not entry.extents:
                found.append(as_integer(entry))
            else:
                found.append(self._placed(value_as(entry, i64), axis))
        return tuple(found)

    def _placed(self, value: Value, last: int) -> Value:
        own = padded(value.shape, last + 1) + (ONE,) * (len(self.shape) - last - 1)
        shape = tuple(ONE if a == ONE else b for a, b in zip(own, self.shape, strict=True))
        axes = enumerate(value.shape, last + 1 - value.rank)
        index = [ZERO if extent == ONE else Coord(axis) for axis, extent in axes]
        return value if shape == value.shape else trace().view(value, shape, index)

    def coordinates(self) -> list[Elements]:
        """In the reference mode: for each axis of the source, the index of every element."""
        found = []
        for entry, axis in self.entries:
            if isinstance(entry, Progression):
                along = entry.start.offset + entry.step.offset * np.arange(entry.extent.offset)
            else:
                along = elements_as(entry, i64)
            if along.ndim:
                along = along.reshape(along.shape + (1,) * (len(self.shape) - axis - 1))
            found.append(np.broadcast_to(along, numbers(self.shape)))
        return found


def select(
    index: object, extents: Shape, what: str, resolve: Callable[[slice, Expr], Progression]
) -> Selection:
    """Reads `index`. `resolve` gives the meaning of a slice along an axis of some extent."""
    shape: list[Expr] = []
    entries: list[tuple[Progression | Tile, int]] = []
    written = [_entry(entry) for entry in _expanded(index, len(extents), what)]
    gathers = [entry for entry in written if isinstance(entry, Tile) and entry.extents]
    gathered_at = None
    for entry in written:
        if isinstance(entry, slice):
            whole = entry.start is None and entry.stop is None and entry.step is None
            extent = extents[len(entries)]
            entry = Progression(ZERO, extent) if whole else resolve(entry, extent)
        if entry is None or isinstance(entry, Progression):
            shape.append(ONE if entry is None else entry.extent)
        elif entry.extents and gathered_at is None:
            shape += broadcast(*(tile.extents for tile in gathers), tiles=gathers)
            gathered_at = len(shape)
        elif entry.extents and gathered_at != len(shape):
            message = "the integer tiles of an index must be adjacent"
            raise Refusal("shape", message, "index the axes between them with tiles too: n.index")
        if entry is not None:
            entries.append((entry, len(shape) - 1))
    return Selection(tuple(shape), tuple(entries))


def _expanded(index: object, rank: int, what: str) -> Sequence[object]:
    """The entries, with `...` and the omitted trailing ones written out."""
    entries = list(index) if isinstance(index, tuple) else [index]
    gaps = [place for place, entry in enumerate(entries) if entry is Ellipsis]
    count = sum(entry is not None for entry in entries) - len(gaps)
    if len(gaps) > 1:
        raise Refusal("syntax", "an index can hold `...` only once")
    if count > rank:
        raise Refusal("shape", f"{what} has rank {rank}, but is given {count} indices")
    place = gaps[0] if gaps else len(entries)
    entries[place : place + 1] = [slice(None)] * (rank - count)
    return entries


def _entry(entry: object) -> Progression | Tile | slice | None:
    if entry is None or isinstance(entry, slice):
        return entry
    if isinstance(entry, language.loops.Span):
        return Progression(entry.first, entry.extent)
    tile = as_tile(entry)
    if tile.dtype is bool_:
        advice = "select with tile.where, or store with tile.store(..., where=mask)"
        raise Refusal("dtype", "an index cannot be a mask", advice)
    if not tile.dtype.is_integer:
        advice = "divide with //, or convert with .astype(i64)"
        raise Refusal("dtype", f"an index must be an integer, not {tile.type}", advice)
    return tile
