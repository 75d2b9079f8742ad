"""Decides which tiles are kept in buffers, and for how long.

Any other elementwise tile, view or load is computed inside each loop that reads it:

    %0 = load x[m.start + $0, $1]        in the loops of %1 and %3
    %1 = reduce max %0                   one loop
    %2 = exp (%0 - %1)                   kept, by the loop of %3: it is costly, and read twice
    %3 = reduce add %2                   one loop
    store y[m.start + $0, $1], %2 / %3   one loop
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tiledsl.codegen.cpu.costs import element_cost
from tiledsl.codegen.cpu.joining import Stores
from tiledsl.codegen.cpu.repeats import repetitions
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Coord, Expr
from tiledsl.ir.primitives import BITCAST
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import operands, regions, results
from tiledsl.ir.types import Shape, Value

Elementwise = ops.Constant | ops.Index | ops.Holds | ops.Map | ops.View | ops.Load
Axes = tuple[int | None, ...]

_CHEAP = 5
"""Up to this cost, computing an element again is as fast as keeping it."""
_MAX_DEPTH = 64
"""Longer chains are cut, since lowering one recurses."""


@frozen(eq=False)
class _Step:
    """An operation, or the end of a region, where its yields are read."""

    number: int
    subject: ops.Op | ops.Region
    loops: tuple[ops.Region, ...]


@frozen()
class _Use:
    """A reading of a tile by the loops of one step."""

    step: _Step
    axes: Axes | None
    """The axis of those loops that each axis of the tile follows, if it is as simple as that."""
    broadcast: bool = False

    def through(self, axes: Axes | None, broadcast: bool) -> _Use:
        outer = self.axes
        inner = None
        if axes is not None and outer is not None:
            inner = tuple(None if axis is None else outer[axis] for axis in axes)
        return _Use(self.step, inner, self.broadcast or broadcast)

    def is_aligned(self, value: Value) -> bool:
        """Whether each element is read once, at its own position in the loops."""
        return not self.broadcast and self.axes == _own_axes(value.shape)


class Fusion:
    def __init__(self, body: ops.Region) -> None:
        self.inlined: dict[Value, Elementwise] = {}
        """The tiles that have no buffer, with their definitions."""
        self.made_by: dict[ops.Op, Elementwise] = {}
        """For a reduction, the kept operand that its loop also writes."""
        self.replaces: dict[Value, Value] = {}
        """For a kept tile, another whose buffer it may be written over."""
        self.dead_after: dict[ops.Op | ops.Region, list[Value]] = defaultdict(list)

        self._steps: list[_Step] = []
        self._ends: dict[ops.Region, _Step] = {}
        self._made: dict[Value, _Step] = {}
        self._params: dict[Value, Value] = {}
        self._results: dict[Value, Value] = {}
        self._uses: dict[Value, set[_Use]] = defaultdict(set)
        self._costs: dict[Value, int] = {}
        self._forced: set[Value] = set()
        self._number(body, ())
        self._weigh()
        for step in reversed(self._steps):
            self._decide(step)
        self._share()

    def is_used(self, value: Value) -> bool:
        return bool(self._uses[value])

    def _number(self, region: ops.Region, loops: tuple[ops.Region, ...]) -> None:
        for op in region.ops:
            self._steps.append(step := _Step(len(self._steps), op, loops))
            for inner in () if isinstance(op, ops.Reduce | ops.Scan) else regions(op):
                self._number(inner, loops if isinstance(op, ops.If) else (*loops, inner))
                step = self._steps[-1]
            self._made.update(dict.fromkeys(results(op), replace(step, loops=loops)))
            if isinstance(op, ops.Loop):
                self._made.update(dict.fromkeys(op.body.params, step))
                self._params.update(zip(op.body.yields, op.body.params, strict=False))
                self._results.update(zip(op.body.params, op.results, strict=True))
        self._steps.append(_Step(len(self._steps), region, loops))
        self._ends[region] = self._steps[-1]

    def _weigh(self) -> None:
        """Works out what each elementwise tile would cost if nothing were kept."""
        depths: dict[Value, int] = {}
        adjacent: set[Value] = set()
        for op in (step.subject for step in self._steps if isinstance(step.subject, Elementwise)):
            reads = list(_reads(op))
            same = {value for value, _, broadcast in reads if not broadcast}
            cost = element_cost(op) + sum(self._costs.get(value, 0) for value in same)
            self._costs[op.result] = min(cost, _CHEAP + 1)
            depths[op.result] = 1 + max((depths.get(read[0], 0) for read in reads), default=0)
            if depths[op.result] > _MAX_DEPTH:
                self._forced.add(op.result)
                depths[op.result] = 0
            # Such a view may leave its source, which is harmless only in a buffer.
            if isinstance(op, ops.View) and permutation(op) is None:
                if repetitions(op) is None or op.source not in adjacent:
                    self._forced.add(op.source)
            elif _is_plain_load(op) or (_is_bitcast(op) and reads[0][0] in adjacent):
                adjacent.add(op.result)

    def _decide(self, step: _Step) -> None:
        op = step.subject
        outer = None
        if isinstance(op, Elementwise) and op.result.shape:
            if not self._is_kept(op, step):
                self.inlined[op.result] = op
                outer = self._uses[op.result]
            elif isinstance(after := self._steps[step.number + 1].subject, ops.Reduce) and (
                op.result in after.operands
            ):
                self.made_by[after] = op
                step = self._made[op.result] = self._steps[step.number + 1]
        for value, axes, broadcast in _reads(op):
            if outer is None:
                self._uses[value].add(_Use(step, axes, broadcast))
            else:
                self._uses[value].update(use.through(axes, broadcast) for use in outer)

    def _is_kept(self, op: Elementwise, step: _Step) -> bool:
        value, uses = op.result, self._uses[op.result]
        if value in self._forced or self._is_carried(value):
            return True
        if isinstance(op, ops.Load) and any(self._is_overwritten(op, step, use) for use in uses):
            return True
        repeated = any(use.broadcast or use.step.loops != step.loops for use in uses)
        return self._costs[value] > _CHEAP and (repeated or len(uses) > 1)

    def _is_carried(self, value: Value) -> bool:
        """Whether `value` is made in a loop for its next iteration."""
        param = self._params.get(value)
        return param is not None and self._made[value].loops == self._made[param].loops

    def _is_overwritten(self, load: ops.Load, step: _Step, use: _Use) -> bool:
        """Whether the array may change between the load and that use of it."""
        for later in self._steps[step.number : self._last_step(load.result, use).number + 1]:
            in_place = (
                later is use.step and later.loops == step.loops and use.is_aligned(load.result)
            )
            for access in _written(later.subject):
                if access.array.memory == load.access.array.memory and not (
                    in_place and _is_same_box(access, load.access)
                ):
                    return True
        return False

    def _last_step(self, value: Value, use: _Use) -> _Step:
        """A use in a loop that `value` comes into from outside lasts until that loop ends."""
        entered = use.step.loops[len(self._made[value].loops) :]
        return self._ends[entered[0]] if entered else use.step

    def _share(self) -> None:
        last = {
            value: max(
                (self._last_step(value, use).number for use in self._uses[value]),
                default=step.number,
            )
            for value, step in self._made.items()
            if value.shape and value not in self.inlined
        }
        for value, number in last.items():
            self.dead_after[self._steps[number].subject].append(value)

        def may_replace(new: Value, old: Value) -> bool:
            uses, step = self._uses[old], self._made[new]
            return (old.dtype, old.shape) == (new.dtype, new.shape) and all(
                self._last_step(old, use).number < step.number
                or (use.step.number == step.number and use.is_aligned(old))
                for use in uses
            )

        for step in self._steps:
            op = step.subject
            if not isinstance(op, Elementwise | ops.Dot) or op.result not in last:
                continue
            made = self._made[new := op.result]
            dying = self.dead_after[made.subject]
            choices = [old for old in dying if self._made[old].number < made.number]
            if self._is_carried(new):
                choices.insert(0, self._params[new])
            if old := next((old for old in choices if may_replace(new, old)), None):
                # A loop's result holds the buffer of its parameter, which may be dead by now.
                self.replaces[new] = self._results.get(old, old)


def _written(subject: ops.Op | ops.Region) -> list[ops.Access]:
    if isinstance(subject, Stores):
        return [store.access for store in subject.stores]
    return [subject.access] if isinstance(subject, ops.Atomic) else []


def _is_plain_load(op: ops.Op) -> bool:
    """Whether it reads evenly spaced elements, with no guard or mask."""
    if not isinstance(op, ops.Load) or element_cost(op) > 1:
        return False
    subscripts = (s for s in op.access.index if isinstance(s, Expr))
    return all(s.split(Coord(axis)) for s in subscripts for axis in s.axes)


def _is_bitcast(op: Elementwise) -> bool:
    return isinstance(op, ops.Map) and op.primitive is BITCAST and bool(op.operands[0].shape)


def _own_axes(shape: Shape) -> Axes:
    return tuple(None if extent == ONE else axis for axis, extent in enumerate(shape))


def _reads(subject: ops.Op | ops.Region) -> Iterator[tuple[Value, Axes | None, bool]]:
    """Each tile that a step reads, how its axes follow the step's, and whether it is broadcast."""
    tiles = subject.yields if isinstance(subject, ops.Region) else operands(subject)
    for place, value in enumerate(tiles):
        axes: Axes | None = _own_axes(value.shape)
        shape = value.shape
        match subject:
            case ops.Load(access=access) | ops.Atomic(access=access):
                shape = access.shape
            case Stores(stores):
                shape = stores[0].access.shape
            case ops.Map(result) | ops.View(result):
                shape = result.shape
        if isinstance(subject, ops.View) and place == 0:
            axes = permutation(subject)
        elif isinstance(subject, ops.Dot) and place < 2:
            axes = None
        if value.shape:
            yield value, axes, spread(value.shape) < spread(shape)


def spread(shape: Shape) -> int:
    """How many axes may have more than one element."""
    return sum(extent != ONE for extent in shape)


def _is_same_box(first: ops.Access, second: ops.Access) -> bool:
    """Whether two accesses touch the same elements in the same order, and each only once."""
    if (first.shape, first.index) != (second.shape, second.index):
        return False
    affine = [s for s in first.index if isinstance(s, Expr) and len(s.axes) == 1]
    lines = [(axis, s.split(Coord(axis))) for s in affine for axis in s.axes]
    distinct = {axis for axis, line in lines if line and line[0].constant}
    return all(extent == ONE or axis in distinct for axis, extent in enumerate(first.shape))
