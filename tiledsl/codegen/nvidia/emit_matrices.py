"""Prints the instructions that feed and drive the tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tiledsl.codegen.gpu.lanes import Immediate, Instruction, Operand, Register
from tiledsl.codegen.llvm.types import I32, held_as
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.codegen.nvidia.assembly import Statement, braced
from tiledsl.errors import CompilerError
from tiledsl.ir.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32, i8, u8

if TYPE_CHECKING:
    from tiledsl.codegen.nvidia.emit import PtxEmitter

_TYPES: dict[DType, str] = {
    f16: "f16", bf16: "bf16", f32: "tf32", f8e4m3: "e4m3", f8e5m2: "e5m2", i8: "s8", u8: "u8",
}  # fmt: skip
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_DESCRIPTOR_REACH = 2**18


def emit(emitter: PtxEmitter, op: Instruction) -> None:
    match op:
        case ptx.LoadMatrix(results, address, transposed):
            s = _writing(emitter, results)
            opcode = _matrix_move("ldmatrix", len(results), transposed)
            template = f"{opcode} {braced(s.outputs)}, {emitter.place(s, address)};"
        case ptx.StoreMatrix(address, values, transposed):
            s, results = Statement(emitter.f), ()
            opcode = _matrix_move("stmatrix", len(values), transposed)
            template = f"{opcode} {emitter.place(s, address)}, {_words(emitter, s, values)};"
        case ptx.Mma(results):
            s = _writing(emitter, results)
            template = _mma(emitter, s, op)
        case ptx.Wgmma(results):
            s = _writing(emitter, results)
            template = _wgmma(emitter, s, op)
        case ptx.WgmmaFence(results):
            s, template = _writing(emitter, results), "wgmma.fence.sync.aligned;"
            s.tie(emitter.values(results))
        case ptx.WgmmaWait(results, pending, stays):
            # An event for the profiler's counters does nothing else, but ptxas keeps it in place.
            template = f"{'pmevent 0; ' * stays}wgmma.wait_group.sync.aligned {pending};"
            s = _writing(emitter, results)
            s.tie(emitter.values(results))
        case _:
            raise CompilerError(f"{type(op).__name__} cannot be printed as PTX")
    emitter.define(results, s.emit(template, convergent=True))


def _writing(emitter: PtxEmitter, results: Sequence[Register]) -> Statement:
    return Statement(emitter.f, [held_as(result.dtype) for result in results])


def _words(emitter: PtxEmitter, s: Statement, operands: Sequence[Operand]) -> str:
    return s.registers(emitter.f.cast("bitcast", value, I32) for value in emitter.values(operands))


def _matrix_move(name: str, count: int, transposed: bool) -> str:
    return f"{name}.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"


def _sum_type(dtype: DType) -> str:
    return "f32" if dtype.is_float else "s32"


def _metadata(emitter: PtxEmitter, s: Statement, metadata: ptx.Metadata | None) -> list[str]:
    return (
        [s.register(emitter.value(metadata.register)), str(metadata.selector)] if metadata else []
    )


def _mma(emitter: PtxEmitter, s: Statement, op: ptx.Mma) -> str:
    total = _sum_type(op.a_dtype)
    types = f"{total}.{_TYPES[op.a_dtype]}.{_TYPES[op.b_dtype]}.{total}"
    a, b, c = _words(emitter, s, op.a), _words(emitter, s, op.b), s.registers(emitter.values(op.c))
    operands = [braced(s.outputs), a, b, c, *_metadata(emitter, s, op.metadata)]
    # Blackwell is far slower unless it is promised that the places are in order.
    sparse = ".sp" + "::ordered_metadata" * (emitter.generation >= 100) if op.metadata else ""
    return f"mma{sparse}.sync.aligned.{op.shape}.row.col.{types} {', '.join(operands)};"


def _wgmma(emitter: PtxEmitter, s: Statement, op: ptx.Wgmma) -> str:
    setup = _descriptor(emitter, s, "right", op.b)
    if isinstance(op.a, ptx.SharedMatrix):
        setup += _descriptor(emitter, s, "left", op.a)
        a, transposes = "left", [op.a.transposed, op.b.transposed]
    else:
        a, transposes = _words(emitter, s, op.a), [op.b.transposed]
    if isinstance(op.accumulate, Immediate):
        accumulate = str(int(op.accumulate.number))
    else:
        accumulate = s.register(emitter.value(op.accumulate))
    # Sums that are overwritten are not tied, so that their old values need not stay alive.
    if accumulate != "0":
        s.tie(emitter.values(op.results))
    operands = [braced(s.outputs), a, "right", *_metadata(emitter, s, op.metadata), accumulate]
    if op.a_dtype.is_float:
        operands += ["1", "1"]  # Neither operand is negated.
    if op.a_dtype.itemsize == 2:
        operands += [str(int(transposed)) for transposed in transposes]
    variant = f"{op.shape}.{_sum_type(op.a_dtype)}.{_TYPES[op.a_dtype]}.{_TYPES[op.b_dtype]}"
    opcode = f"wgmma.mma_async{'.sp' if op.metadata else ''}.sync.aligned.{variant}"
    instruction = f"{opcode} {', '.join(operands)};"
    return f"{{ .reg .b32 low; .reg .b64 left, right; {setup}{instruction} }}"


def _descriptor(emitter: PtxEmitter, s: Statement, name: str, matrix: ptx.SharedMatrix) -> str:
    """PTX that puts a descriptor in the register `name`.

    All fields count 16 bytes. The constant part is added here, out of LLVM's sight, so that the
    steps of a loop share one register and LLVM hoists no 64-bit value for each of them.
    """
    f, (steps, rest) = emitter.f, divmod(matrix.start.offset, 16)
    # The high bits of a shared address name the block, and a descriptor has no room for them.
    origin = f.add(f.binary("and", emitter.shared, _DESCRIPTOR_REACH - 1), rest)
    start = f.binary("ashr", f.add(origin, emitter.value(matrix.start.base)), 4)
    low = steps + (matrix.leading_offset // 16 << 16)
    high = matrix.stride_offset // 16 | _SWIZZLE_MODES[matrix.swizzle] << 30
    return f"add.s32 low, {s.register(start)}, {low}; mov.b64 {name}, {{low, {high}}}; "
