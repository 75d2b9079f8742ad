"""What one element of an integer or boolean tile is, in terms of the variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tiledsl import numerics
from tiledsl.check.model import bits
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.logic import TRUE, both, inside, join, map_atoms, within
from tiledsl.check.model.places import Place
from tiledsl.check.model.vocabulary import Unknown, Vocabulary
from tiledsl.ir import ops, primitives
from tiledsl.ir.conditions import Compare, Condition, Junction, Relation, equal
from tiledsl.ir.dtypes import DType, bool_, i64, integer_range
from tiledsl.ir.expr import (
    ONE,
    ZERO,
    Apply,
    Atom,
    Coord,
    Expr,
    Sym,
    apply,
    as_expr,
    maximum,
    minimum,
)
from tiledsl.ir.proofs import MemoryOp
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Shape, Value

Position = tuple[Expr, ...]

WORD = Interval(*integer_range(i64))
_MOST_STEPS = 80
"""How many operations are followed for one element. Past that it is unknown, as after a sort."""
_LONGEST_TERM = 200

_ARITHMETIC: dict[primitives.Primitive, Callable[..., Expr]] = {
    primitives.ADD: lambda a, b: a + b,
    primitives.SUB: lambda a, b: a - b,
    primitives.MUL: lambda a, b: a * b,
    primitives.NEG: lambda a: -a,
    primitives.NOT: lambda a: -a - 1,
    primitives.ABS: lambda a: maximum(a, -a),
    primitives.MAXIMUM: maximum,
    primitives.MINIMUM: minimum,
    primitives.CAST: lambda a: a,
    numerics.FLOORDIV: lambda a, b: a // b,
    numerics.MOD: lambda a, b: a % b,
}
_RELATIONS = {
    primitives.EQ: Relation.EQ,
    primitives.NE: Relation.NE,
    primitives.LT: Relation.LT,
    primitives.LE: Relation.LE,
}


def range_of(dtype: DType) -> Interval:
    return Interval(*integer_range(dtype))


def written(region: ops.Region) -> set[str]:
    """The memory that is stored to, or updated atomically."""
    writes = (op for op in walk(region) if isinstance(op, ops.Store | ops.Atomic))
    return {op.access.array.memory for op in writes}


class Elements:
    def __init__(self, vocabulary: Vocabulary, kernel: ops.Kernel) -> None:
        self.vocabulary = vocabulary
        self.inputs: dict[Value, Expr] = {}
        self.origins: dict[Value, tuple[ops.Op | None, Place]] = {}
        """Where each value is defined, and by which operation if it is a result."""
        self.unknowns: dict[Value, dict[Sym, Position]] = {}
        """The elements of each value that were asked for, and could not be told."""
        self._written: dict[ops.Op | None, set[str]] = {None: written(kernel.body)}
        self._bits = bits.Bits(vocabulary)
        self._steps = 0

    def term(self, expr: Expr, place: Place, at: Position = ()) -> Expr:
        """The value of an expression of the IR, which wraps."""

        def value(atom: Atom) -> Expr:
            if isinstance(atom, Apply):
                left, right = self.term(atom.left, place, at), self.term(atom.right, place, at)
                return self._fitted(apply(atom.operator, left, right), WORD)
            assert isinstance(atom, Sym | Coord)
            return at[atom.axis] if isinstance(atom, Coord) else place.symbols[atom]

        return value(expr) if isinstance(expr, Atom) else self._fitted(map_atoms(expr, value), WORD)

    def condition(self, condition: Condition, place: Place, at: Position = ()) -> Condition:
        if isinstance(condition, Junction):
            return join(condition.every, (self.condition(c, place, at) for c in condition.parts))
        left, right = self.term(condition.left, place, at), self.term(condition.right, place, at)
        return Compare(left, condition.relation, right)

    def extents(self, shape: Shape, place: Place) -> Position:
        return tuple(self.term(extent, place) for extent in shape)

    def integer(self, value: Value, at: Position = ()) -> Expr:
        self._steps = _MOST_STEPS
        return self._integer(value, at)

    def truth(self, value: Value, at: Position = ()) -> Condition:
        self._steps = _MOST_STEPS
        return self._truth(value, at)

    def access(self, op: MemoryOp, place: Place, at: Position) -> tuple[Position, Condition]:
        """An element's index, and whether it takes part, bounds aside."""
        self._steps = 2 * _MOST_STEPS
        return self._access(op.access, place, at)

    def _access(self, access: ops.Access, place: Place, at: Position) -> tuple[Position, Condition]:
        index = self._subscripts(access.index, place, at)
        mask = self._truth(access.mask, at) if access.mask else TRUE
        return index, both(mask, *(self.condition(c, place, at) for c in access.when))

    def _subscripts(self, index: Sequence[ops.Subscript], place: Place, at: Position) -> Position:
        return tuple(
            self._integer(s, at) if isinstance(s, Value) else self.term(s, place, at) for s in index
        )

    def _fitted(self, expr: Expr, range: Interval) -> Expr:
        """Wraps `expr`, and names it if it is long."""
        fitted = self.vocabulary.wrap(expr, range)
        return self.vocabulary.name(fitted) if len(str(fitted)) > _LONGEST_TERM else fitted

    def _origin(self, value: Value, at: Position) -> tuple[ops.Op | None, Place, Position]:
        """Where a value comes from, and the position in it that broadcasts to `at`."""
        op, place = self.origins[value]
        self._steps -= 1
        at = tuple(ZERO if extent == ONE else c for extent, c in zip(value.shape, at, strict=False))
        return op if self._steps > 0 else None, place, at

    def _unknown(self, value: Value, place: Place, at: Position) -> Expr:
        symbol = self.vocabulary.unknown(Unknown(value, place.counters + at, range_of(value.dtype)))
        self.unknowns.setdefault(value, {})[symbol] = at
        return symbol

    def _integer(self, value: Value, at: Position) -> Expr:
        """A bool counts as 0 or 1."""
        if value in self.inputs:
            return self.inputs[value]
        op, place, at = self._origin(value, at)
        choose = self.vocabulary.choose
        match op:
            case ops.Constant(_, number):
                return as_expr(int(number))
            case ops.Index(_, expr):
                return self.term(expr, place, at)
            case ops.Map(_, primitives.SELECT, (condition, then, otherwise)):
                return self._selected(condition, then, otherwise, at)
            case ops.If(results, condition, first, second):
                which = results.index(value)
                return self._selected(condition, first.yields[which], second.yields[which], at)
            case ops.Holds() | ops.Map() if value.dtype is bool_:
                if (holds := self._predicate(op, place, at)) is not None:
                    return choose(holds, ONE, ZERO)
            case ops.Map(_, _, operands) if not any(v.dtype.is_float for v in operands):
                if (result := self._arithmetic(op, at)) is not None:
                    return self._fitted(result, range_of(value.dtype))
            case ops.View():
                return self._viewed(op, place, at)
            case ops.Load(_, access, fill):
                index, active = self._access(access, place, at)
                active = both(active, inside(index, self.extents(access.array.shape, place)))
                return choose(active, self._content(op, place, index, at), self._integer(fill, at))
        return self._unknown(value, place, at)

    def _truth(self, value: Value, at: Position) -> Condition:
        return self.vocabulary.as_condition(self._integer(value, at))

    def _selected(self, condition: Value, then: Value, otherwise: Value, at: Position) -> Expr:
        return self.vocabulary.choose(
            self._truth(condition, at), self._integer(then, at), self._integer(otherwise, at)
        )

    def _predicate(self, op: ops.Op, place: Place, at: Position) -> Condition | None:
        match op:
            case ops.Holds(_, condition):
                return self.condition(condition, place, at)
            case ops.Map(_, _, operands) if any(value.dtype.is_float for value in operands):
                return None
            case ops.Map(_, primitive, (a, b)) if primitive in _RELATIONS:
                return Compare(self._integer(a, at), _RELATIONS[primitive], self._integer(b, at))
            case ops.Map(_, primitives.AND | primitives.OR as primitive, operands):
                return join(primitive is primitives.AND, [self._truth(v, at) for v in operands])
            case ops.Map(_, primitives.XOR, (a, b)):
                return equal(self._integer(a, at), self._integer(b, at)).negated()
            case ops.Map(_, primitives.NOT, (a,)):
                return self._truth(a, at).negated()
            case ops.Map(_, primitives.CAST, (a,)):
                return equal(self._integer(a, at), 0).negated()
        return None

    def _arithmetic(self, op: ops.Map, at: Position) -> Expr | None:
        """The exact result, before it wraps."""
        if op.primitive not in (*_ARITHMETIC, *bits.OPERATIONS):
            return None
        operands = [self._integer(value, at) for value in op.operands]
        if op.primitive in _ARITHMETIC:
            return _ARITHMETIC[op.primitive](*operands)
        a, b = operands
        return self._bits.result(op.primitive, a, b, op.result.dtype.bits)

    def _viewed(self, op: ops.View, place: Place, at: Position) -> Expr:
        index = self._subscripts(op.index, place, at)
        checks = (
            within(term, 0, self.term(extent, place))
            for subscript, term, extent in zip(op.index, index, op.source.shape, strict=True)
            if not (isinstance(subscript, Coord) and op.result.shape[subscript.axis] == extent)
        )
        exists = both(*checks)
        element = self._integer(op.source, index)
        if exists == TRUE:
            return element
        return self.vocabulary.choose(exists, element, self._unknown(op.result, place, at))

    def _content(self, op: ops.Load, place: Place, index: Position, at: Position) -> Expr:
        """Loads of one element agree only while nothing can write it."""
        array, launch = op.access.array, place.launch
        if launch is not None and launch not in self._written:
            self._written[launch] = written(ops.Region((launch,)))
        range = range_of(array.dtype)
        if array.memory not in self._written[None]:
            return self.vocabulary.unknown(Unknown(array, index, range))
        if array.memory not in self._written[launch]:
            turns = place.counters[: place.depth_of(launch)]
            return self.vocabulary.unknown(Unknown((array, launch), turns + index, range))
        return self._unknown(op.result, place, at)
