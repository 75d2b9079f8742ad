"""Prints lane IR as LLVM for AMDGCN. llvmlite cannot assemble inline code, so there is none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from tiledsl.capability import Target
from tiledsl.codegen.amd import instructions as amd
from tiledsl.codegen.amd.emit_matrices import emit_product, emit_sparse
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.emit import Emitter
from tiledsl.codegen.gpu.lanes import (
    Address,
    Immediate,
    Instruction,
    Operand,
    Register,
    Space,
    Special,
)
from tiledsl.codegen.gpu.launch import Launch
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Attributes, Module
from tiledsl.codegen.llvm.types import (
    I8,
    I32,
    I64,
    VOID,
    Array,
    Int,
    Pointer,
    Type,
    Value,
    Vector,
    held_as,
    poison,
    zero,
)
from tiledsl.errors import CompilerError
from tiledsl.ir.dtypes import DType, Kind
from tiledsl.ir.ops import AtomicKind
from tiledsl.ir.primitives import Primitive

_GLOBAL, _SHARED_SPACE = Pointer(1), 3
_CODE_OBJECT_VERSION = 500
_DEVICE = "agent"
_SIMDS = {64: 4, 32: 2}
"""In a core, by the size of a wave."""
_UNUSED_INPUTS = (
    "completion-action", "default-queue", "dispatch-id", "dispatch-ptr", "heap-ptr", "hostcall-ptr",
    "implicitarg-ptr", "lds-kernel-id", "multigrid-sync-arg", "queue-ptr", "workgroup-id-y",
    "workgroup-id-z", "workitem-id-y", "workitem-id-z",
)  # fmt: skip


def to_llvm(functions: Sequence[lanes.Function], target: Target) -> str:
    """A kernel for each function. It takes the launch's words, and then the number of blocks."""
    module = Module(target.llvm.triple)
    module.flag("amdhsa_code_object_version", _CODE_OBJECT_VERSION)
    for function in functions:
        launch = function.launch
        memory = poison(Array(I8, launch.shared_bytes))
        shared = module.variable(f"{launch.symbol}.lds", memory, align=1024, space=_SHARED_SPACE)
        f = Function(
            module,
            launch.symbol,
            [I64] * (launch.words + 1),
            qualifiers=["amdgpu_kernel"],
            attributes=_attributes(launch, target),
        )
        AmdEmitter(f, function, shared, target.warp_size).run()
    return str(module)


