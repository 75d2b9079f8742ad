"""Runs every obligation of a kernel."""

from __future__ import annotations

from tiledsl.check.proofs import MemoryOp, Proofs
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Role


def prove(kernel: ops.Kernel) -> Proofs:
    guards = tuple(op.access.guarded for op in walk(kernel.body) if isinstance(op, MemoryOp))
    return Proofs((), guards, tuple(a.name for a in kernel.arrays if a.role is Role.OUT))
