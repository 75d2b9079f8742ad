"""Traces a tile back through elementwise operations and views."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.ir import ops
from tiledsl.ir.traversal import operands
from tiledsl.ir.types import Value


def origins(value: Value, made: Mapping[Value, ops.Op]) -> list[Value]:
    """The values at which the trace ends, each once."""
    seen, todo = {value: None}, [value]
    while todo:
        if isinstance(op := made.get(todo.pop()), ops.Map | ops.View):
            fresh = [operand for operand in dict.fromkeys(operands(op)) if operand not in seen]
            seen.update(dict.fromkeys(fresh))
            todo += fresh
    return [each for each in seen if not isinstance(made.get(each), ops.Map | ops.View)]


def is_from_memory(value: Value, made: Mapping[Value, ops.Op]) -> bool:
    """Whether a tile comes from nothing but loads, positions and scalars."""
    plain = ops.Load | ops.Index | ops.Holds | ops.Constant
    return all(not each.shape or isinstance(made.get(each), plain) for each in origins(value, made))
