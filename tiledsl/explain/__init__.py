"""Says what the compiler chose for a kernel, and how long it expects that to take."""

from __future__ import annotations

from tiledsl.capability import Target
from tiledsl.codegen.backend import Plan, Problem
from tiledsl.explain.explanation import Explanation
from tiledsl.ir import ops


def explain(kernel: ops.Kernel, plan: Plan, problem: Problem, target: Target) -> Explanation:
    """`kernel` is the one that `plan` was made from."""
    if target.backend == "cpu":
        from tiledsl.explain.cpu import report
    else:
        from tiledsl.explain.gpu import report

    blocks, grids = report(kernel, plan, target)
    sizes = {dim.name: problem.sizes[dim] for dim in kernel.dims}
    dtypes = {array.name: array.dtype.name for array in kernel.arrays}
    return Explanation(kernel.name, target.name, sizes, dtypes, blocks, tuple(grids))
