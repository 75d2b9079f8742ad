"""Follows the call on a shard and the call on the whole in step, and relates each value.

If all goes through, every access to an array with the dim is shifted just as the shard is. Since
it is also proved in bounds for every size, and so for the shard's, it never leaves the shard.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tiledsl.check.shards import relations
from tiledsl.check.shards.positions import Positions
from tiledsl.check.shards.relations import (
    NOTHING,
    SAME,
    Part,
    Relation,
    Running,
    Shifted,
    Unsplittable,
    either,
    same,
    scaled,
)
from tiledsl.ir import ops
from tiledsl.ir.expr import ZERO, Coord, Expr
from tiledsl.ir.primitives import ADD
from tiledsl.ir.traversal import free_values, results, use_counts
from tiledsl.ir.types import Array, Shape, Value


def compare(kernel: ops.Kernel, positions: Positions, summed: Collection[str]) -> None:
    """Raises `Unsplittable` unless the shards together give what the whole does.

    Of the arrays without the dim, those in `summed` are the sum of their shards, before the call
    and after it. The others are the same on every shard. `kernel` is proved, and has no dead code.
    """
    _Comparison(kernel, summed).region(kernel.body, positions)


def split_axis(array: Array, positions: Positions) -> tuple[int, Expr] | None:
    """The axis that has the dim, and how many of its elements each position takes."""
    units = (positions.unit(extent) for extent in array.shape)
    found = [(axis, unit) for axis, unit in enumerate(units) if unit is not None]
    if len(found) > 1:
        raise Unsplittable(f"`{array.name}` has it on two axes")
    return found[0] if found else None


class _Comparison:
    def __init__(self, kernel: ops.Kernel, summed: Collection[str]) -> None:
        self._summed, self._uses = summed, use_counts(kernel.body)
        self._relations: dict[Value, Relation] = dict.fromkeys(kernel.scalars, SAME)

    def region(self, region: ops.Region, at: Positions) -> list[Relation]:
        for op in region.ops:
            try:
                at = self._follow(op, at)
            except Unsplittable as refusal:
                refusal.at = refusal.at or op.at
                raise
        return self._all(region.yields, at)

    def _of(self, value: Value, at: Positions) -> Relation:
        relation = self._relations[value]
        if isinstance(relation, Part) and relation.walk != at.walk:
            raise _needs_the_total()
        return relation

    def _all(self, values: Sequence[Value], at: Positions) -> list[Relation]:
        return [self._of(value, at) for value in values]

    def _follow(self, op: ops.Op, at: Positions) -> Positions:
        if isinstance(op, ops.Bind):
            relation = self._of(op.value, at)
            return at.binding(op.symbol, _shift(relation))
        for value, relation in zip(results(op), self._results(op, at), strict=True):
            if at.walking_axis(value.shape) is not None and isinstance(relation, Part | Running):
                raise _needs_the_total()
            self._relations[value] = relation
        return at

    def _results(self, op: ops.Op, at: Positions) -> Sequence[Relation]:
        match op:
            case ops.Constant(_, number):
                return [NOTHING if number == 0 else SAME]
            case ops.Index(result, expr):
                return [Shifted(at.shift(expr, result.shape))]
            case ops.Holds(result, condition):
                at.fixed(condition, result.shape)
                return [SAME]
            case ops.Map(_, _, operands):
                return [relations.mapped(op, self._all(operands, at), at.walk)]
            case ops.View():
                return [self._view(op, at)]
            case ops.Reduce() | ops.Scan():
                return self._combined(op, at)
            case ops.Dot(_, a, b, acc):
                product = relations.times(self._of(a, at), self._of(b, at))
                if at.walking_axis(a.shape) == a.rank - 1:
                    product = Part(at.walk)
                return [relations.plus(product, self._of(acc, at), at.walk)]
            case ops.Load():
                return [self._load(op, at)]
            case ops.Store():
                self._write(op, at)
            case ops.Atomic():
                self._write(op, at)
                return [SAME]
            case ops.Loop():
                return self._loop(op, at)
            case ops.If(_, condition, then, otherwise):
                same(self._of(condition, at))
                return list(map(either, self.region(then, at), self.region(otherwise, at)))
            case ops.Grid(ranges, body):
                for over in ranges:
                    at = at.inside(over)
                self.region(body, at)
            case ops.Scratch(array):
                at.walking_axis(array.shape)
            case ops.Assert() | ops.Print():
                same(*self._all(free_values(op), at))
            case _:
                raise Unsplittable(f"the checker cannot follow {type(op).__name__} over shards")
        return []

    def _subscript(self, subscript: ops.Subscript, shape: Shape, at: Positions) -> Expr:
        if isinstance(subscript, Value):
            return _shift(self._of(subscript, at))
        return at.shift(subscript, shape)

    def _view(self, op: ops.View, at: Positions) -> Relation:
        shape = op.result.shape
        source_axis, own_axis = at.walking_axis(op.source.shape), at.walking_axis(shape)
        for axis, subscript in enumerate(op.index):
            if axis != source_axis:
                same(Shifted(self._subscript(subscript, shape, at)))
            elif (
                own_axis is None
                or subscript != Coord(own_axis)
                or shape[own_axis] != op.source.shape[axis]
            ):
                raise Unsplittable("elements change places along it")
        relation = self._of(op.source, at)
        return relation if isinstance(relation, Shifted) else scaled(relation)

    def _combined(self, op: ops.Reduce | ops.Scan, at: Positions) -> Sequence[Relation]:
        operands = self._all(op.operands, at)
        adds = isinstance(op, ops.Reduce) and op.primitive is ADD and op.identities == (0,)
        if at.walking_axis(op.operands[0].shape) != op.axis:
            if adds:
                return [scaled(operands[0])]
            return [same(*self._all(free_values(op), at))] * len(operands)
        if not adds:
            kind = "scan" if isinstance(op, ops.Scan) else "reduction other than a sum"
            raise Unsplittable(f"a {kind} runs along it")
        same(*operands)
        return [Part(at.walk)]

    def _access(self, access: ops.Access, at: Positions) -> bool:
        """Whether the array has the dim."""
        name, split = access.array.name, split_axis(access.array, at)
        for axis, subscript in enumerate(access.index):
            shift = self._subscript(subscript, access.shape, at)
            if split is None or axis != split[0]:
                same(Shifted(shift))
            elif shift != split[1] or axis in access.guarded:
                raise Unsplittable(f"an access to `{name}` may leave the shard")
        if access.mask:
            same(self._of(access.mask, at))
        for condition in access.when:
            at.fixed(condition, access.shape)
        return split is not None

    def _load(self, op: ops.Load, at: Positions) -> Relation:
        self._access(op.access, at)
        if op.access.array.name not in self._summed:
            return same(self._of(op.fill, at))
        if at.walk:
            raise _needs_the_total()
        return either(Part(None), self._of(op.fill, at))

    def _write(self, op: ops.Store | ops.Atomic, at: Positions) -> None:
        name, value = op.access.array.name, self._of(op.value, at)
        if isinstance(op, ops.Atomic) and op.expected:
            same(self._of(op.expected, at))
        walks = at.walking_axis(op.access.shape) is not None
        if self._access(op.access, at):
            same(value)
        elif name in self._summed and self._only_adds(op):
            if walks:
                same(value)
            elif not relations.is_term(value, at.walk):
                raise _not_a_sum(name)
        elif at.walk or walks:
            raise Unsplittable(f"every position along it writes to `{name}`")
        elif name not in self._summed:
            same(value)
        elif isinstance(op, ops.Atomic) or value not in (NOTHING, Part(None)):
            raise _not_a_sum(name)

    def _only_adds(self, op: ops.Store | ops.Atomic) -> bool:
        is_sum = isinstance(op, ops.Atomic) and op.kind is ops.AtomicKind.ADD
        return is_sum and not any(self._uses[value] for value in results(op))

    def _loop(self, op: ops.Loop, at: Positions) -> Sequence[Relation]:
        carried, inner = self._all(op.inits, at), at.inside(op.range) if op.range else at
        if inner.walk != at.walk:
            return self._walk(op, carried, inner)
        while True:
            self._relations.update(zip(op.body.params, carried, strict=True))
            yields = self.region(op.body, inner)
            same(*yields[len(carried) :])
            if (widened := list(map(either, carried, yields))) == carried:
                return carried
            carried = widened

    def _walk(self, op: ops.Loop, inits: list[Relation], at: Positions) -> Sequence[Relation]:
        if op.breaks:
            raise Unsplittable("a loop over it may end early")
        totals: list[Relation] = [Running(value) for value in op.body.params]
        self._relations.update(zip(op.body.params, totals, strict=True))
        if self.region(op.body, at) != totals:
            raise relations.misused(totals[0])
        if any(init not in (NOTHING, Part(None)) for init in inits):
            raise Unsplittable("a sum over it does not start from zero")
        return [Part(None)] * len(inits)


def _shift(relation: Relation) -> Expr:
    if isinstance(relation, Shifted):
        return relation.by
    same(relation)
    return ZERO


def _not_a_sum(name: str) -> Unsplittable:
    return Unsplittable(f"what is written to `{name}` is not a sum over it")


def _needs_the_total() -> Unsplittable:
    return Unsplittable("each position along it needs a sum over all of them")
