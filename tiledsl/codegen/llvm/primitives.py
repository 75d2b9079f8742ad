"""The core primitives as LLVM instructions, on scalars and on vectors."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.types import FLOAT, HALF, I1, I16, Value, constant, held_as, zero
from tiledsl.errors import CompilerError
from tiledsl.ir import primitives as p
from tiledsl.ir.dtypes import DType, Kind, bool_, f16, f32
from tiledsl.ir.primitives import Primitive

# Each table gives the name for floats, for signed integers, and for unsigned ones and bools.
_OPCODES = {
    p.ADD: ("fadd", "add", "add"),
    p.SUB: ("fsub", "sub", "sub"),
    p.MUL: ("fmul", "mul", "mul"),
    p.DIV: ("fdiv", "", ""),
    p.QUOTIENT: ("", "sdiv", "udiv"),
    p.REMAINDER: ("", "srem", "urem"),
    p.SHL: ("", "shl", "shl"),
    p.SHR: ("", "ashr", "lshr"),
    p.AND: ("", "and", "and"),
    p.OR: ("", "or", "or"),
    p.XOR: ("", "xor", "xor"),
}
_PREDICATES = {
    p.EQ: ("oeq", "eq", "eq"),
    p.NE: ("une", "ne", "ne"),
    p.LT: ("olt", "slt", "ult"),
    p.LE: ("ole", "sle", "ule"),
}
_INTRINSICS = {
    p.FMA: ("fma", "", ""),
    p.SQRT: ("sqrt", "", ""),
    p.FLOOR: ("floor", "", ""),
    p.CEIL: ("ceil", "", ""),
    p.ROUND: ("roundeven", "", ""),
    p.MAXIMUM: ("maximum", "smax", "umax"),
    p.MINIMUM: ("minimum", "smin", "umin"),
}


def emit_primitive(
    f: Function,
    primitive: Primitive,
    operands: Sequence[Value],
    source: DType,
    result: DType,
    *,
    contract: bool = False,
) -> Value:
    """Applies `primitive` to operands with equal numbers of lanes, the last a `source`.

    Elements are as `types.held_as` says. Narrow floats can only be selected and bitcast, and
    `f16` cast to and from `f32`. `contract` lets LLVM fuse a multiply into an add.
    """
    x = operands[-1]
    if primitive is p.SELECT:
        return f.select(*operands)
    if primitive is p.BITCAST:
        return f.cast("bitcast", x, held_as(result).like(x.type))
    if primitive is p.CAST:
        return _cast(f, x, source, result)
    if source.is_narrow_float or source.bits < 8:
        raise CompilerError(f"{primitive} on {source} reached LLVM")
    column = 0 if source.is_float else 1 if source.kind is Kind.SIGNED else 2
    if primitive in _OPCODES:
        flags = " contract" * (contract and source.is_float)
        return f.binary(_OPCODES[primitive][column] + flags, *operands)
    if primitive in _PREDICATES:
        return f.compare(_PREDICATES[primitive][column], *operands)
    if primitive in _INTRINSICS:
        return f.lanewise(_INTRINSICS[primitive][column], *operands)
    if primitive is p.NOT:
        return f.binary("xor", x, -1)
    if primitive is p.NEG:
        return f.fneg(x) if source.is_float else f.sub(zero(x.type), x)
    if primitive is p.ABS:
        if source.kind is Kind.SIGNED:
            return f.lanewise("abs", x, constant(I1, False))
        return f.lanewise("fabs", x) if source.is_float else x
    raise CompilerError(f"{primitive} is not a core primitive")


def _cast(f: Function, x: Value, source: DType, result: DType) -> Value:
    to = held_as(result).like(x.type)
    if source is result:
        return x
    if (source, result) == (f16, f32):
        return f.cast("fpext", f.cast("bitcast", x, HALF.like(to)), FLOAT.like(to))
    if (source, result) == (f32, f16):
        return f.cast("bitcast", f.cast("fptrunc", x, HALF.like(to)), I16.like(to))
    if any(dtype.is_narrow_float or dtype.bits < 8 for dtype in (source, result)):
        raise CompilerError(f"a cast from {source} to {result} reached LLVM")
    if result is bool_:
        return f.compare("une" if source.is_float else "ne", x, 0)
    if source.is_float and result.is_float:
        return f.cast("fpext" if result.bits > source.bits else "fptrunc", x, to)
    if source.is_float:
        name = "fptosi.sat" if result.kind is Kind.SIGNED else "fptoui.sat"
        return f.intrinsic(name, to, x, overloads=[to, x.type])
    signed = source.kind is Kind.SIGNED
    if result.is_float:
        return f.cast("sitofp" if signed else "uitofp", x, to)
    return f.resize(x, to.scalar, signed=signed)
