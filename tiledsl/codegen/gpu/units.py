"""Gives each product its matrix unit, if the backend can drive one for it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from tiledsl.capability import Family, Target, matrix_unit
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import ONE
from tiledsl.ir.traversal import rewrite


def assign_units(
    region: ops.Region, target: Target, families: Container[Family | None]
) -> ops.Region:
    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Dot) or op.result.rank != 2 or ONE in (*op.a.shape, *op.b.shape):
            return None
        unit = matrix_unit(replace(op, sparse=False), target)
        if unit is None or unit.family not in families:
            return None
        b = Builder(op.at)
        if unit.precision is not ops.Precision.FAST or op.precision is ops.Precision.FAST:
            b.add(UnitDot(op.result, op.a, op.b, op.acc, unit=unit))
            return b.ops
        # The unit drops low bits of a long sum, so each block's is added up outside it.
        zeros = b.constant(0, op.acc.dtype, op.acc.shape)
        b.add(UnitDot(part := replace(op.result), op.a, op.b, zeros, unit=unit))
        return b.defining(op.result, b.map(primitives.ADD, op.acc, part))

    return rewrite(region, rule)
