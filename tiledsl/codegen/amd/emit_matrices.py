"""Spells MFMA and WMMA as LLVM's intrinsics, whose names and types differ between generations."""

from __future__ import annotations

from tiledsl.capability import Family
from tiledsl.codegen.amd.instructions import MatrixProduct
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.types import (
    BFLOAT,
    HALF,
    I1,
    I16,
    I32,
    Int,
    Type,
    Value,
    Vector,
    constant,
    held_as,
)
from tiledsl.ir.dtypes import DType, Kind, bf16, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16

_BYTE_FLOATS: dict[DType, str] = {
    f8e4m3: "fp8",
    f8e4m3fnuz: "fp8",
    f8e5m2: "bf8",
    f8e5m2fnuz: "bf8",
}


def emit_product(f: Function, op: MatrixProduct, a: Value, b: Value, c: Value) -> Value:
    """Each of `a`, `b` and `c` is a vector of the operand's registers."""
    suffix, type_ = _mfma_form(op) if op.family is Family.MFMA else _wmma_form(op)
    name = _stem(op) + suffix
    a, b = (f.cast("bitcast", factor, type_) for factor in (a, b))
    if op.family is Family.MFMA:
        no_broadcast = [constant(I32, 0)] * 3
        return f.intrinsic(name, c.type, a, b, c, *no_broadcast)
    arguments = [a, b, c]
    if op.a_dtype.is_integer:
        signs = [constant(I1, dtype.kind is Kind.SIGNED) for dtype in (op.a_dtype, op.b_dtype)]
        clamp = constant(I1, False)
        arguments = [signs[0], a, signs[1], b, c, clamp]
    return f.intrinsic(name, c.type, *arguments, overloads=[c.type, type_])


def emit_sparse(
    f: Function, op: MatrixProduct, a: Value, b: Value, c: Value, places: Value
) -> Value:
    name, element = f"{_stem(op)}.{op.a_dtype}", HALF if op.a_dtype is f16 else I16
    a = f.cast("bitcast", a, Vector(element, 2 * len(op.a)))
    b = f.cast("bitcast", b, Vector(element, 2 * len(op.b)))
    if op.family is Family.MFMA:
        lowest_byte = [constant(I32, 0)] * 2
        return f.intrinsic(name, c.type, a, b, c, places, *lowest_byte)
    overloads = [c.type, a.type, b.type, I16]
    return f.intrinsic(name, c.type, a, b, c, f.resize(places, I16), overloads=overloads)


def _stem(op: MatrixProduct) -> str:
    return op.mnemonic.replace("v_", "amdgcn_", 1).replace("_", ".")


def _mfma_form(op: MatrixProduct) -> tuple[str, Type]:
    """The end of the name, and the type of a factor. The older names have no dot before it."""
    dtype, words = op.a_dtype, len(op.a)
    if dtype in _BYTE_FLOATS:
        return _byte_floats(op), Int(32 * words)
    if dtype.is_integer:
        return "." * (words > 1) + "i8", Vector(I32, words) if words > 2 else Int(32 * words)
    if dtype is f16:
        return "." * (words > 2) + "f16", Vector(HALF, 2 * words)
    if dtype is bf16:
        return (".bf16", Vector(BFLOAT, 8)) if words > 2 else ("bf16.1k", Vector(I16, 4))
    return (".xf32", Vector(held_as(dtype), words)) if op.tf32 else (dtype.name, held_as(dtype))


def _wmma_form(op: MatrixProduct) -> tuple[str, Type]:
    dtype, words = op.a_dtype, len(op.a)
    if dtype.bits == 16:
        return f".{dtype}", Vector(HALF if dtype is f16 else I16, 2 * words)
    return ".iu8" if dtype.is_integer else _byte_floats(op), Vector(I32, words)


def _byte_floats(op: MatrixProduct) -> str:
    return f".{_BYTE_FLOATS[op.a_dtype]}.{_BYTE_FLOATS[op.b_dtype]}"
