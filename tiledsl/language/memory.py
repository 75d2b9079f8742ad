"""Arrays, and the loads, stores and atomics on them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tiledsl.errors import ExecutionError
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.dtypes import DType, bool_, f32
from tiledsl.ir.expr import ONE, ZERO, Expr
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Array, Refinement, Role, Shape, Value
from tiledsl.language.casts import astype, elements_as, value_as
from tiledsl.language.context import Refusal, evident, running, trace, tracing
from tiledsl.language.operands import (
    as_dtype,
    as_entries,
    as_integer,
    as_tile,
    describe,
    fitted,
    must_fit,
    nonnegative,
    numbers,
    sizes,
    sparse_axis,
)
from tiledsl.language.promotion import must_convert
from tiledsl.language.slices import Progression, Selection, is_backward, progression, select
from tiledsl.language.tile import Tile


@frozen(eq=False, repr=False)
class ArrayRef:
    """An argument or a scratch array, as the body of a kernel sees it."""

    array: Array
    contents: Elements | None = None
    """In the reference mode. A `*X` has several axes here if their strides do not collapse."""

    @property
    def extents(self) -> Shape:
        return self.array.shape

    @property
    def name(self) -> str:
        return self.array.name

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return sizes(self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    def __getitem__(self, index: object) -> Tile:
        padding = -1 if self.array.refinement is Refinement.UNIQUE else 0
        return self.read(Place.of(self, index), as_tile(padding))

    def __setitem__(self, index: object, value: object) -> None:
        store(self, index, value)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tile]:
        raise Refusal("syntax", "an array cannot be looped over", "loop over range or tile.blocks")

    def __repr__(self) -> str:
        return self.name if self.contents is None else str(self.contents)

    def read(self, place: Place, fill: Tile) -> Tile:
        shape = place.selection.shape
        if self.contents is not None:
            if (window := place.window(self.contents)) is not None:
                return Tile.holding(
                    self.contents[window].reshape(numbers(shape)).copy(), self.dtype
                )
            coordinates, active = place.locate(self.contents)
            elements = np.broadcast_to(elements_as(fill, self.dtype), active.shape).copy()
            elements[active] = self.contents[coordinates]
            return Tile.holding(elements, self.dtype)
        access, result = place.access(), Value(self.dtype, shape)
        trace().add(ops.Load(result, access, fitted(value_as(fill, self.dtype), shape)))
        return replace(Tile.of(result), sparse=place.sparse_axis() if fill.number == 0 else None)


@frozen()
class Place:
    """The elements of an array that one load, store or atomic touches."""

    ref: ArrayRef
    selection: Selection
    mask: Tile | None = None
    may_leave: bool = False

    @staticmethod
    def of(array: object, index: object, where: object = None, writes: bool = False) -> Place:
        if not isinstance(array, ArrayRef):
            advice = "give the array and the index apart, as in tile.store(x, (i, j), t)"
            raise Refusal("dtype", f"an array is needed here, not {describe(array)}", advice)
        if writes and array.array.role is Role.IN:
            message = f"`{array.name}` is declared In, so it cannot be written"
            raise Refusal("effect", message, "declare it InOut, or write to an Out")
        selection = select(index, array.extents, f"`{array.name}`", _slice)
        if where is None:
            return Place(array, selection)
        mask = as_tile(where)
        if mask.dtype is not bool_:
            raise Refusal("dtype", f"`where` must be bool, not {mask.type}", "compare it: t != 0")
        must_fit(mask, selection.shape, f"this part of `{array.name}`")
        return Place(array, selection, mask)

    def operand(self, value: object) -> Tile:
        """Obliges `value` to be something that these elements can take."""
        tile, place = as_tile(value), f"this part of `{self.ref.name}`"
        must_convert(tile, self.ref.dtype, f"`{self.ref.name}`")
        must_fit(tile, self.selection.shape, place)
        return tile

    def access(self) -> ops.Access:
        array, shape = self.ref.array, self.selection.shape
        return ops.Access(
            array,
            shape,
            self.selection.subscripts(),
            guarded=tuple(range(array.rank)),
            mask=None if self.mask is None else fitted(self.mask.value, shape),
            may_leave=self.may_leave,
            unchecked=trace().unchecked,
        )

    def sparse_axis(self) -> int | None:
        if self.ref.array.refinement is not Refinement.SPARSE_2_4:
            return None
        return sparse_axis(self.selection.shape, self.selection.subscripts(), self.ref.ndim - 1)

    def window(self, contents: Elements) -> tuple[Any, ...] | None:
        """In the reference mode: these elements as NumPy's slices, if they are that simple."""
        if self.mask is not None or contents.ndim != self.ref.ndim:
            return None
        window = []
        for (entry, _), size in zip(self.selection.entries, numbers(self.ref.extents), strict=True):
            if isinstance(entry, Progression) and entry.step == ONE:
                start, count = entry.start.offset, entry.extent.offset
            elif isinstance(entry, Tile) and not entry.extents:
                start, count = int(entry.elements), 1
            else:
                return None
            if not 0 <= start <= size - count:
                return None
            window.append(slice(start, start + count))
        return (*window, ...)

    def locate(self, contents: Elements) -> tuple[tuple[Elements, ...], Elements]:
        """In the reference mode: where in memory the elements that take part are, and which do."""
        shape, coordinates = numbers(self.selection.shape), self.selection.coordinates()
        wanted = np.broadcast_to(True if self.mask is None else self.mask.elements, shape)
        active = wanted
        for axis, size in enumerate(numbers(self.ref.extents)):
            inside = (coordinates[axis] >= 0) & (coordinates[axis] < size)
            if not self.may_leave and (wanted & ~inside).any():
                self._report(axis, wanted & ~inside, coordinates)
            active = active & inside
        places = [along[active] for along in coordinates]
        if contents.ndim > self.ref.ndim:
            leading = contents.shape[: 1 + contents.ndim - self.ref.ndim]
            places[:1] = np.unravel_index(places[0], leading)
        return tuple(places), np.asarray(active)

    def _report(self, axis: int, outside: Elements, coordinates: list[Elements]) -> None:
        """Leaving the array is an error, unless array contents led there."""
        run, (entry, _) = running(), self.selection.entries[axis]
        tiles = [tile for tile in (entry, self.mask) if isinstance(tile, Tile)]
        if run and (run.steered or not all(tile.positional for tile in tiles)):
            if not run.checked:
                return
            led = outside & (coordinates[axis] >= 0) if run.padded else outside
            if led.any():
                index, name = coordinates[axis][led][0], self.ref.name
                raise ExecutionError(f"index {index} is out of range on axis {axis} of `{name}`")
        else:
            element = ", ".join(str(along[outside][0]) for along in coordinates)
            message = (
                f"{self.ref.name}[{element}] is outside its shape, {numbers(self.ref.extents)}"
            )
            raise Refusal("bounds", message, "if that is intended, use tile.load(..., fill=0)")