def _attributes(launch: Launch, target: Target) -> Attributes:
    resident = launch.threads // target.warp_size * launch.blocks_per_core
    waves = -(-resident // _SIMDS[target.warp_size])
    return {
        "convergent": None,
        "nounwind": None,
        "amdgpu-flat-work-group-size": f"{launch.threads},{launch.threads}",
        # That so many must fit is what bounds the registers of each.
        "amdgpu-waves-per-eu": str(waves),
        # Only a lone wave has room for more than the 256 ordinary registers. Otherwise LLVM would
        # set half of them aside as accumulators, which little else can use.
        **({"amdgpu-agpr-alloc": "0"} if waves > 1 else {}),
        **{f"amdgpu-no-{name}": "" for name in _UNUSED_INPUTS},
    }


def _atomic_operation(kind: AtomicKind, dtype: DType) -> str | None:
    """LLVM's own, if it has one with NumPy's meaning. It loops where the chip has none."""
    if kind in (AtomicKind.MAX, AtomicKind.MIN):
        return None if dtype.is_float else "u" * (dtype.kind is Kind.UNSIGNED) + kind.value
    if kind is AtomicKind.ADD:
        return "fadd" if dtype.is_float else "add"
    return {AtomicKind.EXCHANGE: "xchg", AtomicKind.COMPARE_EXCHANGE: None}.get(kind, kind.value)


def _sums_in_variables(body: lanes.Body) -> dict[Register, tuple[Register, ...]]:
    """For each variable that is assigned a part of a matrix instruction's result, all parts."""
    sums: dict[Register, tuple[Register, ...]] = {}
    for op in lanes.walk(body):
        if isinstance(op, amd.MatrixProduct):
            sums |= dict.fromkeys(op.results, op.results)
        elif isinstance(op, lanes.Assign):
            moves = dict(zip(op.sources, op.results, strict=True))
            for whole in dict.fromkeys(sums[x] for x in op.sources if x in sums):
                copy = tuple(moves[part] for part in whole if part in moves)
                if len(copy) == len(whole) and sums.keys().isdisjoint(copy):
                    sums |= dict.fromkeys(copy, copy)
    return sums


class AmdEmitter(Emitter):
    narrowest_swap = I32

    def __init__(self, f: Function, function: lanes.Function, shared: Value, wave: int) -> None:
        super().__init__(f, function, f.parameters, contract=True)
        self._shared = shared
        self._thread = f.intrinsic("amdgcn.workitem.id.x", I32)
        self._lane = f.binary("and", self._thread, wave - 1)
        self._sums = _sums_in_variables(function.body)

    def _bundles(self, variables: Sequence[Register]) -> list[tuple[Register, ...]]:
        present = set(variables)
        sums = (self._sums.get(variable, (variable,)) for variable in variables)
        pairs = zip(variables, sums, strict=True)
        return list(dict.fromkeys(each if present.issuperset(each) else (v,) for v, each in pairs))

    def joining(self, variables: Sequence[Register]) -> list[Value]:
        """A sum lies in adjacent registers. With a phi for each, LLVM copies it in every loop."""
        bundles = map(self.values, self._bundles(variables))
        return [self.f.join(values) if len(values) > 1 else values[0] for values in bundles]

    def joined(self, variables: Sequence[Register], phis: Sequence[Value]) -> None:
        for bundle, phi in zip(self._bundles(variables), phis, strict=True):
            self.define(bundle, self._parts(phi) if len(bundle) > 1 else [phi])

    def _parts(self, vector: Value) -> list[Value]:
        assert isinstance(vector.type, Vector)
        return [self.f.extract(vector, place) for place in range(vector.type.count)]

    def _pointer(self, address: Address) -> Value:
        f, base = self.f, self.value(address.base)
        if address.space is Space.SHARED:
            return f.offset(self._shared, f.add(base, address.offset))
        return f.offset(f.cast("inttoptr", base, _GLOBAL), address.offset)

    def _guarded(self, when: Operand | None, type_: Type, access: Callable[[], Value]) -> Value:
        """The branch becomes a mask of lanes, and does not wait for the access."""
        if when is None:
            return access()
        return self.f.choose(self.value(when), lambda: [access()], lambda: [zero(type_)])[0]

    def compute(
        self, primitive: Primitive, operands: Sequence[Value], source: DType, result: DType
    ) -> Value:
        if primitive in amd.APPROXIMATE:
            return self.f.lanewise(primitive.name, *operands)
        return super().compute(primitive, operands, source, result)

    def special(self, which: Special) -> Value:
        if which is Special.BLOCK_COUNT:
            return self.f.resize(self.f.parameters[-1], I32)
        if which is Special.BLOCK:
            return self.f.intrinsic("amdgcn.workgroup.id.x", I32)
        return self._thread

    def load(self, op: lanes.Load, unit: Int, count: int) -> list[Value]:
        f, type_, size = self.f, Vector(unit, count), count * unit.bits // 8
        place = self._pointer(op.address)
        return self._parts(self._guarded(op.when, type_, lambda: f.load(type_, place, size)))

    def store(self, op: lanes.Store, unit: Int, values: Sequence[Value]) -> None:
        f = self.f
        with nullcontext() if op.when is None else f.when(self.value(op.when)):
            f.store(f.join(values), self._pointer(op.address), len(values) * unit.bits // 8)

    def shuffle(self, op: lanes.Shuffle, word: Value) -> Value:
        f, lane = self.f, self.f.resize(self.value(op.lane), I32)
        if op.butterfly:
            lane = f.binary("xor", self._lane, lane)
        elif isinstance(op.lane, Immediate):
            return f.lanewise("amdgcn.readlane", word, lane)
        return f.intrinsic("amdgcn.ds.bpermute", I32, f.mul(lane, 4), word)

    def atomic(self, op: lanes.Atomic) -> Value | None:
        f, dtype = self.f, op.result.dtype
        if dtype.bits < 32 or (operation := _atomic_operation(op.kind, dtype)) is None:
            return None
        place, value = self._pointer(op.address), self.value(op.value)
        return self._guarded(
            op.when, held_as(dtype), lambda: f.atomic(operation, place, value, scope=_DEVICE)
        )

    def peek(self, address: Value, unit: Int) -> Value:
        return self.f.atomic_load(unit, self.f.cast("inttoptr", address, _GLOBAL), scope=_DEVICE)

    def swap(self, address: Value, expected: Value, new: Value, when: Value) -> Value:
        f, place = self.f, self.f.cast("inttoptr", address, _GLOBAL)
        return f.choose(
            when,
            lambda: f.compare_exchange(place, expected, new, scope=_DEVICE)[:1],
            lambda: [zero(new.type)],
        )[0]

    def own(self, instruction: Instruction) -> None:
        f = self.f
        match instruction:
            case lanes.Barrier(_, threads, True) if threads == self._function.launch.threads:
                f.fence("release", "workgroup")
                f.intrinsic("amdgcn.s.barrier", VOID)
                f.fence("acquire", "workgroup")
            case amd.MatrixProduct(results, a, b, c):
                left, right, acc = (f.join(self.values(x)) for x in (a, b, c))
                if (places := instruction.places) is None:
                    total = emit_product(f, instruction, left, right, acc)
                else:
                    total = emit_sparse(f, instruction, left, right, acc, self.value(places))
                self.define(results, self._parts(total))
            case _:
                raise CompilerError(f"AMD's GPUs have no such {type(instruction).__name__}")
