"""Prints lane IR as LLVM for NVPTX.

Memory accesses are inline PTX. LLVM has no predicated access, and a branch around each would keep
ptxas from issuing many loads before it waits for the first.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.emit import Emitter
from tiledsl.codegen.gpu.lanes import Address, Instruction, Operand, Space, Special
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module, Parameter
from tiledsl.codegen.llvm.types import (
    FLOAT,
    I1,
    I8,
    I16,
    I32,
    I64,
    PTR,
    Array,
    Int,
    Type,
    Value,
    constant,
    held_as,
    zero,
)
from tiledsl.codegen.nvidia import emit_matrices
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.codegen.nvidia.assembly import Statement, braced
from tiledsl.codegen.nvidia.bit_fields import AND_XOR, PAIR_FMAS
from tiledsl.codegen.nvidia.packing import PtxPacker
from tiledsl.ir.dtypes import DType, Kind, bf16, f16
from tiledsl.ir.ops import AtomicKind
from tiledsl.ir.primitives import Primitive

if TYPE_CHECKING:
    from tiledsl.capability.target import Target

_SPECIALS = {Special.THREAD: "tid", Special.BLOCK: "ctaid", Special.BLOCK_COUNT: "nctaid"}
_TENSOR_MAP = Parameter(PTR, {"nvvm.grid_constant": ""}, byval=Array(I8, 128), align=64)
_SHARED_SPACE = 3


def to_llvm(functions: Sequence[lanes.Function], target: Target, *, contract: bool = True) -> str:
    """A module with one kernel for each function. `contract` lets multiplies fuse into adds."""
    module = Module(target.llvm.triple)
    shared = module.variable("shared", Array(I8, 0), align=1024, space=_SHARED_SPACE)
    for function in functions:
        launch = function.launch
        attributes = {
            "convergent": None,
            "nounwind": None,
            "nvvm.maxntid": str(launch.threads),
            "nvvm.minctasm": str(launch.blocks_per_core),
        }
        parameters: list[Parameter | Type] = [_TENSOR_MAP] * len(launch.tensor_maps)
        parameters += [I64] * launch.words
        f = Function(
            module, launch.symbol, parameters, qualifiers=["ptx_kernel"], attributes=attributes
        )
        PtxEmitter(f, function, shared, target, contract).run()
    return str(module)


def _atomic_operation(kind: AtomicKind, dtype: DType, generation: int) -> str | None:
    """The operation and type of PTX's own atomic, if it has one with NumPy's meaning."""
    bits = 8 * dtype.itemsize
    if kind is AtomicKind.COMPARE_EXCHANGE:
        return f"cas.b{bits}" if bits >= 16 else None
    if kind is AtomicKind.ADD and (dtype is f16 or (dtype is bf16 and generation >= 90)):
        return f"add.noftz.{dtype}"
    if bits < 32:
        return None
    if kind is AtomicKind.EXCHANGE:
        return f"exch.b{bits}"
    if kind is AtomicKind.ADD:
        return f"add.{'f' if dtype.is_float else 'u'}{bits}"
    if kind in (AtomicKind.MAX, AtomicKind.MIN):
        sign = "s" if dtype.kind is Kind.SIGNED else "u"
        return None if dtype.is_float else f"{kind.value}.{sign}{bits}"
    return f"{kind.value}.b{bits}"


def _vector(unit: Int, count: int) -> str:
    """A byte is loaded as unsigned, into a register of 16 bits."""
    return f"{f'.v{count}' * (count > 1)}.{'u' if unit == I8 else 'b'}{unit.bits}"


def _route(op: lanes.Load | lanes.Store) -> str:
    """`cs` marks a line to be evicted first, from both caches."""
    return op.address.space.value + ".cs" * op.streaming


def _zeroed(outputs: Sequence[str], bits: int) -> str:
    return "".join(f"mov.b{bits} {output}, 0; " for output in outputs)


class PtxEmitter(Emitter):
    packing = PtxPacker
    narrowest_swap = I16

    def __init__(
        self, f: Function, function: lanes.Function, shared: Value, target: Target, contract: bool
    ) -> None:
        maps = len(function.launch.tensor_maps)
        super().__init__(f, function, f.parameters[maps:], contract)
        self._tensor_maps = f.parameters[:maps]
        self.shared = f.cast("ptrtoint", shared, I32)
        self.generation = int(re.sub(r"\D", "", target.llvm.cpu))
        """The number by which the PTX ISA says which chips have an instruction."""

    def run(self) -> None:
        if self.generation >= 90:
            self._await_earlier_grids()
        super().run()

    def _await_earlier_grids(self) -> None:
        """Lets a launch overlap the end of the one before. After an ordinary one it does nothing.

        The loop runs once. It keeps `ld.global.nc`, which no barrier orders, behind the wait.
        """
        once = self.f.intrinsic("nvvm.read.ptx.sreg.nctaid.z", I32)
        with self.f.loop(0, self.f.resize(once, I64)):
            Statement(self.f).emit("griddepcontrol.wait; griddepcontrol.launch_dependents;")

    def place(self, statement: Statement, address: Address) -> str:
        """An address operand, with as much of it in the instruction as is constant."""
        base, offset = address.base, address.offset
        if address.space is Space.SHARED and isinstance(base, lanes.Immediate):
            value, offset = self.shared, offset + int(base.number)
        elif address.space is Space.SHARED:
            value = self.f.add(self.shared, self.value(base))
        elif -(2**31) <= offset < 2**31:
            value = self.value(base)
        else:
            value, offset = self.f.add(self.value(base), offset), 0
        return f"[{statement.register(value)}+{offset}]"

    def _guard(self, statement: Statement, when: Operand | None) -> str:
        return statement.guard(None if when is None else self.value(when))

    def compute(
        self, primitive: Primitive, operands: Sequence[Value], source: DType, result: DType
    ) -> Value:
        if primitive is AND_XOR:
            s = Statement(self.f, [I32])
            inputs = ", ".join(map(s.register, operands))
            return s.emit(f"lop3.b32 $0, {inputs}, {0xF0 & 0xCC ^ 0xAA};", pure=True)[0]
        if primitive in PAIR_FMAS.values():
            s = Statement(self.f, [I32])
            inputs = ", ".join(map(s.register, operands))
            return s.emit(f"{primitive.name} $0, {inputs};", pure=True)[0]
        if primitive not in ptx.APPROXIMATE:
            return super().compute(primitive, operands, source, result)
        s = Statement(self.f, [FLOAT])
        inputs = ", ".join(map(s.register, operands))
        return s.emit(f"{primitive.name}.f32 $0, {inputs};", pure=True)[0]

    def special(self, which: Special) -> Value:
        return self.f.intrinsic(f"nvvm.read.ptx.sreg.{_SPECIALS[which]}.x", I32)

    def load(self, op: lanes.Load, unit: Int, count: int) -> list[Value]:
        held = Int(max(unit.bits, 16))
        s = Statement(self.f, [held] * count)
        unchanging = op.read_only and op.address.space is Space.GLOBAL
        opcode = f"ld.{_route(op)}{'.nc' * unchanging}{_vector(unit, count)}"
        start = "" if op.when is None else _zeroed(s.outputs, held.bits)
        access = f"{opcode} {braced(s.outputs)}, {self.place(s, op.address)};"
        return s.emit(start + self._guard(s, op.when) + access, pure=unchanging)

    def store(self, op: lanes.Store, unit: Int, values: Sequence[Value]) -> None:
        s, held = Statement(self.f), Int(max(unit.bits, 16))
        opcode = f"st.{_route(op)}{_vector(unit, len(values))}"
        data = s.registers(self.f.resize(value, held) for value in values)
        s.emit(f"{self._guard(s, op.when)}{opcode} {self.place(s, op.address)}, {data};")

    def shuffle(self, op: lanes.Shuffle, word: Value) -> Value:
        name = f"nvvm.shfl.sync.{'bfly' if op.butterfly else 'idx'}.i32"
        lane, all_lanes, last = self.value(op.lane), constant(I32, -1), constant(I32, 31)
        return self.f.intrinsic(name, I32, all_lanes, word, self.f.resize(lane, I32), last)

    def atomic(self, op: lanes.Atomic) -> Value | None:
        dtype, type_ = op.result.dtype, held_as(op.result.dtype)
        operation = _atomic_operation(op.kind, dtype, self.generation)
        if operation is None:
            return None
        swaps = op.kind in (AtomicKind.EXCHANGE, AtomicKind.COMPARE_EXCHANGE)
        answers = swaps or self.is_read(op.result)
        s = Statement(self.f, [type_] * answers)
        inputs = self.values([op.value] if op.expected is None else [op.expected, op.value])
        listed = ", ".join([*s.outputs, self.place(s, op.address), *map(s.register, inputs)])
        start = "" if op.when is None else _zeroed(s.outputs, dtype.bits)
        where = "cta.shared" if op.address.space is Space.SHARED else "gpu.global"
        opcode = f"{'atom' if answers else 'red'}.relaxed.{where}.{operation}"
        old = s.emit(f"{start}{self._guard(s, op.when)}{opcode} {listed};")
        return old[0] if answers else zero(type_)

    def peek(self, address: Value, unit: Int) -> Value:
        s = Statement(self.f, [unit])
        return s.emit(f"ld.relaxed.gpu.global.b{unit.bits} $0, [{s.register(address)}];")[0]

    def swap(self, address: Value, expected: Value, new: Value, when: Value) -> Value:
        assert isinstance(new.type, Int)
        s, bits = Statement(self.f, [new.type]), new.type.bits
        listed = f"$0, [{s.register(address)}], {s.register(expected)}, {s.register(new)}"
        opcode = f"atom.relaxed.gpu.global.cas.b{bits}"
        return s.emit(f"{_zeroed(s.outputs, bits)}{s.guard(when)}{opcode} {listed};")[0]

    def own(self, instruction: Instruction) -> None:
        s = Statement(self.f)
        if isinstance(instruction, ptx.Elect):
            s = Statement(self.f, [I1])
            self.define([instruction.result], s.emit("elect.sync _|$0, -1;", convergent=True))
        elif (template := self._for_a_warp(s, instruction)) is not None:
            s.emit(template, convergent=True)
        elif (template := self._for_a_thread(s, instruction)) is not None:
            s.emit(template)
        else:
            emit_matrices.emit(self, instruction)

    def _for_a_warp(self, s: Statement, op: Instruction) -> str | None:
        match op:
            case lanes.Barrier(number, threads, wait):
                which = s.integer(self.value(number))
                return f"bar.{'sync' if wait else 'arrive'} {which}, {threads};"
            case lanes.WarpBarrier():
                return "bar.warp.sync -1;"
            case ptx.SetMaxRegisters(count, increase):
                return f"setmaxnreg.{'inc' if increase else 'dec'}.sync.aligned.u32 {count};"
            case ptx.WgmmaCommit():
                return "wgmma.commit_group.sync.aligned;"
        return None

    def _for_a_thread(self, s: Statement, op: Instruction) -> str | None:
        match op:
            case lanes.AtomicRun(address, values, when):
                dtype, data = values[0].dtype, s.registers(self.values(values))
                kind = f"add{'.noftz' * (dtype.bits == 16)}.v{len(values)}.{dtype}"
                opcode = f"red.relaxed.gpu.global.{kind}"
                return f"{self._guard(s, when)}{opcode} {self.place(s, address)}, {data};"
            case ptx.MbarrierInit(barrier, arrivals):
                # The copy engine signals the barrier through another proxy than this store's.
                init = f"mbarrier.init.shared::cta.b64 {self.place(s, barrier)}, {arrivals};"
                return init + " fence.mbarrier_init.release.cluster;"
            case ptx.MbarrierArrive(barrier, size, when):
                opcode = f"mbarrier.arrive{'.expect_tx' * (size > 0)}.shared::cta.b64"
                listed = f"_, {self.place(s, barrier)}{f', {size}' * (size > 0)}"
                return f"{self._guard(s, when)}{opcode} {listed};"
            case ptx.MbarrierWait(barrier, parity):
                listed = f"over, {self.place(s, barrier)}, {s.integer(self.value(parity))}"
                attempt = f"mbarrier.try_wait.parity.shared::cta.b64 {listed};"
                return f"{{ .reg .pred over; again: {attempt} @!over bra again; }}"
            case ptx.FenceAsyncProxy():
                return "fence.proxy.async.shared::cta;"
            case ptx.TmaLoad(destination, tensor_map, corner, barrier):
                route = "shared::cluster.global.mbarrier::complete_tx::bytes"
                box, signal = self._box(s, tensor_map, corner), self.place(s, barrier)
                listed = f"{self.place(s, destination)}, {box}, {signal}"
                return f"cp.async.bulk.tensor.{len(corner)}d.{route} {listed};"
            case ptx.TmaStore(source, tensor_map, corner):
                listed = f"{self._box(s, tensor_map, corner)}, {self.place(s, source)}"
                return (
                    f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group {listed};"
                )
            case ptx.TmaStoreCommit():
                return "cp.async.bulk.commit_group;"
            case ptx.TmaStoreWait(pending):
                return f"cp.async.bulk.wait_group.read {pending};"
            case ptx.PrefetchTensorMap(tensor_map):
                return f"prefetch.tensormap [{s.register(self._tensor_maps[tensor_map])}];"
            case ptx.CopyAsync(destination, source, size, valid):
                # Only whole 16 bytes can go past the first cache.
                opcode = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global"
                ends = f"{self.place(s, destination)}, {self.place(s, source)}"
                return f"{opcode} {ends}, {size}, {s.integer(self.value(valid))};"
            case ptx.CopyAsyncCommit():
                return "cp.async.commit_group;"
            case ptx.CopyAsyncArrive(barrier):
                return f"cp.async.mbarrier.arrive.noinc.shared.b64 {self.place(s, barrier)};"
            case ptx.CopyAsyncWait(pending):
                return f"cp.async.wait_group {pending};"
        return None

    def _box(self, s: Statement, tensor_map: int, corner: Sequence[Operand]) -> str:
        return f"[{s.register(self._tensor_maps[tensor_map])}, {s.registers(self.values(corner))}]"
