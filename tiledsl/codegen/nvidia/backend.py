"""Compiles for NVIDIA's GPUs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from tiledsl import numerics
from tiledsl.capability import Family, MatrixUnit, Target
from tiledsl.capability.named import FP8
from tiledsl.codegen.backend import Captures, Code, Plan, Problem, outermost_grids
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.coarse import Approximations
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.journal import Journal
from tiledsl.codegen.gpu.passes import Chip, Prepared, prepare
from tiledsl.codegen.gpu.schedule.choices import GridSchedule, Registers, Schedule, shared_budget
from tiledsl.codegen.gpu.schedule.planner import choose_schedule, ranked_pins
from tiledsl.codegen.gpu.schedule.restructuring import Structure, choose_structure, restructured
from tiledsl.codegen.gpu.sinking import self_contained
from tiledsl.codegen.gpu.units import assign_units
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia.block import BlockBuilder
from tiledsl.codegen.nvidia.emit import to_llvm
from tiledsl.codegen.nvidia.tma import CopyEngine
from tiledsl.errors import KernelError
from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Value
from tiledsl.schedule.pins import resource_error

_APPROXIMATIONS = Approximations(nv.EX2, nv.EX2_FTZ, nv.RCP_FTZ)
_NATIVE = {numerics.EXP2: nv.EX2, numerics.RSQRT: nv.RSQRT, numerics.ROUGH_DIV: nv.DIV_FULL}


@dataclass(frozen=True)
class Choices:
    only_bound_units: bool
    structure: Structure
    facts: Facts
    schedule: Schedule


@dataclass(frozen=True)
class Lowered:
    """A grid's code, and how it came about."""

    function: lanes.Function
    schedule: GridSchedule
    """The planned one, or a leaner one that fits."""
    prepared: Prepared
    registers: Registers
    journal: Journal


class NvidiaBackend:
    def plan(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> Plan:
        try:
            return _plan(kernel, target, problem, pins, only_bound=False)
        except KernelError as refusal:
            # A matrix unit's least tile may be too large, where multiply-adds need none.
            if pins or not any(isinstance(op, ops.Dot) for op in walk(kernel.body)):
                raise
            with suppress(KernelError):
                return _plan(kernel, target, problem, pins, only_bound=True)
            raise refusal from None

    def candidates(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> list[dict[str, int]]:
        kernel = _with_units(kernel, target, False)
        return ranked_pins(kernel, target, problem, Facts.of(kernel, problem), pins)

    def lower(self, plan: Plan, target: Target) -> list[lanes.Function]:
        return [grid.function for grid in lower_grids(plan, target)]

    def assembly(self, code: Code, target: Target) -> str:
        return code.asm

    def compile(self, plan: Plan, target: Target) -> Code:
        functions = self.lower(plan, target)
        llvm = to_llvm(functions, target)
        ptx = compile_module(llvm, target.llvm, quick=True).asm
        return Code(llvm, ptx, ptx.encode(), [function.launch.to_json() for function in functions])


def _plan(
    kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int], only_bound: bool
) -> Plan:
    kernel = _with_units(kernel, target, only_bound)
    structure = choose_structure(kernel, target, problem, pins)
    kernel = restructured(kernel, structure) or kernel
    facts = Facts.of(kernel, problem)
    schedule = choose_schedule(kernel, target, problem, facts, pins)
    return Plan(kernel, Choices(only_bound, structure, facts, schedule))


@lru_cache(maxsize=64)
def _with_units(kernel: ops.Kernel, target: Target, only_bound: bool) -> ops.Kernel:
    return assign_units(
        replace(kernel, body=self_contained(kernel.body)), target, _drives, only_bound
    )


def _drives(unit: MatrixUnit) -> bool:
    """The dense instructions that take 32 bytes of k, for 16 rows in each warp."""
    rows = {Family.WGMMA: 64, Family.MMA: 16}.get(unit.family)  # type: ignore[arg-type]
    return (
        unit.m == rows and not unit.sparse and unit.k * unit.a.bits == 256 and unit.acc.bits == 32
    )


def lower_grids(plan: Plan, target: Target) -> list[Lowered]:
    return [_lower_grid(plan, n, target) for n in range(len(outermost_grids(plan.kernel.body)))]


def _lower_grid(plan: Plan, number: int, target: Target) -> Lowered:
    """The schedule's figure for scratch memory is an estimate, so rings may have to give way."""
    assert isinstance(plan.choices, Choices)
    kernel, facts, blocks = plan.kernel, plan.choices.facts, plan.choices.schedule.blocks
    grid, schedule = outermost_grids(kernel.body)[number], plan.choices.schedule.grids[number]
    captures = Captures.of(grid, kernel)
    converted = (f16, bf16, f8e4m3, f8e5m2) if target.has(FP8) else (f16, bf16)
    chip = Chip(
        partial(_native, converted), _APPROXIMATIONS, CopyEngine(facts, target), target.warp_size
    )
    name = f"{re.sub('[^0-9A-Za-z_]', '_', kernel.name)}_{number}"
    while True:
        prepared = prepare(grid, kernel, blocks, schedule, facts, chip)
        builder = BlockBuilder(prepared, captures, schedule, facts, target)
        function = builder.function(f"tile_{name}")
        if function.launch.shared_bytes <= shared_budget(target, schedule.blocks_per_core):
            return Lowered(function, schedule, prepared, builder.registers, builder.journal)
        if (leaner := schedule.leaner()) is None:
            message = f"its tiles need {function.launch.shared_bytes} bytes of shared memory, "
            message += f"and {target} has {target.shared_memory}"
            raise resource_error(
                kernel,
                target.name,
                message,
                "pin smaller blocks, or loop over blocks of a long axis",
            )
        schedule = leaner


def _native(converted: tuple[DType, ...], b: Builder, op: ops.Map) -> Value | None:
    """`converted` are the narrow floats that one instruction casts to and from `f32`."""
    source, dtype = op.operands[0].dtype, op.result.dtype
    if op.primitive is primitives.CAST and {source, dtype} in [{f32, each} for each in converted]:
        return b.cast(op.operands[0], dtype)
    if op.primitive in _NATIVE and dtype is f32:
        return b.map(_NATIVE[op.primitive], *op.operands)
    return None
