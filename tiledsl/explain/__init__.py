"""Says what the compiler chose for a kernel, and how long it expects that to take."""

from __future__ import annotations

import math

from tiledsl.capability import Target
from tiledsl.codegen.backend import Plan, Problem
from tiledsl.explain.explanation import Explanation
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk


def explain(kernel: ops.Kernel, plan: Plan, problem: Problem, target: Target) -> Explanation:
    """`kernel` is the one that `plan` was made from."""
    if target.backend == "cpu":
        from tiledsl.explain.cpu import report
    else:
        from tiledsl.explain.gpu import report

    blocks, grids = report(kernel, plan, target)
    sizes = {dim.name: problem.sizes[dim] for dim in kernel.dims}
    dtypes = {array.name: array.dtype.name for array in kernel.arrays}
    # A quantized argument's own name stands only for its shape.
    dtypes = {name: dtype for name, dtype in dtypes.items() if f"{name}.codes" not in dtypes}
    return Explanation(
        kernel.name, target.name, sizes, dtypes, blocks, tuple(grids), _workspace(plan, problem)
    )


def _workspace(plan: Plan, problem: Problem) -> int | None:
    arrays = [op.array for op in walk(plan.kernel.body) if isinstance(op, ops.Scratch)]
    if not all(n.symbols <= problem.sizes.keys() for array in arrays for n in array.shape):
        return None
    return sum(
        math.prod(n.evaluate(problem.sizes) for n in array.shape) * array.dtype.itemsize
        for array in arrays
    )
