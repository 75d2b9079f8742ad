"""Folding, and sharing of equal operations.

%0 = load w[n.start + $0, k.start + $1]
%1 = view %0[$1, $0]                           %1 = load w[n.start + $1, k.start + $0]
%2 = dot %x, %1, zeros                   =>    %3 = dot %x, %1, %acc
%3 = add %acc, %2
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from tiledsl.ir import ops, primitives
from tiledsl.ir.conditions import Compare, Condition, Junction, Relation
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, maximum, minimum
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import map_regions, replace_values, results, use_counts, walk
from tiledsl.ir.types import Shape, Value

_ARITHMETIC: dict[Callable[..., object], Callable[..., Expr]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.floor_divide: operator.floordiv,
    np.mod: operator.mod,
    np.minimum: minimum,
    np.maximum: maximum,
}
"""The primitives that expressions have too, by their meaning."""
_RELATIONS = {
    primitives.EQ: Relation.EQ,
    primitives.NE: Relation.NE,
    primitives.LT: Relation.LT,
    primitives.LE: Relation.LE,
}
_MAX_TERMS = 16
"""Products multiply out, so longer polynomials are left as arithmetic on tiles."""


def simplify(region: ops.Region) -> ops.Region:
    region = prune(region)
    return prune(_Simplifier(region).region(region, {}))


def written_memory(region: ops.Region) -> set[str]:
    return {op.access.array.memory for op in walk(region) if isinstance(op, ops.Store | ops.Atomic)}


def is_zero(op: ops.Op | None) -> bool:
    """Whether `op` makes a tile with no bit set."""
    if not isinstance(op, ops.Constant):
        return False
    return not any(convert(np.array(op.number), op.result.dtype).tobytes())


def permutation(view: ops.View) -> tuple[int | None, ...] | None:
    """For a view that only reorders, adds or broadcasts axes: where each axis of its source goes.

    An axis of extent 1 may go nowhere.
    """
    axes: list[int | None] = []
    for subscript, extent in zip(view.index, view.source.shape, strict=True):
        if isinstance(subscript, Coord) and view.result.shape[subscript.axis] == extent:
            axes.append(subscript.axis)
        elif subscript == ZERO and extent == ONE:
            axes.append(None)
        else:
            return None
    placed = [axis for axis in axes if axis is not None]
    return tuple(axes) if len(set(placed)) == len(placed) else None


def _pinned(shape: Shape) -> dict[Coord, Expr]:
    """The coordinates that can only be 0."""
    return {Coord(axis): ZERO for axis, extent in enumerate(shape) if extent == ONE}


class _Simplifier:
    def __init__(self, region: ops.Region) -> None:
        self._uses = use_counts(region)
        self._written = written_memory(region)
        self._renamed: dict[Value, Value] = {}
        self._made: dict[Value, ops.Op] = {}

    def region(self, region: ops.Region, seen: dict[Hashable, Value]) -> ops.Region:
        kept: list[ops.Op] = []
        yields = self._extend(kept, region, dict(seen))
        return ops.Region(tuple(kept), region.params, yields)

    def _extend(
        self, kept: list[ops.Op], region: ops.Region, seen: dict[Hashable, Value]
    ) -> tuple[Value, ...]:
        for op in region.ops:
            if (
                isinstance(op, ops.If)
                and (known := self._number(self._name(op.condition))) is not None
            ):
                yields = self._extend(kept, op.then if known else op.otherwise, seen)
                for result, value in zip(op.results, yields, strict=True):
                    self._rename(result, value)
                continue
            nested = {}
            if not isinstance(op, ops.Loop | ops.If | ops.Grid):
                op = replace_values(op, self._renamed)
            else:
                shell = replace_values(map_regions(op, lambda _: ops.Region()), self._renamed)
                for name, inner in vars(op).items():
                    if isinstance(inner, ops.Region):
                        nested[name] = self.region(inner, seen)
                op = replace(shell, **nested)  # type: ignore[arg-type]
            folded = self._fold(op, kept)
            if isinstance(folded, ops.Op) and (key := self._key(folded)) is not None:
                first = seen.setdefault(key, results(folded)[0])
                folded = folded if first is results(folded)[0] else first
            if isinstance(folded, Value):
                self._rename(results(op)[0], folded)
            else:
                kept.append(folded)
                self._made.update(dict.fromkeys(results(folded), folded))
        return tuple(map(self._name, region.yields))

    def _name(self, value: Value) -> Value:
        return self._renamed.get(value, value)

    def _rename(self, old: Value, new: Value) -> None:
        self._renamed[old] = new
        self._uses[new] += self._uses[old]

    def _key(self, op: ops.Op) -> Hashable | None:
        """What makes two operations the same, for those that may be shared."""
        match op:
            case ops.Constant(result, number):
                return result.dtype, result.shape, number, math.copysign(1, number)
            case ops.Load(_, access, fill) if access.array.memory not in self._written:
                return fill, *(getattr(access, field.name) for field in dataclasses.fields(access))
            case ops.Index() | ops.Holds() | ops.Map() | ops.View():
                rest = (item for name, item in vars(op).items() if name not in ("result", "at"))
                return type(op).__name__, op.result.dtype.name, op.result.shape, *rest
        return None

    def _fold(self, op: ops.Op, before: Sequence[ops.Op]) -> ops.Op | Value:
        match op:
            case ops.Index(result, expr):
                expr = expr.substitute(_pinned(result.shape))
                if expr.constant is None or abs(expr.constant) >> 63:
                    return replace(op, expr=expr)
                return ops.Constant(result, expr.constant, at=op.at)
            case ops.Holds(result, condition):
                condition = condition.substitute(_pinned(result.shape))
                if condition.variables:
                    return replace(op, condition=condition)
                return ops.Constant(result, condition.evaluate({}), at=op.at)
            case ops.Map() | ops.View():
                folded = self._map(op, before) if isinstance(op, ops.Map) else self._view(op)
                return (
                    self._fold(folded, before)
                    if isinstance(folded, ops.Index | ops.Holds)
                    else folded
                )
            case ops.Load(access=access) | ops.Store(access=access) | ops.Atomic(access=access):
                access = replace(access, index=self._subscripts(access.index, access.shape))
                if access.mask and (mask := self._condition(access.mask)):
                    access = replace(access, mask=None, when=(*access.when, mask))
                return replace(op, access=access)
        return op

    def _number(self, value: Value) -> ops.Number | None:
        made = self._made.get(value)
        return made.number if isinstance(made, ops.Constant) else None

    def _expr(self, value: Value) -> Expr | None:
        match self._made.get(value):
            case ops.Index(_, expr):
                return expr
            case ops.Constant(result, number) if result.dtype is i64:
                return as_expr(int(number))
        return None

    def _condition(self, value: Value) -> Condition | None:
        made = self._made.get(value)
        return made.condition if isinstance(made, ops.Holds) else None

    def _subscripts(
        self, index: Sequence[ops.Subscript], shape: Shape
    ) -> tuple[ops.Subscript, ...]:
        known = ((self._expr(s) or s) if isinstance(s, Value) else s for s in index)
        return tuple(s.substitute(_pinned(shape)) if isinstance(s, Expr) else s for s in known)

    def _map(self, op: ops.Map, before: Sequence[ops.Op]) -> ops.Op | Value:
        result, primitive, operands = op.result, op.primitive, op.operands
        numbers = [self._number(value) for value in operands]
        # A constant cannot carry a NaN's payload, which a bitcast may need.
        if None not in numbers and all(v.dtype.bits >= 8 for v in (result, *operands)):
            arrays = (np.array(n, v.dtype.numpy) for n, v in zip(numbers, operands, strict=True))
            number = primitive.evaluate(result.dtype, *arrays).item()
            if number == number:
                return ops.Constant(result, number, at=op.at)
        if primitive is primitives.SELECT and numbers[0] is not None:
            chosen = operands[1 if numbers[0] else 2]
            index = (ZERO if extent == ONE else Coord(i) for i, extent in enumerate(chosen.shape))
            return self._view(ops.View(result, chosen, tuple(index), at=op.at))

        exprs = list(filter(None, map(self._expr, operands)))
        if len(exprs) == len(operands):
            if primitive in _RELATIONS:
                return ops.Holds(
                    result, Compare(exprs[0], _RELATIONS[primitive], exprs[1]), at=op.at
                )
            if (
                primitive.meaning in _ARITHMETIC
                and len((expr := _ARITHMETIC[primitive.meaning](*exprs)).terms) <= _MAX_TERMS
            ):
                return ops.Index(result, expr, at=op.at)
        conditions = tuple(filter(None, map(self._condition, operands)))
        if len(conditions) == len(operands):
            if primitive in (primitives.AND, primitives.OR):
                return ops.Holds(
                    result, Junction(primitive is primitives.AND, conditions), at=op.at
                )
            if primitive is primitives.NOT:
                return ops.Holds(result, conditions[0].negated(), at=op.at)

        for acc, product in (operands, operands[::-1]) if primitive is primitives.ADD else ():
            dot = self._made.get(product)
            if (
                type(dot) is ops.Dot
                and self._number(dot.acc) == 0
                and self._uses[product] == 1
                and acc.shape == product.shape
                and dot in before
            ):
                return replace(dot, result=result, acc=acc)
        return op

    def _view(self, op: ops.View) -> ops.Op | Value:
        result, source = op.result, op.source
        op = replace(op, index=self._subscripts(op.index, result.shape))
        axes = permutation(op)
        if (
            axes is not None
            and result.shape == source.shape
            and all(a in (i, None) for i, a in enumerate(axes))
        ):
            return source
        if (number := self._number(source)) is not None:
            return ops.Constant(result, number, at=op.at)
        through = {Coord(axis): s for axis, s in enumerate(op.index) if isinstance(s, Expr)}
        if len(through) < source.rank:
            return op

        def composed(index: Sequence[ops.Subscript]) -> tuple[Expr, ...]:
            return tuple(s.substitute(through) for s in index if isinstance(s, Expr))

        match self._made.get(source):
            case ops.Index(_, expr):
                return ops.Index(result, expr.substitute(through), at=op.at)
            case ops.Holds(_, condition):
                return ops.Holds(result, condition.substitute(through), at=op.at)
            case ops.View(_, inner, index) if len(composed(index)) == len(index):
                return self._view(replace(op, source=inner, index=composed(index)))
            case ops.Load(_, access, fill) as load if (
                axes is not None
                and all(extent == ONE or i in axes for i, extent in enumerate(result.shape))
                and self._uses[source] == 1
                and access.array.memory not in self._written
                and len(composed(access.index)) == len(access.index)
                and access.mask is None
                and not fill.shape
            ):
                when = tuple(condition.substitute(through) for condition in access.when)
                access = replace(
                    access, shape=result.shape, index=composed(access.index), when=when
                )
                return replace(load, result=result, access=access)
        return op
