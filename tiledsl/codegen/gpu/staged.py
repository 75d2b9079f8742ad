"""The operations that GPU passes add to the tile IR.

They give a tile a home other than registers, and split copies and products into an issue and a
wait. Shapes are constant by the time that they appear.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import field
from enum import Enum

from tiledsl.capability.target import MatrixUnit
from tiledsl.errors import CompilerError
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Expr
from tiledsl.ir.layout import Layout
from tiledsl.ir.traversal import free_values, operands, regions, results, walk
from tiledsl.ir.types import Shape, Value

SPARSE_DEPTH = 64
"""The step of k for sparse units, zeros included: a word of places for each of four lanes."""


def sizes(shape: Shape) -> tuple[int, ...]:
    """A shape that padding has made constant, as numbers."""
    return tuple(extent.offset for extent in shape)


@frozen(eq=False)
class PaddedAccess(ops.Access):
    """An access over a tile's whole capacity. Only loaded indices are still `guarded`."""

    exists: tuple[Condition, ...] = ()
    """Where one is false, nothing is written, and what a load gives does not matter."""
    streaming: bool = False
    """These elements are not needed again, so the cache should give them up first."""

    @property
    def tiles(self) -> list[Value]:
        """The values that decide which elements it touches."""
        return [item for item in (*self.index, self.mask) if isinstance(item, Value)]


@frozen(eq=False)
class Padding(ops.Map):
    """A select that changes only elements that do not exist, so it can stand in for its operand."""


@frozen(eq=False)
class VectorSum(ops.Atomic):
    """An atomic sum whose old values go unused, and which takes up to `width` elements at once."""

    width: int = field(kw_only=True)


@frozen(eq=False)
class UnitDot(ops.Dot):
    """A product that a matrix unit will compute."""

    unit: MatrixUnit = field(kw_only=True)
    places: Value | None = field(default=None, kw_only=True)
    """For a sparse unit: where the values of `a`, which are only the kept ones, stand."""

    @property
    def depth(self) -> Expr:
        return self.b.shape[0] if self.places else self.a.shape[1]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """All that the unit reads beside the sums."""
        return (self.a, self.b, self.places) if self.places else (self.a, self.b)


@frozen(eq=False)
class Buffer:
    """Shared memory for one tile of rank 2."""

    dtype: DType
    shape: tuple[int, ...]
    contiguous: int

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Filler(Enum):
    ENGINE = "the bulk copy engine"
    ASYNC_COPIES = "asynchronous copies by each of the producer's threads"
    LOADS = "ordinary loads by the producer's threads"


@frozen(eq=False)
class Ring:
    """A queue from the producer to the consumers. Each slot holds one tile for each buffer."""

    buffers: tuple[Buffer, ...]
    slots: int
    filler: Filler


@frozen(eq=False)
class Fill(ops.Op):
    """The producer waits for a free slot, and starts to load it. What is left out is zero."""

    ring: Ring
    accesses: tuple[PaddedAccess, ...]


@frozen(eq=False)
class Acquire(ops.Op):
    """Waits for the next slot to be full. The results live in shared memory."""

    results: tuple[Value, ...]
    ring: Ring
    clips: tuple[tuple[Condition, ...], ...]
    """For each tile, conditions that the copy ignored. Elements that fail one become zero."""


@frozen(eq=False)
class Release(ops.Op):
    """Gives back the oldest slot that the consumers hold."""

    ring: Ring


@frozen(eq=False)
class Fetch(ops.PureOp):
    """Copies a tile from shared memory to registers."""

    result: Value
    source: Value


@frozen(eq=False)
class Stage(ops.PureOp):
    """Copies a tile from registers to shared memory."""

    result: Value
    source: Value
    buffer: Buffer
    layout: Layout | None = None
    """The one that `source` had best be in."""
    first: bool = True
    last: bool = True
    """Of copies that follow one another, and share a pair of barriers."""


@frozen(eq=False)
class Pack(ops.PureOp):
    """Makes a tile the left operand of a matrix unit, in whole registers."""

    result: Value
    source: Value


@frozen(eq=False)
class Issue(ops.Op):
    """Starts `acc + a @ b`. Until an `Await`, only another `Issue` may use the result."""

    result: Value
    a: Value
    b: Value
    acc: Value
    unit: MatrixUnit
    transposed: tuple[bool, bool]
    """Whether `a` and `b` are each read transposed."""
    in_place: bool = False
    """`acc` is in flight itself, and is not used again."""
    by_rows: bool = False
    """Products feed one another, so each thread must keep whole rows."""
    places: Value | None = None
    """As in `UnitDot`, and in shared memory."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self.a, self.b, self.places) if self.places else (self.a, self.b)

    @property
    def depth(self) -> int:
        """With the zeros of a sparse factor. Past the least of the capacities, all is padding."""
        left, right = (sizes(x.shape)[self.summed_axis(i)] for i, x in enumerate((self.a, self.b)))
        return min(2 * left, right) if self.places else left

    def summed_axis(self, side: int) -> int:
        """Of `a` for side 0 and of `b` for side 1, as it is stored."""
        return int(bool(side) == self.transposed[side])


@frozen(eq=False)
class Await(ops.Op):
    """Waits for all but the latest `pending` issues, and gives `values` back, finished."""

    results: tuple[Value, ...]
    values: tuple[Value, ...]
    held: tuple[Value, ...] = ()
    """The operands that were in use until now."""
    pending: int = 0
    stays: bool = False
    """The chip's compiler must not move it ahead of the arithmetic that comes before it."""


def while_staged(region: ops.Region) -> Iterator[ops.Op]:
    """The operations from each `Stage` to the last use of its result."""
    for place, op in enumerate(region.ops):
        for inner in regions(op):
            yield from while_staged(inner)
        if isinstance(op, Stage):
            after = region.ops[place:]
            last = max(
                (i for i, user in enumerate(after) if op.result in free_values(user)), default=0
            )
            yield from walk(ops.Region(after[: last + 1]))


def verify_waits(region: ops.Region, flying: frozenset[Value] = frozenset()) -> frozenset[Value]:
    """Rejects any read of a product before its wait. Gives all that is in flight."""
    for op in region.ops:
        may_read = op.values if isinstance(op, Await) else ()
        if isinstance(op, Issue) and op.in_place:
            may_read = (op.acc,)
        if flying.intersection(operands(op)).difference(may_read):
            raise CompilerError(f"tiledsl reads a product before its wait, at {op.at}")
        for inner in regions(op):
            inside = verify_waits(inner, flying)
            yields = zip(results(op), inner.yields, strict=False)
            flying |= {result for result, value in yields if value in inside}
        if isinstance(op, Issue):
            flying |= {op.result}
    return flying
