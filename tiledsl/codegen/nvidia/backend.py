"""Compiles for NVIDIA's GPUs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tiledsl import numerics
from tiledsl.capability import Family, MatrixUnit, Target
from tiledsl.capability.named import ASYNC_COPY, FP8
from tiledsl.codegen.backend import Code, Plan
from tiledsl.codegen.gpu.backend import GpuBackend
from tiledsl.codegen.gpu.coarse import Approximations
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.passes import Chip
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia import tables
from tiledsl.codegen.nvidia.block import NvidiaBlock
from tiledsl.codegen.nvidia.emit import to_llvm
from tiledsl.codegen.nvidia.tma import CopyEngine
from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32
from tiledsl.ir.types import Value

_APPROXIMATIONS = Approximations(nv.EX2, nv.EX2_FTZ, nv.RCP_FTZ)
_NATIVE = {numerics.EXP2: nv.EX2, numerics.RSQRT: nv.RSQRT, numerics.ROUGH_DIV: nv.DIV_FULL}


class NvidiaBackend(GpuBackend):
    block_builder = NvidiaBlock

    @staticmethod
    def driven(unit: MatrixUnit) -> MatrixUnit | None:
        """A warp takes 32 bytes from each of 16 rows of the left factor: on Turing, in pieces."""
        if unit.acc.bits != 32 or unit.a.bits < 8:
            return None
        bits = unit.k * unit.a.bits // (2 if unit.sparse else 1)
        match unit.family, unit.m, bits:
            case (Family.WGMMA, 64, 256) | (Family.MMA, 16, 256):
                return unit
            case Family.MMA, 8 | 16, 128 if not unit.sparse:
                return replace(unit, m=16)
        return None

    def chip(self, facts: Facts, target: Target) -> Chip:
        converted = (f16, bf16, f8e4m3, f8e5m2) if target.has(FP8) else (f16, bf16)
        return Chip(
            partial(_native, converted),
            _APPROXIMATIONS,
            CopyEngine(facts, target),
            target.warp_size,
            prefetches=not target.has(ASYNC_COPY),
            atomic_bits=target.atomic_bits,
        )

    def compile(self, plan: Plan, target: Target) -> Code:
        functions = self.lower(plan, target)
        llvm = to_llvm(functions, target)
        ptx = compile_module(llvm, target.llvm, quick=True).asm
        return Code(llvm, ptx, ptx.encode(), [function.launch.to_json() for function in functions])


def _native(converted: tuple[DType, ...], b: Builder, op: ops.Map) -> Value | None:
    """`converted` are the narrow floats that one instruction casts to and from `f32`."""
    source, dtype = op.operands[0].dtype, op.result.dtype
    if op.primitive is primitives.CAST and {source, dtype} in [{f32, each} for each in converted]:
        return b.cast(op.operands[0], dtype)
    if op.primitive in _NATIVE and dtype is f32:
        return b.map(_NATIVE[op.primitive], *op.operands)
    return tables.widened(b, op)
