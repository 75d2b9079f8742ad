"""What a kernel's IR tells about the arguments that are fair to it, and about its precision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import ml_dtypes

from tiledsl.capability import Target, is_bound, matrix_unit
from tiledsl.ir import ops, traversal
from tiledsl.ir.dtypes import DType, f16
from tiledsl.ir.expr import Coord, Expr, Sym
from tiledsl.ir.primitives import EQ, NE
from tiledsl.ir.types import Array, Role, Value


@dataclass
class IndexUse:
    """How a kernel uses the contents of an integer array, other than as data."""

    extents: set[Expr] = field(default_factory=set)
    """Those of the axes on which they name a position."""
    scatters: bool = False
    """They say where to store, so duplicates would leave the result open."""


def epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)


class Traits:
    def __init__(self, kernel: ops.Kernel, target: Target) -> None:
        self.kernel, self._target = kernel, target
        self._ops = list(traversal.walk(kernel.body))
        self.index_uses = _IndexFlow(self._ops).uses

    @property
    def has_dot(self) -> bool:
        return any(isinstance(op, ops.Dot) for op in self._ops)

    @property
    def pinned_sizes(self) -> set[int]:
        spans = (over for op in self._ops for over in _ranges(op) if isinstance(over, ops.Spans))
        return {over.size.offset for over in spans if over.size.constant is not None}

    @property
    def narrow_rounding(self) -> float:
        """The relative step of the coarsest rounding below `f32` that feeds further work, or 0."""
        users = traversal.users(self.kernel.body)
        dtypes: list[DType] = []
        for op in self._ops:
            match op:
                case ops.Map(result) if not all(map(_stores_result, users.get(result, ()))):
                    dtypes.append(result.dtype)
                case ops.Atomic(result):
                    dtypes.append(result.dtype)
                case ops.Dot(precision=ops.Precision.TF32 | ops.Precision.FAST):
                    dtypes.append(f16)
                case ops.Dot() if is_bound(op, self._target):
                    unit = matrix_unit(op, self._target)
                    dtypes += [f16] if unit and unit.precision is ops.Precision.FAST else []
        return max((epsilon(d) for d in dtypes if d.is_float and d.bits == 16), default=0.0)


def _stores_result(op: ops.Op) -> bool:
    return isinstance(op, ops.Store) and op.access.array.role is Role.OUT


def _ranges(op: ops.Op) -> tuple[ops.Range, ...]:
    if isinstance(op, ops.Grid):
        return op.ranges
    return (op.range,) if isinstance(op, ops.Loop) and op.range else ()


class _IndexFlow:
    """Follows loaded integers to the subscripts, loop bounds and positions that they meet."""

    def __init__(self, body: Iterable[ops.Op]) -> None:
        self.uses: dict[str, IndexUse] = {}
        self._origins: dict[Value | Sym, set[Array | Expr]] = defaultdict(set)
        """The arrays whose contents flow in, and the extents along which it counts positions."""
        for op in body:
            self._note_uses(op)
            self._propagate(op)

    def _note_uses(self, op: ops.Op) -> None:
        match op:
            case ops.Load(access=access) | ops.Store(access=access) | ops.Atomic(access=access):
                self._subscripts(access.index, access.array.shape, isinstance(op, ops.Store))
            case ops.View(_, source, index):
                self._subscripts(index, source.shape, scatters=False)
            case ops.Map(_, primitive, operands) if primitive in (EQ, NE):
                if extents := {o for o in self._of(*operands) if isinstance(o, Expr)}:
                    for use in self._uses_of(*operands):
                        use.extents |= extents

    def _subscripts(
        self, index: Sequence[ops.Subscript], shape: Sequence[Expr], scatters: bool
    ) -> None:
        for subscript, extent in zip(index, shape, strict=True):
            for use in self._uses_of(subscript):
                use.extents.add(extent)
                use.scatters |= scatters and not self._counts_from_loaded(subscript)

    def _propagate(self, op: ops.Op) -> None:
        origins = self._origins
        for over in _ranges(op):
            ends = (over.low, over.high) if isinstance(over, ops.Spans) else (over.start, over.stop)
            self._uses_of(*ends)
            for symbol in over.symbols:
                origins[symbol] = self._of(*ends) | {ends[1]}
        match op:
            case ops.Load(result, access) if result.dtype.is_integer:
                origins[result] = {access.array}
            case ops.Bind(symbol, value):
                origins[symbol] = self._of(value)
            case ops.Index(result, Coord(axis)):
                origins[result] = {result.shape[axis]}
            case ops.Index(result, expr):
                origins[result] = self._of(expr)
            case ops.Map(result) | ops.View(result) if result.dtype.is_integer:
                origins[result] = self._of(*traversal.operands(op))

    def _counts_from_loaded(self, subscript: ops.Subscript) -> bool:
        return any(isinstance(origin, Expr) for origin in self._of(subscript))

    def _of(self, *items: Value | Expr) -> set[Array | Expr]:
        keys = (key for i in items for key in ((i,) if isinstance(i, Value) else i.symbols))
        return {origin for key in keys for origin in self._origins[key]}

    def _uses_of(self, *items: Value | Expr) -> list[IndexUse]:
        arrays = (origin for origin in self._of(*items) if isinstance(origin, Array))
        return [self.uses.setdefault(array.name, IndexUse()) for array in arrays]
