"""Converts a few bits of an integer to a float without the conversion unit, which is slow.

The bits stay where they are, and become the low digits of a float that is then subtracted from:

    %1 = shl %0, 24
    %2 = shr %1, 28            =>    %4 = (%0 & 0xf0) ^ (the bits of 2**19 + 8)
    %3 = cast f32 %2                 %3 = %4 - (2**19 + 8)
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import LaneBuilder, integer
from tiledsl.codegen.gpu.lanes import Compute, Immediate, Operand, Register
from tiledsl.frozen import frozen
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, Kind, bf16, f16, f32, u32
from tiledsl.ir.primitives import INTEGERS, Elements, Primitive

AND_XOR = Primitive("and_xor", 3, INTEGERS, lambda word, mask, flips: word & mask ^ flips)
"""One `lop3`."""
_DIGITS, _HALF_WORD = 23, 16
_PAIR_DIGITS: dict[DType, int] = {f16: 10, bf16: 7}
_BOTH_HALVES = 0x10001


def _pair_fma(dtype: DType) -> Primitive:
    def meaning(*words: Elements) -> Elements:
        arrays = np.broadcast_arrays(*words)
        halves = (np.array(x, ndmin=1).view(dtype.numpy).astype(np.float64) for x in arrays)
        x, y, z = halves
        return np.asarray((x * y + z).astype(dtype.numpy).view(np.uint32).reshape(arrays[0].shape))

    return Primitive(f"fma.rn.{dtype}x2", 3, INTEGERS, meaning)


PAIR_FMAS = {dtype: _pair_fma(dtype) for dtype in _PAIR_DIGITS}
"""On the two floats in each of three words."""


@frozen()
class _Field:
    """The number that some bits of `word` stand for, shifted left by `shift`."""

    word: Register
    start: int
    width: int
    signed: bool
    shift: int = 0


def convert_fields(body: lanes.Body, fields: dict[Operand, _Field] | None = None) -> lanes.Body:
    fields = {} if fields is None else fields
    kept: list[lanes.Instruction] = []
    for op in body:
        match op:
            case lanes.If() | lanes.While():
                op = lanes.map_bodies(op, partial(convert_fields, fields=fields))
            case Compute(result, primitive, (source, *rest)) if given := _field(source, fields):
                if primitive is prim.CAST and result.dtype is f32:
                    if given.width <= 8 and not given.shift:
                        fields[result] = given
                        kept += _as_float(result, given)
                        continue
                elif result.dtype.is_integer and (made := _after(op, given, rest)):
                    fields[result] = made
            case lanes.Pack(result, parts, DType() as dtype) if all(x in fields for x in parts):
                if pair := _as_pair(result, fields[parts[0]], fields[parts[1]], dtype):
                    kept += pair
                    continue
        kept.append(op)
    return tuple(kept)


def _field(operand: Operand, fields: dict[Operand, _Field]) -> _Field | None:
    dtype = operand.dtype
    if not isinstance(operand, Register) or operand.variable or not dtype.is_integer:
        return None
    whole = _Field(operand, 0, dtype.bits, dtype.kind is Kind.SIGNED)
    return fields.get(operand, whole) if 8 <= dtype.bits <= 32 else None


def _after(op: Compute, given: _Field, rest: list[Operand]) -> _Field | None:
    """What an integer operation makes of a field, if that is one again."""
    bits, is_signed = op.result.dtype.bits, op.result.dtype.kind is Kind.SIGNED
    count = int(rest[0].number) if len(rest) == 1 and isinstance(rest[0], Immediate) else None

    def wrapped(field: _Field) -> _Field | None:
        if field.shift + field.width < bits:
            return field if is_signed or not field.signed else None
        width = bits - field.shift
        return replace(field, width=width, signed=is_signed) if width > 0 else None

    if op.primitive in (prim.CAST, prim.BITCAST):
        return wrapped(given)
    if count is None or count < 0:
        return None
    if op.primitive is prim.SHL:
        return wrapped(replace(given, shift=given.shift + count))
    if op.primitive is prim.SHR and 0 <= (lost := count - given.shift) < given.width:
        return _Field(given.word, given.start + lost, given.width - lost, given.signed)
    is_low_mask = op.primitive is prim.AND and count & (count + 1) == 0 and not given.shift
    if is_low_mask and 0 < count.bit_length() <= given.width:
        return _Field(given.word, given.start, count.bit_length(), False)
    return None


def _as_float(result: Register, field: _Field) -> list[lanes.Instruction]:
    word, start = Register(u32), field.start
    steps: list[lanes.Instruction] = [Compute(word, prim.CAST, (field.word,))]
    if start + field.width > _DIGITS:
        steps.append(Compute(upper := Register(u32), prim.SHR, (word, integer(_HALF_WORD, u32))))
        word, start = upper, start - _HALF_WORD
    # Flipping the sign bit adds half the range.
    bias = np.float32(2 ** (_DIGITS - start) + (field.signed << field.width - 1))
    mask, flips = integer((1 << field.width) - 1 << start, u32), integer(int(bias.view("u4")), u32)
    return [
        *steps,
        Compute(digits := Register(u32), AND_XOR, (word, mask, flips)),
        Compute(biased := Register(f32), prim.BITCAST, (digits,)),
        Compute(result, prim.SUB, (biased, Immediate(f32, float(bias)))),
    ]


def _as_pair(
    result: Register, low: _Field, high: _Field, dtype: DType
) -> list[lanes.Instruction] | None:
    """Fields of bytes are converted two at a time, in the halves of one word."""
    digits, width = _PAIR_DIGITS[dtype], low.width
    is_alike = (high.width, high.signed) == (width, low.signed)
    if not is_alike or width > digits or any(f.word.dtype.bits != 8 for f in (low, high)):
        return None
    b = LaneBuilder()
    lower, upper = (b.compute(prim.AND, b.cast(f.word, u32), 255) for f in (low, high))
    shift = 1 << _HALF_WORD - high.start
    if low.word is high.word and not low.start:
        both = b.times(lower, 1 + shift)
    else:
        both = b.plus(b.compute(prim.SHR, lower, low.start), b.times(upper, shift))

    def twice(number: float) -> int:
        return int(np.array(number, dtype.numpy).view(np.uint16)) * _BOTH_HALVES

    bias = 2**digits + (low.signed << width - 1)
    biased = b.compute(AND_XOR, both, ((1 << width) - 1) * _BOTH_HALVES, twice(bias))
    operands = biased, integer(twice(1), u32), integer(twice(-bias), u32)
    return [*b.body, Compute(result, PAIR_FMAS[dtype], operands)]
