"""Places in a kernel: the loops around an operation, and the facts that hold there."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field, replace

from tiledsl.check.model.logic import conjuncts
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.proofs import MemoryOp
from tiledsl.ir.types import Array


@frozen()
class Span:
    """One of the blocks of `size` that cover `low` to `high`."""

    low: Expr
    high: Expr
    size: Expr
    length: Expr
    reverse: bool


@frozen(eq=False)
class Level:
    """A sequential loop, or one axis of a grid."""

    owner: ops.Loop | ops.Grid
    name: str | None
    counter: Sym
    """Counts from 0, in the order of rising position for spans."""
    count: Expr | None
    value: Sym
    """The loop variable, or its span's start."""
    span: Span | None = None

    @property
    def parallel(self) -> bool:
        return isinstance(self.owner, ops.Grid)

    @property
    def reverse(self) -> bool:
        return self.span is not None and self.span.reverse

    @property
    def turn(self) -> Expr:
        """How many iterations of a sequential loop come before this one."""
        return self.count - 1 - self.counter if self.reverse and self.count else self.counter


@frozen(eq=False)
class Place:
    facts: tuple[Condition, ...] = ()
    levels: tuple[Level, ...] = ()
    symbols: dict[Sym, Expr] = field(default_factory=dict)
    """What each symbol of the IR stands for. Bindings are added as the region is read."""

    @property
    def counters(self) -> tuple[Sym, ...]:
        return tuple(level.counter for level in self.levels)

    @property
    def launch(self) -> ops.Op | None:
        """The outermost grid around this place."""
        return next((level.owner for level in self.levels if level.parallel), None)

    def depth_of(self, owner: ops.Op | None) -> int:
        """How many levels lie outside this loop or grid."""
        depths = (depth for depth, level in enumerate(self.levels) if level.owner is owner)
        return next(depths, len(self.levels))

    def given(self, *facts: Condition) -> Place:
        return replace(self, facts=self.facts + conjuncts(*facts))

    def nested(self, *levels: Level) -> Place:
        return Place(self.facts, self.levels + levels, dict(self.symbols))


@frozen(eq=False)
class Site:
    """One element of a load, store or atomic. It takes part, bounds aside, under `place.facts`."""

    number: int
    """Counts the accesses in source order."""
    op: MemoryOp
    place: Place
    coordinates: dict[Sym, Expr]
    """The element's position on each axis of the tile, with that axis's extent."""
    index: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    """The array's."""

    @property
    def array(self) -> Array:
        return self.op.access.array

    @property
    def reads(self) -> bool:
        return not isinstance(self.op, ops.Store)

    @property
    def writes(self) -> bool:
        return not isinstance(self.op, ops.Load)

    def outline(self) -> Hashable:
        """All that the obligations see of it. Its loops are told by their counters."""
        access, array = self.op.access, self.array
        return (
            (
                type(self.op).__name__,
                self.op.at,
                array.name,
                array.memory,
                array.role,
                array.refinement,
            ),
            (access.guarded, access.may_leave, access.unchecked),
            (self.place.facts, self.place.counters, self.index, self.extents),
        )

    def variables(self, depth: int = 0) -> tuple[Sym, ...]:
        """What tells this element from the others inside the first `depth` levels."""
        return *self.place.counters[depth:], *self.coordinates
