"""Rough costs, in vector instructions."""

from __future__ import annotations

from tiledsl.ir import ops, primitives
from tiledsl.ir.simplify import permutation
from tiledsl.ir.types import Value
from tiledsl.numerics import Derived, is_legal

_SLOW = (primitives.DIV, primitives.SQRT, primitives.QUOTIENT, primitives.REMAINDER)
_GATHER = 16


def element_cost(op: ops.Op) -> int:
    """What one vector of the elements of `op` costs, without its operands."""
    match op:
        case ops.Constant():
            return 0
        case ops.Map(primitive=Derived()):
            return 16
        case ops.Map() if not is_legal(op):
            return 2 if op.result.dtype.bits >= 32 else 8
        case ops.Map(primitive=primitive) if primitive in _SLOW:
            return 8
        case ops.View(index=index) if any(isinstance(s, Value) for s in index):
            return _GATHER
        case ops.View():
            return int(permutation(op) is None)
        case ops.Load(access=access) | ops.Store(access=access):
            if any(isinstance(s, Value) for s in access.index):
                return _GATHER
            return 1 + 2 * (len(access.guarded) + len(access.when) + bool(access.mask))
        case ops.Atomic():
            return 16 * _GATHER
        case ops.Holds():
            return 4
        case ops.Scan():
            return 8
    return 1
