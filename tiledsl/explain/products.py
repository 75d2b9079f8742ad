"""Why a product has no matrix unit, or only a dense one."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace

from tiledsl.capability import MatrixUnit, Target, matrix_unit
from tiledsl.capability.matching import widening
from tiledsl.capability.target import fastest
from tiledsl.codegen.gpu.backend import GpuBackend
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.explain.model import Remark
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk
from tiledsl.runtime.backends import backend_for

_NO_MATRICES = "only a product of two matrices goes to the matrix unit, not vectors or batches"
_NOT_REPACKED = (
    "the repacked copy serves only unmasked loads from an In of 8 or 16 bits that start at "
    "multiples of 16 along k, with the same scale all along a row"
)


def dense_fallbacks(kernel: ops.Kernel, grid: ops.Grid, target: Target) -> Iterator[Remark]:
    """`grid` is from a plan, whose products no longer tell which of `kernel`'s were sparse."""
    dots = (op for op in walk(grid.body) if isinstance(op, ops.Dot))
    dense = {op.at for op in dots if not (isinstance(op, UnitDot) and op.places)}
    for op in walk(kernel.body):
        if isinstance(op, ops.Dot) and op.sparse and op.at in dense:
            unit = matrix_unit(op, target)
            reason = _NOT_REPACKED
            if not (unit and unit.sparse):
                reason = f"{target} has no sparse instruction for {op.a.dtype}"
            elif not _is_of_matrices(op):
                reason = _NO_MATRICES
            yield Remark(op.at, "dot: its 2:4 factor is multiplied as a dense one", reason)


def widenings(kernel: ops.Kernel, grid: ops.Grid, target: Target) -> Iterator[Remark]:
    places = {op.at for op in walk(grid.body) if isinstance(op, UnitDot)}
    for op in walk(kernel.body):
        if isinstance(op, ops.Dot) and op.at in places and (dtype := widening(op, target)):
            reason = (
                f'the unit for {op.a.dtype} drops low bits of a sum, so it needs precision="fast"'
                if matrix_unit(op, target)
                else no_unit(op, target)
            )
            yield Remark(op.at, f"dot: its factors are widened to {dtype}", reason)


def _is_of_matrices(dot: ops.Dot) -> bool:
    return dot.result.rank == 2 and all(n.constant != 1 for n in (*dot.a.shape, *dot.b.shape))


def unused_unit(unit: MatrixUnit, target: Target) -> str | None:
    """Names a faster instruction for the same factors, if the backend cannot drive it."""
    backend = backend_for(target)
    assert isinstance(backend, GpuBackend)
    form = operator.attrgetter("a", "b", "acc", "sparse")
    others = (x for x in target.matrix_units if form(x) == form(unit) and not backend.driven(x))
    best = fastest(others)
    if best and best.rate > unit.rate:
        return f"tiledsl does not generate {best.instruction}, which is faster"
    return None


def no_unit(dot: ops.Dot, target: Target) -> str:
    """`dot` is as the kernel wrote it, before any pass widened its factors."""
    unit = matrix_unit(dot, target)
    if unit is None and matrix_unit(replace(dot, precision=ops.Precision.TF32), target):
        return 'the matrix unit takes f32 only with precision="tf32", which keeps 10 bits of each'
    if unit is None and matrix_unit(replace(dot, requires=()), target):
        return "what the kernel requires rules out the matrix unit"
    if unit is None:
        return f"{target} has no matrix unit for {dot.a.dtype} @ {dot.b.dtype}"
    if not _is_of_matrices(dot):
        return _NO_MATRICES
    return f"tiledsl does not yet generate {unit.instruction}"
