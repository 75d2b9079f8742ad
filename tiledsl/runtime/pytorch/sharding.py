"""Tells DTensor how a kernel's operator may be sharded. DTensor picks a way, and moves the data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from tiledsl.errors import ArgumentError
from tiledsl.runtime.pytorch.sites import Site
from tiledsl.runtime.pytorch.splitting import Cut, Splitting


def register_sharding(operator: Any, site: Site) -> None:
    """As torch's function of this name does, but that lets no rule see all of a mesh's axes."""
    propagator = DTensor._op_dispatcher.sharding_propagator
    if operator not in propagator.op_strategy_funcs:
        rule = functools.partial(_strategies, site)
        propagator.register_op_strategy(operator, rule, RuntimeSchemaInfo())


def _strategies(site: Site, schema: Any) -> Any:
    mesh, operands = schema.get_mesh_from_args(), schema.args_schema
    specs = {
        name: operand.strategies[0].output_spec
        for name, operand in zip(site.operands, operands, strict=True)
        if isinstance(operand, OpStrategy)
    }
    stand_ins = [
        _stand_in(specs[name]) if name in specs else operand
        for name, operand in zip(site.operands, operands, strict=True)
    ]
    splitting = site.splitting(stand_ins, mesh.device_type)
    cuts = {_placements(cut, list(specs)): cut for cut in splitting.cuts()}
    ways = [list(_placements(cut, [*site.made, *specs])) for cut in (None, *cuts.values())]
    offered = expand_to_full_mesh_op_strategy(mesh, schema, ways, input_index=len(site.made))

    def is_sound(inputs: Sequence[Any]) -> bool:
        # What torch redistributes is a copy, so a write to it would be lost.
        wanted = dict(zip(specs, inputs, strict=True))
        if any(_layout(wanted[name]) != _layout(specs[name]) for name in site.written):
            return False
        columns = zip(
            zip(*(spec.placements for spec in inputs), strict=True), mesh.shape, strict=True
        )
        return splitting.allows([(cuts[way], count) for way, count in columns if way in cuts])

    if sound := [each for each in offered.strategies if is_sound(each.input_specs)]:
        return OpStrategy(sound)
    raise _cannot_write(site, specs, splitting)


def _stand_in(spec: Any) -> Any:
    return torch.empty(spec.shape, dtype=spec.tensor_meta.dtype, device="meta")


def _placements(cut: Cut | None, names: Sequence[str]) -> tuple[Any, ...]:
    def placement(name: str) -> Any:
        if cut and name in cut.axes:
            return Shard(cut.axes[name])
        return Partial() if cut and name in cut.split.summed else Replicate()

    return tuple(map(placement, names))


def _layout(spec: Any) -> object:
    return spec.placements, spec.shard_order


def _cannot_write(site: Site, specs: dict[str, Any], splitting: Splitting) -> ArgumentError:
    written = " and ".join(f"`{name}` as {specs[name].placements}" for name in site.written)
    return ArgumentError(
        f"{site.kernel.definition.name}: it cannot write {written} in place, since no proved way "
        f"of sharding it keeps that; redistribute first, or leave an `Out` out\n{splitting}"
    )