def _slice(entry: slice, extent: Expr) -> Progression:
    step = ONE if entry.step is None else as_integer(entry.step)
    first, last = (extent - 1, -ONE) if is_backward(step) else (ZERO, extent)
    start = Tile.scalar(first) if entry.start is None else entry.start
    stop = Tile.scalar(last) if entry.stop is None else entry.stop
    if tracing() and isinstance(stop, int) and evident(less(stop, 0)) and evident(less(0, step)):
        message = "negative indices of an array do not wrap, so this slice is empty"
        raise Refusal("bounds", message, f"write {extent + stop}")
    return progression(start, stop, step)


def load(x: object, index: object, fill: object = 0, where: object = None) -> Tile:
    """`x[index]`, with `fill` for elements that are outside the array or where `where` is false."""
    place = replace(Place.of(x, index, where), may_leave=True)
    return place.ref.read(place, place.operand(fill))


def store(x: object, index: object, t: object, where: object = None) -> None:
    """`x[index] = t`, for the elements where `where` is true."""
    place = Place.of(x, index, where, writes=True)
    tile, ref, shape = place.operand(t), place.ref, place.selection.shape
    if ref.contents is not None:
        elements = np.broadcast_to(astype(tile, ref.dtype).elements, numbers(shape))
        if (window := place.window(ref.contents)) is not None:
            ref.contents[window] = elements.reshape(ref.contents[window].shape)
        else:
            coordinates, active = place.locate(ref.contents)
            if active.any():
                ref.contents[coordinates] = elements[active] if coordinates else elements.flat[0]
        return
    if ref.array.refinement is Refinement.SPARSE_2_4 and tile.number != 0:
        axis = None if tile.sparse is None else tile.sparse + len(shape) - tile.ndim
        if axis is None or axis != place.sparse_axis() or where is not None:
            raise lost_sparsity(ref)
    trace().add(ops.Store(place.access(), fitted(value_as(tile, ref.dtype), shape)))


def lost_sparsity(ref: ArrayRef) -> Refusal:
    return Refusal(
        "sparsity",
        f"this may break the 2:4 pattern of `{ref.name}`",
        "store whole, aligned groups of a Sparse24 tile; scaling and negating keep the pattern",
    )


def scratch(shape: object, dtype: object = f32) -> Any:
    """An `InOut` array of zeros that lives for the call. It stands outside the grid loops."""
    extents = tuple(nonnegative(as_integer(entry)) for entry in as_entries(shape))
    dtype = in_memory(as_dtype(dtype))
    if not (found := tracing()):
        array = Array("scratch", dtype, extents, Role.SCRATCH)
        return ArrayRef(array, np.zeros(numbers(extents), dtype.numpy))
    if found.in_grid:
        advice = "make it before the loop, with an axis that the programs index"
        raise Refusal("syntax", "tile.scratch cannot stand inside a grid loop", advice)
    array = Array(found.fresh(found.assigning or "scratch"), dtype, extents, Role.SCRATCH)
    found.add(ops.Scratch(array))
    return ArrayRef(array)


def in_memory(dtype: DType) -> DType:
    if dtype.bits < 8:
        advice = f"declare it as u8, and unpack its tiles with .view({dtype})"
        raise Refusal("dtype", f"{dtype} is in memory only packed into integers", advice)
    return dtype


def unchecked(reason: str) -> Any:
    """`with tile.unchecked("why this is safe"):` waives races for its block."""
    if not isinstance(reason, str) or not reason.strip():
        raise Refusal("syntax", "tile.unchecked needs a reason", "say why the block is safe")
    return Unchecked(reason)


@frozen()
class Unchecked:
    reason: str

    def __enter__(self) -> None:
        """The reference mode runs one program at a time, so there is nothing to waive."""

    def __exit__(self, *exception: object) -> None:
        pass
