"""Gives each product its matrix unit, if the backend can drive one for it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from tiledsl.capability import MatrixUnit, Target, is_bound, matrix_unit
from tiledsl.capability.matching import widening
from tiledsl.codegen.gpu.compression import Repacked, compress
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.codegen.gpu.swapping import carry_transposed
from tiledsl.errors import Diagnostic, KernelError
from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import ONE, Sym
from tiledsl.ir.traversal import rewrite, walk

Driven = Callable[[MatrixUnit], MatrixUnit | None]


def assign_units(
    kernel: ops.Kernel,
    target: Target,
    driven: Driven,
    only_bound: bool,
    odd_blocks: Collection[Sym],
) -> ops.Kernel:
    """With `only_bound`, a product gets a unit only if its `requires` insists on one.

    `odd_blocks` are as `Repacked` takes them.
    """
    usable = replace(target, matrix_units=tuple(filter(driven, target.matrix_units)))
    # The language has turned each product whose sparse factor stood on the right.
    if any(isinstance(op, ops.Dot) and op.sparse for op in walk(kernel.body)):
        kernel = replace(kernel, body=carry_transposed(kernel.body))
    repacked = Repacked(kernel, odd_blocks)

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Dot) or (only_bound and not is_bound(op, target)):
            return None
        # To take a factor apart in the program costs more than a sparse unit saves.
        if op.sparse and not repacked.serves(op.a):
            dense = replace(op, sparse=False)
            op = dense if matrix_unit(dense, usable) or not is_bound(dense, target) else op
        return placed(op)

    def placed(op: ops.Dot) -> list[ops.Op] | None:
        unit = matrix_unit(op, usable) or matrix_unit(op, target)
        is_matrix = op.result.rank == 2 and ONE not in (*op.a.shape, *op.b.shape)
        if dtype := widening(op, usable):
            b = Builder(op.at)
            wide = replace(op, a=b.cast(op.a, dtype), b=b.cast(op.b, dtype))
            return [*b.ops, *(placed(wide) or [wide])]
        if unit and is_matrix and (used := driven(unit)):
            return _on_unit(op, used)
        if unit and is_bound(op, target):
            raise _refusal(kernel, op, unit, target, is_matrix)
        return None

    return compress(replace(kernel, body=rewrite(kernel.body, rule)), odd_blocks)


def _loses_bits(op: ops.Dot, unit: MatrixUnit) -> bool:
    return unit.precision is ops.Precision.FAST and op.precision is not ops.Precision.FAST


def _on_unit(op: ops.Dot, unit: MatrixUnit) -> list[ops.Op]:
    b = Builder(op.at)
    if not _loses_bits(op, unit):
        b.add(UnitDot(op.result, op.a, op.b, op.acc, sparse=unit.sparse, unit=unit))
        return b.ops
    # The unit is required, but drops low bits of a sum, so the blocks are added up outside it.
    zeros = b.constant(0, op.acc.dtype, op.acc.shape)
    b.add(UnitDot(part := replace(op.result), op.a, op.b, zeros, sparse=unit.sparse, unit=unit))
    return b.defining(op.result, b.map(primitives.ADD, op.acc, part))


def _refusal(
    kernel: ops.Kernel, dot: ops.Dot, unit: MatrixUnit, target: Target, is_matrix: bool
) -> KernelError:
    instruction = "sparse " * unit.sparse + "x".join(map(str, unit.shape))
    cause = f"tiledsl does not emit {target}'s {instruction} instruction for {unit.a}"
    advice = "drop the unit from requires, to get multiply-adds"
    if not is_matrix:
        cause, advice = (
            "its operands are vectors or batches",
            f"multiply one pair of matrices at a time, or {advice}",
        )
    message = f"this dot must use {' and '.join(dict.fromkeys(dot.requires))}, but {cause}"
    found = Diagnostic(
        "capability", message, dot.at, kernel=kernel.name, target=target.name, help=advice
    )
    return KernelError([found])
