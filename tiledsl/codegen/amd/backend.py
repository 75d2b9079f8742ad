"""Compiles for AMD's GPUs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from tiledsl import numerics
from tiledsl.capability import Target
from tiledsl.codegen.amd import instructions as amd
from tiledsl.codegen.amd import matrices
from tiledsl.codegen.amd.emit import to_llvm
from tiledsl.codegen.amd.linker import link
from tiledsl.codegen.backend import Code, Plan, Problem
from tiledsl.codegen.gpu import operands
from tiledsl.codegen.gpu.backend import GpuBackend
from tiledsl.codegen.gpu.block import BlockBuilder
from tiledsl.codegen.gpu.coarse import Approximations
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.passes import Chip
from tiledsl.codegen.gpu.staged import Await, Issue, Pack, PaddedAccess, Stage, while_staged
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.errors import KernelError
from tiledsl.forks import cached_property
from tiledsl.ir import ops, primitives
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import DType, bf16, f16, f32
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Value

_APPROXIMATIONS = Approximations(amd.EXP2, amd.EXP2_FTZ, amd.RCP_FTZ)


class _NoEngine:
    """There is one barrier, for the whole block, so its threads do their own copying."""

    has_rings = has_producer = False

    def is_box(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> bool:
        return False

    def reads_transposed(self, dtype: DType) -> bool:
        return False


class _AmdBlock(BlockBuilder):
    @cached_property
    def _occupied(self) -> set[ops.Op]:
        return set(while_staged(self._grid.consumer))

    def _extension(self, ctx: Context, op: ops.Op) -> bool:
        # With as little as 64 KiB, the factors' buffers must double as scratch memory.
        ctx.memory.vacant = op not in self._occupied
        match op:
            case Stage():
                operands.stage(ctx, op, None)
            case Pack():
                operands.pack(ctx, op)
            case Issue():
                matrices.issue(ctx, op)
            case Await((result,), (value,)):
                ctx[result] = ctx[value]
            case _:
                return False
        return True


class AmdBackend(GpuBackend):
    block_builder = _AmdBlock
    driven = staticmethod(matrices.turned)

    def __init__(self) -> None:
        self._fitting: WeakKeyDictionary[ops.Kernel, dict[tuple[str, Target], bool]]
        self._fitting = WeakKeyDictionary()

    def plan(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> Plan:
        """Scratch memory is only estimated, and there is no ring to give way, so blocks must."""
        plan = super().plan(kernel, target, problem, pins)
        for quarters in (3, 2, 1):
            if self._fits(plan, target):
                break
            smaller = replace(target, shared_memory=target.shared_memory * quarters // 4)
            try:
                plan = super().plan(kernel, smaller, problem, pins)
            except KernelError:
                # Lowering will refuse the last plan, with the chip's true figure.
                break
        return plan

    def _fits(self, plan: Plan, target: Target) -> bool:
        known, key = self._fitting.setdefault(plan.kernel, {}), (plan.key, target)
        if key not in known:
            try:
                if any(isinstance(op, ops.Dot) for op in walk(plan.kernel.body)):
                    self.lower(plan, target)
                known[key] = True
            except KernelError:
                known[key] = False
        return known[key]

    def chip(self, facts: Facts, target: Target) -> Chip:
        return Chip(_native, _APPROXIMATIONS, _NoEngine(), target.warp_size, prefetches=True)

    def compile(self, plan: Plan, target: Target) -> Code:
        functions = self.lower(plan, target)
        llvm = to_llvm(functions, target)
        made = compile_module(llvm, target.llvm, asm=False, binary=True, quick=True, reloc="pic")
        return Code(llvm, "", made.binary, [function.launch.to_json() for function in functions])

    def assembly(self, code: Code, target: Target) -> str:
        return compile_module(code.llvm, target.llvm, quick=True, reloc="pic").asm

    def loadable(self, code: Code) -> bytes:
        return link(code.binary)


def _native(b: Builder, op: ops.Map) -> Value | None:
    source, dtype = op.operands[0].dtype, op.result.dtype
    if op.primitive is primitives.CAST and {source, dtype} in ({f32, f16}, {f32, bf16}):
        return b.cast(op.operands[0], dtype)
    if op.primitive is numerics.EXP2 and dtype is f32:
        return b.map(amd.EXP2, *op.operands)
    return None
