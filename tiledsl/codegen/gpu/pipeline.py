"""Splits a grid into a producer, which only loads, and consumers, which do the rest.

    loop k:                        producer: loop k: fill ring, a[m, k], b[k, n]
        %a = load a[m, k]          consumer: loop k: %a, %b = acquire ring
        %b = load b[k, n]     =>                     %t = issue %a, %b, %acc
        %c = dot %a, %b, %acc                        %c = await %t
                                                     release ring

A load qualifies if it feeds a matrix unit, nothing in the grid writes its array, and scalars or
indices that the producer can work out alone decide its place and whether it happens. Both roles
go through the loads in the same order, so neither can wait for the other for ever. A chip without
a copy engine gets no producer: see `lookahead`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from tiledsl.codegen.gpu.accesses import beyond_edges, contiguous_axis, vector_width
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.layouts import spreads
from tiledsl.codegen.gpu.lookahead import look_ahead
from tiledsl.codegen.gpu.masks import everywhere
from tiledsl.codegen.gpu.origins import is_from_memory, origins
from tiledsl.codegen.gpu.ring_reuse import reuse_rings
from tiledsl.codegen.gpu.schedule.choices import GridSchedule
from tiledsl.codegen.gpu.staged import (
    Acquire,
    Await,
    Buffer,
    Fetch,
    Fill,
    Filler,
    Issue,
    Pack,
    PaddedAccess,
    Release,
    Ring,
    Stage,
    UnitDot,
    sizes,
)  # fmt: skip
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import ONE, Sym
from tiledsl.ir.pruning import has_effect, prune
from tiledsl.ir.simplify import is_zero, permutation, written_memory
from tiledsl.ir.traversal import (
    bound_symbols,
    definitions,
    free_symbols,
    free_values,
    map_regions,
    regions,
    results,
    walk,
)  # fmt: skip
from tiledsl.ir.types import Value

_WORD_BYTES = 4
_LEAST_ASYNC_BYTES, _WARP_COPY_BYTES = 2048, 128
"""The least that is worth copying asynchronously, and that one warp can copy so."""


class Copies(Protocol):
    """What a chip's copy engine and matrix unit can do with shared memory."""

    @property
    def has_rings(self) -> bool:
        """Whether tiles can come to shared memory while their threads do something else."""

    @property
    def has_producer(self) -> bool:
        """Whether warps of their own fill the rings."""

    def is_box(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> bool:
        """Whether the copy engine can move this tile, clipped only by the array's edges."""

    def reads_transposed(self, dtype: DType) -> bool:
        """Whether the matrix unit takes operands whose summed axis is not the contiguous one."""


@frozen()
class Roles:
    producer: ops.Region | None
    consumer: ops.Region


def split_roles(
    region: ops.Region, bounds: Bounds, facts: Facts, copies: Copies, schedule: GridSchedule
) -> Roles:
    pipeliner = _Pipeliner(region, bounds, facts, copies, schedule.warps)
    if not pipeliner.dots:
        return Roles(None, region)
    staged = prune(pipeliner.staged(region))
    loops = any(
        isinstance(op, ops.Loop) and any(isinstance(i, Acquire) for i in walk(op.body))
        for op in walk(staged)
    )
    both = pipeliner.ringed(
        staged, schedule.outer_stages if loops else schedule.stages, schedule.stages
    )
    if not copies.has_producer:
        return Roles(None, prune(look_ahead(both)))
    both = reuse_rings(both)
    producer = prune(both, lambda op: isinstance(op, Fill))
    consumer = prune(both, lambda op: has_effect(op) and not isinstance(op, Fill))
    return Roles(producer if producer.ops else None, consumer)


def is_word_for_each_row(value: Value, dots: Iterable[UnitDot]) -> bool:
    is_column = any(value.shape == (dot.result.shape[0], ONE) for dot in dots)
    return is_column and value.dtype.itemsize == _WORD_BYTES


class _Pipeliner:
    def __init__(
        self, region: ops.Region, bounds: Bounds, facts: Facts, copies: Copies, warps: int
    ) -> None:
        self.dots = [op for op in walk(region) if isinstance(op, UnitDot)]
        self._facts, self._copies = facts, copies
        self._least_async = max(_LEAST_ASYNC_BYTES, warps * _WARP_COPY_BYTES)
        self._made = definitions(region)
        self._bounds = dict(bounds.walk(region))
        self._loadable = set(
            _producible(region, set(), written_memory(region)) if copies.has_rings else ()
        )
        self._follow: dict[Value, list[ops.Op]] = {}
        """What comes right after a value's definition, and so outside as many loops as it can."""
        self._acquires: dict[Value, Acquire] = {}
        self._accesses: dict[Value, PaddedAccess] = {}
        self._homes: dict[tuple[Value, int | None], Value] = {}
        self._factors = {dot: (self._factor(dot.a, 1), self._factor(dot.b, 0)) for dot in self.dots}
        self._places = {dot: self._home(dot.places, 0) for dot in self.dots if dot.places}
        for dot in self.dots:
            for operand in (dot.a, dot.b):
                self._prefetch(operand)
        self._by_rows = len(self.dots) > 1 and any(
            home is None and not is_from_memory(tile, self._made) for tile, home in self._homes
        )
        for loop in (op for op in walk(region) if isinstance(op, ops.Loop) and not self._by_rows):
            self._prefetch_row_scales(loop.body)

    def _factor(self, value: Value, summed: int) -> tuple[Value, bool]:
        """The value from which the unit reads a factor, and whether it reads it transposed."""
        is_left, transposed = summed == 1, False
        view = self._made.get(value)
        # The loads of a widened tile have no layout yet, so they can come as the unit wants them.
        if (
            isinstance(view, ops.View)
            and permutation(view) == (1, 0)
            and view.result.rank == 2
            and not (is_left and self._is_widened(view.source))
        ):
            value, summed, transposed = view.source, 1 - summed, True
        load = self._made.get(value)
        contiguous = summed
        if self._copies.reads_transposed(value.dtype):
            along = self._along(value)
            contiguous = 1 if along is None else along
        # On their way to registers, the elements of a left factor can come from anywhere.
        is_across = (
            isinstance(load, ops.Load)
            and load in self._loadable
            and contiguous_axis(load.access, self._facts) == 1 - contiguous
        )
        if is_left and not transposed and (is_across or not isinstance(load, ops.Load)):
            return self._home(value, None), False
        return self._home(value, contiguous), transposed

    def _along(self, value: Value) -> int | None:
        """The axis of a tile that runs along the adjacent elements that it is computed from."""
        match self._made.get(value):
            case ops.Load(access=access):
                return contiguous_axis(access, self._facts)
            case ops.View(source=source) as view if permutation(view) == (1, 0) or spreads(view):
                along = self._along(source)
                return along if along is None or spreads(view) else 1 - along
            case ops.Map(operands=given) if is_from_memory(value, self._made):
                whole = (operand for operand in given if operand.shape == value.shape)
                return next((a for a in map(self._along, whole) if a is not None), None)
        return None

    def _is_widened(self, value: Value) -> bool:
        return isinstance(self._made.get(value), ops.Map) and is_from_memory(value, self._made)

    def _home(self, value: Value, contiguous: int | None) -> Value:
        if (value, contiguous) in self._homes:
            return self._homes[value, contiguous]
        self._homes[value, contiguous] = moved = replace(value)
        if contiguous is None:
            self._follow.setdefault(value, []).append(Pack(moved, value))
        elif not self._acquire(value, moved, contiguous, is_factor=True):
            buffer = Buffer(value.dtype, sizes(value.shape), contiguous)
            self._follow.setdefault(value, []).append(Stage(moved, value, buffer))
        return moved

    def _prefetch(self, value: Value) -> None:
        """Sends through a ring the loads from which a factor is computed element by element."""
        match self._made.get(value):
            case ops.Map(operands=operands):
                for operand in operands:
                    if operand.shape == value.shape:
                        self._prefetch(operand)
            case ops.View(source=source) as view if permutation(view) == (1, 0) or spreads(view):
                self._prefetch(source)
            case ops.Load(access=access) if (
                along := contiguous_axis(access, self._facts)
            ) is not None:
                if sizes(value.shape)[along] * value.dtype.itemsize % 32 == 0:
                    self._acquire(value, replace(value), along, is_factor=False)

    def _prefetch_row_scales(self, body: ops.Region) -> None:
        """A word for each row of a product is too little for a box, but comes from as far away."""
        dots = [op for op in body.ops if isinstance(op, UnitDot)]
        for load in (op for op in body.ops if isinstance(op, ops.Load) and op in self._loadable):
            value, access = load.result, load.access
            assert isinstance(access, PaddedAccess)
            is_plain = is_zero(self._made.get(load.fill)) and value not in self._acquires
            if is_plain and is_word_for_each_row(value, dots):
                ring = Ring((Buffer(value.dtype, sizes(value.shape), 0),), 1, Filler.ASYNC_COPIES)
                self._acquires[value] = Acquire(
                    (shared := replace(value),), ring, ((),), at=load.at
                )
                self._accesses[shared] = access

    def _acquire(self, value: Value, shared: Value, contiguous: int, is_factor: bool) -> bool:
        load = self._made.get(value)
        if not isinstance(load, ops.Load) or load not in self._loadable or value in self._acquires:
            return False
        access, bounds = load.access, self._bounds[load]
        assert isinstance(access, PaddedAccess)
        if access.when and not is_zero(self._made.get(load.fill)):
            return False
        clips = beyond_edges(access, access.when, bounds)
        bulk = self._copies.is_box(access, contiguous, bounds) and all(
            everywhere(clip, access.shape, bounds) for clip in clips
        )
        is_along = contiguous_axis(access, self._facts) == contiguous
        width = vector_width(access, self._facts, bounds)
        in_vectors = width > 1 and width == self._facts.vector(access.array)
        # With enough for each thread, its share is whole vectors.
        is_large = math.prod(sizes(value.shape)) * value.dtype.itemsize >= self._least_async
        filler = (
            Filler.ENGINE
            if bulk
            else Filler.ASYNC_COPIES
            if is_along and in_vectors and is_large
            else Filler.LOADS
        )
        if filler is Filler.LOADS and (access.tiles or not is_factor):
            return False
        ring = Ring((Buffer(value.dtype, sizes(value.shape), contiguous),), 1, filler)
        self._acquires[value] = Acquire((shared,), ring, (clips if bulk else (),), at=load.at)
        self._accesses[shared] = access
        return True

    def staged(self, region: ops.Region) -> ops.Region:
        """Replaces the products and their loads. Each load still has a ring of its own."""
        kept = [after for param in region.params for after in self._follow.get(param, ())]
        for op in region.ops:
            if isinstance(op, UnitDot):
                (a, a_transposed), (b, b_transposed) = self._factors[op]
                flying = replace(op.result)
                issue = Issue(
                    flying,
                    a,
                    b,
                    op.acc,
                    op.unit,
                    (a_transposed, b_transposed),
                    by_rows=self._by_rows,
                    places=self._places.get(op),
                    at=op.at,
                )
                kept += [issue, Await((op.result,), (flying,), issue.inputs, at=op.at)]
            elif isinstance(op, ops.Load) and (acquire := self._acquires.get(op.result)):
                fill = Fill(acquire.ring, (self._accesses[acquire.results[0]],))
                kept += [fill, acquire, Fetch(op.result, acquire.results[0], at=op.at)]
            else:
                kept.append(map_regions(op, self.staged))
            kept += [after for result in results(op) for after in self._follow.get(result, ())]
        return replace(region, ops=tuple(kept))

    def ringed(self, region: ops.Region, slots: int, stages: int) -> ops.Region:
        """Holds each slot from its first use to its last. Tiles used together share one."""
        body = [op for op in region.ops if not isinstance(op, Fill | Acquire)]
        used = [set(free_values(op)) for op in body]
        stretches = _feeding_registers(body)
        groups: dict[tuple[int, int, Filler], list[Acquire]] = {}
        for acquire in (op for op in region.ops if isinstance(op, Acquire)):
            if places := [i for i, values in enumerate(used) if acquire.results[0] in values]:
                stretch = next((s for s in stretches if places[0] in s and places[-1] in s), places)
                places = [stretch[0], stretch[-1]]
                groups.setdefault((places[0], places[-1], acquire.ring.filler), []).append(acquire)

        before: dict[int, list[ops.Op]] = {}
        after: dict[int, list[ops.Op]] = {}
        for (first, last, filler), members in groups.items():
            ring = Ring(tuple(member.ring.buffers[0] for member in members), slots, filler)
            tiles = tuple(member.results[0] for member in members)
            before.setdefault(first, []).extend([
                Fill(ring, tuple(self._accesses[tile] for tile in tiles), at=members[0].at),
                Acquire(tiles, ring, tuple(m.clips[0] for m in members), at=members[0].at),
            ])  # fmt: skip
            after.setdefault(last, []).append(Release(ring))

        kept: list[ops.Op] = []
        for place, op in enumerate(body):
            inner = stages if isinstance(op, ops.Loop) else slots
            op = map_regions(op, lambda nested, inner=inner: self.ringed(nested, inner, stages))  # type: ignore[misc]
            kept += [*before.get(place, ()), op, *after.get(place, ())]
        return replace(region, ops=tuple(kept))


def _feeding_registers(body: Sequence[ops.Op]) -> list[range]:
    """From the first fetch to the last wait, where all products take fetched left factors.

    One slot for all of an iteration's tiles then saves waits.
    """
    made = {value: op for op in body for value in results(op)}
    fetches = [place for place, op in enumerate(body) if isinstance(op, Fetch)]
    waits = [place for place, op in enumerate(body) if isinstance(op, Await)]
    lefts = [made.get(op.a) for op in body if isinstance(op, Issue)]
    are_fetched = all(
        isinstance(left, Pack)
        and not any(isinstance(made.get(v), Await) for v in origins(left.source, made))
        for left in lefts
    )
    return [range(fetches[0], waits[-1] + 1)] if fetches and waits and are_fetched else []


def _producible(
    region: ops.Region, unknown: set[Value | Sym], written: set[str]
) -> Iterator[ops.Load]:
    """The loads that the producer can make alone. It computes nothing that is `unknown`."""
    unknown.update(region.params)
    for op in region.ops:
        own = map_regions(op, lambda _: ops.Region())
        known = not unknown.intersection([*free_values(own), *free_symbols(own)])
        if isinstance(op, ops.Loop):
            known = not op.breaks and not unknown.intersection(free_symbols(own))
        if isinstance(op, ops.Load):
            known = known and op.access.array.memory not in written
            if known and op.result.rank == 2:
                yield op
        is_simple = isinstance(op, ops.Constant | ops.Index | ops.Holds | ops.Map | ops.Load) or (
            isinstance(op, ops.View) and permutation(op) is not None
        )
        unknown.update(
            v for v in results(op) if (v.shape and v.dtype.is_float) or not (known and is_simple)
        )
        if not known:
            unknown.update(bound_symbols(op))
        elif isinstance(op, ops.Loop | ops.If | ops.Grid):
            for inner in regions(op):
                yield from _producible(inner, unknown, written)
