"""How long a call's grids take on one device, if its arrays are already there."""

from __future__ import annotations

import math

from tiledsl.capability import Target, matrix_unit
from tiledsl.codegen.backend import Plan, Problem, outermost_grids
from tiledsl.codegen.cpu.costs import element_cost
from tiledsl.codegen.gpu.backend import Choices
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.schedule.setting import Setting
from tiledsl.codegen.gpu.schedule.work import work_of
from tiledsl.ir import ops
from tiledsl.runtime.stages import Specialization

_BLOCK = 8
"""Small enough to pad a thin problem little, and large enough that what is done once for each
block counts little."""
_SUSTAINED = 0.7


def seconds(special: Specialization, problem: Problem, plan: Plan) -> float:
    if isinstance(plan.choices, Choices):
        return sum(grid.prediction.seconds for grid in plan.choices.schedule.grids)
    kernel, target = special.kernel, special.target
    clocks = sum(_clocks(kernel, grid, target, problem) for grid in outermost_grids(kernel.body))
    moved = sum(math.prod(problem.arrays[x.name].shape) * x.dtype.itemsize for x in kernel.arrays)
    return max(clocks / (target.cores * target.clock), moved / target.bandwidth) / _SUSTAINED


def _clocks(kernel: ops.Kernel, grid: ops.Grid, target: Target, problem: Problem) -> float:
    """For the arithmetic of a grid, on one core of a CPU."""
    work = work_of(grid)
    setting = Setting(kernel, work, target, problem, Facts.of(kernel, problem), {}, {})
    sizing = setting.sized({block.size: _BLOCK for block in setting.free})
    clocks = 0.0
    for step in work.steps:
        match step.op:
            case ops.Dot(result) as dot:
                unit = matrix_unit(dot, target)
                terms = sizing.elements(result.shape) * sizing.extent(dot.depth)
                each = terms / (unit.rate if unit else target.vector_rate)
            case ops.Map(tile) | ops.Reduce(_, (tile, *_)) | ops.Scan(_, (tile, *_)):
                each = sizing.elements(tile.shape) * element_cost(step.op) / target.vector_rate
            case _:
                each = 0
        # The rates count a multiply-add as two.
        clocks += 2 * each * sizing.count(step.loops)
    return clocks * sizing.count(over for each in work.grids for over in each.ranges)
