"""Scalars that are given as device arrays. The host never reads them; each grid does.

%1 = mul %scale, 2                      grid:
grid:                         =>          %0 = load scale[]
  store y[i], %1                          %1 = mul %0, 2
                                          store y[i], %1
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiledsl.errors import Diagnostic, KernelError
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import clone, free_values, map_regions, operands, regions, results, walk
from tiledsl.ir.types import Array, Value


def load_in_grids(body: ops.Region, scalars: Mapping[Value, Array]) -> ops.Region:
    loads: list[ops.Op] = []
    for value, array in scalars.items():
        builder, loaded = Builder(), Value(array.dtype)
        builder.add(
            ops.Load(loaded, ops.Access(array, (), (), ()), builder.constant(0, array.dtype))
        )
        loads += builder.defining(value, builder.cast(loaded, value.dtype))
    return _sink(body, loads)


def _sink(region: ops.Region, outer: Sequence[ops.Op]) -> ops.Region:
    """Takes what depends on the `outer` operations off the host, and repeats it all in grids."""
    moved, kept = list(outer), []
    on_device = {value for op in moved for value in results(op)}
    for op in region.ops:
        if on_device.isdisjoint(free_values(op)):
            kept.append(op)
        elif isinstance(op, ops.Grid):
            needed = tuple(value for value in free_values(op) if value in on_device)
            prelude = prune(ops.Region(tuple(moved), yields=needed), lambda _: False).ops
            kept.append(replace(op, body=clone(replace(op.body, ops=prelude + op.body.ops), {})))
        elif all(isinstance(i, ops.PureOp | ops.If | ops.Loop) for i in walk(ops.Region((op,)))):
            moved.append(op)
            on_device.update(results(op))
        elif regions(op) and on_device.isdisjoint(operands(op)):
            kept.append(map_regions(op, lambda inner: _sink(inner, moved)))
        else:
            raise _needed_on_host(op)
    if not on_device.isdisjoint(region.yields):
        raise _needed_on_host(moved[-1])
    return replace(region, ops=tuple(kept))


def _needed_on_host(op: ops.Op) -> KernelError:
    message = "this depends on a scalar that was given as a device array, which only programs read"
    advice = "move it into the grid loop, or pass a Python number"
    return KernelError([Diagnostic("effect", message, op.at, help=advice)])
