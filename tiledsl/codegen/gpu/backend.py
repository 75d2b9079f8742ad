"""What the backends for GPUs have in common: the planning, and the way down to lane IR."""

from __future__ import annotations

import math
import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tiledsl.capability import MatrixUnit, Target
from tiledsl.codegen.backend import Backend, Captures, Plan, Problem, outermost_grids
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.block import BlockBuilder
from tiledsl.codegen.gpu.compression import cut_words
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.journal import Journal
from tiledsl.codegen.gpu.passes import Chip, Prepared, prepare
from tiledsl.codegen.gpu.product_shapes import one_at_a_time, vectors_as_sums
from tiledsl.codegen.gpu.schedule.choices import GridSchedule, Registers, Schedule, shared_budget
from tiledsl.codegen.gpu.schedule.planner import choose_schedule, ranked_pins
from tiledsl.codegen.gpu.schedule.restructuring import Structure, choose_structure, restructured
from tiledsl.codegen.gpu.sinking import self_contained
from tiledsl.codegen.gpu.units import Driven, assign_units
from tiledsl.errors import KernelError
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk
from tiledsl.schedule.pins import resource_error


@frozen()
class Choices:
    only_bound_units: bool
    structure: Structure
    facts: Facts
    schedule: Schedule


@frozen()
class Lowered:
    """A grid's code, and how it came about."""

    function: lanes.Function
    schedule: GridSchedule
    """The planned one, or a leaner one that fits."""
    prepared: Prepared
    registers: Registers
    journal: Journal


class GpuBackend(Backend):
    block_builder: type[BlockBuilder]

    @staticmethod
    @abstractmethod
    def driven(unit: MatrixUnit) -> MatrixUnit | None:
        """A unit of the table as the lowering uses it, or None if it cannot."""

    @abstractmethod
    def chip(self, facts: Facts, target: Target) -> Chip: ...

    def plan(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> Plan:
        try:
            return _plan(self.driven, kernel, target, problem, pins, only_bound=False)
        except KernelError as refusal:
            # A matrix unit's least tile may be too large, where multiply-adds need none.
            if pins or not any(isinstance(op, ops.Dot) for op in walk(kernel.body)):
                raise
            with suppress(KernelError):
                return _plan(self.driven, kernel, target, problem, pins, only_bound=True)
            raise refusal from None

    def candidates(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> list[dict[str, int]]:
        kernel = _with_units(self.driven, kernel, target, False, tuple(pins.items()))
        # Whether to split a sum is decided again for each candidate.
        structure = replace(choose_structure(kernel, target, problem, pins), parts=None, whole=())
        kernel = restructured(kernel, structure) or kernel
        pins = {"swapped": 1, **pins} if structure.swapped else pins
        return ranked_pins(kernel, target, problem, Facts.of(kernel, problem), pins)

    def lower(self, plan: Plan, target: Target) -> list[lanes.Function]:
        return [grid.function for grid in self.lower_grids(plan, target)]

    def lower_grids(self, plan: Plan, target: Target) -> list[Lowered]:
        count = len(outermost_grids(plan.kernel.body))
        return [self._lower_grid(plan, number, target) for number in range(count)]

    def _lower_grid(self, plan: Plan, number: int, target: Target) -> Lowered:
        """The schedule's figure for scratch memory is an estimate, so rings may give way."""
        assert isinstance(plan.choices, Choices)
        kernel, facts, blocks = plan.kernel, plan.choices.facts, plan.choices.schedule.blocks
        grid, schedule = outermost_grids(kernel.body)[number], plan.choices.schedule.grids[number]
        captures = Captures.of(grid, kernel)
        chip = self.chip(facts, target)
        name = f"{re.sub('[^0-9A-Za-z_]', '_', kernel.name)}_{number}"
        while True:
            prepared = prepare(grid, kernel, blocks, schedule, facts, chip)
            builder = self.block_builder(prepared, captures, schedule, facts, target)
            budget = shared_budget(target, schedule.blocks_per_core)
            may_take_stages = chip.copies.has_rings and not schedule.frugal
            function = builder.function(f"tile_{name}", math.inf if may_take_stages else budget)
            if function.launch.shared_bytes <= budget:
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


def _plan(
    driven: Driven,
    kernel: ops.Kernel,
    target: Target,
    problem: Problem,
    pins: Mapping[str, int],
    only_bound: bool,
) -> Plan:
    kernel = _with_units(driven, kernel, target, only_bound, tuple(pins.items()))
    structure = choose_structure(kernel, target, problem, pins)
    kernel = restructured(kernel, structure) or kernel
    facts = Facts.of(kernel, problem)
    schedule = choose_schedule(kernel, target, problem, facts, pins)
    return Plan(kernel, Choices(only_bound, structure, facts, schedule))


@lru_cache(maxsize=64)
def _with_units(
    driven: Driven,
    kernel: ops.Kernel,
    target: Target,
    only_bound: bool,
    pins: tuple[tuple[str, int], ...],
) -> ops.Kernel:
    sizes = dict(pins)
    kernel = replace(kernel, body=self_contained(kernel.body))
    kernel = one_at_a_time(kernel, {b.size for b in kernel.blocks if sizes.get(b.name, 1) != 1})
    kernel = assign_units(kernel, target, driven, only_bound, cut_words(kernel, sizes))
    return vectors_as_sums(kernel)
