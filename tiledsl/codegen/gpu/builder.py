"""Appends lane instructions. It folds integer arithmetic, and never computes one thing twice."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.lanes import Immediate, Operand, Register
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import (
    DType,
    bf16,
    bool_,
    f16,
    f32,
    i32,
    i64,
    integer_range,
    u32,
    unsigned_like,
)
from tiledsl.ir.primitives import Form, Primitive

TRUE, FALSE = Immediate(bool_, True), Immediate(bool_, False)
_NEUTRAL = {prim.ADD: 0, prim.MUL: 1, prim.OR: 0, prim.XOR: 0}
_NEUTRAL_ON_RIGHT = {**_NEUTRAL, prim.SUB: 0, prim.SHL: 0, prim.SHR: 0, prim.QUOTIENT: 1}
_SAFE_BITS = (1 << 30) - 1


def _lowest(mask: int) -> int:
    return mask & -mask


def integer(number: int, dtype: DType) -> Immediate:
    """`number`, wrapped to `dtype`."""
    low, high = integer_range(dtype)
    return Immediate(dtype, (number - low) % (high - low + 1) + low)


class LaneBuilder:
    def __init__(self) -> None:
        self.body: list[lanes.Instruction] = []
        self._computed: ChainMap[Hashable, Register] = ChainMap()
        self._writes = 0
        """Counts writes to variables. What was computed from one holds only until the next."""
        self._rounded_from: dict[Operand, tuple[Operand, Hashable]] = {}
        self._selections: dict[Operand, tuple[Operand, ...]] = {}
        self._bits: dict[Operand, tuple[int, int]] = {}
        """Of integers: the bits that are surely set, and those that may be."""

    def add(self, instruction: lanes.Instruction | None) -> None:
        if instruction is None:
            return
        self._writes += any(register.variable for register in written(instruction))
        self.body.append(instruction)

    def _state(self, operands: Sequence[Operand]) -> Hashable:
        return (
            self._writes if any(isinstance(x, Register) and x.variable for x in operands) else None
        )

    def compute(
        self, primitive: Primitive, *given: Operand | int, dtype: DType | None = None
    ) -> Operand:
        """A plain int takes the dtype of the last operand that has one."""
        like = next(x.dtype for x in reversed(given) if not isinstance(x, int))
        operands = tuple(integer(x, like) if isinstance(x, int) else x for x in given)
        dtype = dtype or (bool_ if primitive.form is Form.PREDICATE else like)
        if (folded := _fold(primitive, operands, dtype)) is not None:
            return folded
        bits = self._result_bits(primitive, operands) if dtype.is_integer else None
        if bits and bits[0] == bits[1]:
            return integer(bits[0], dtype)
        # 0.0 and -0.0 are equal in Python, but not as operands.
        names = (repr(x) if isinstance(x, Immediate) else x for x in operands)
        key = primitive, dtype, self._state(operands), *names
        if key not in self._computed:
            self._computed[key] = result = Register(dtype)
            self.body.append(lanes.Compute(result, primitive, operands))
            if bits:
                self._bits[result] = bits
            if primitive is prim.CAST and like is f32 and dtype in (f16, bf16):
                self._rounded_from[result] = operands[0], self._state(operands)
            if primitive is prim.SELECT and self._state(operands) is None:
                self._selections[result] = operands
        return self._computed[key]

    def unmasked(self, value: Operand, filler: Operand) -> tuple[Operand, Operand]:
        """A flag and an operand, such that `value` is `select(flag, operand, filler)`."""
        flag, chosen, other = self._selections.get(value, (TRUE, value, filler))
        return (flag, chosen) if repr(other) == repr(filler) else (TRUE, value)

    def possible_bits(self, value: Operand) -> int:
        """A mask of those that may be set."""
        return self._known_bits(value)[1]

    def _known_bits(self, value: Operand) -> tuple[int, int]:
        if isinstance(value, Immediate):
            return int(value.number), int(value.number)
        return self._bits.get(value, (0, -1))

    def _result_bits(
        self, primitive: Primitive, operands: Sequence[Operand]
    ) -> tuple[int, int] | None:
        """Enough to follow a thread's position, which is made of digits that do not overlap."""
        if any(x.dtype not in (i32, i64) for x in operands):
            return None
        (set_a, may_a), (set_b, may_b) = (self._known_bits(operands[i]) for i in (0, -1))
        is_fixed = isinstance(operands[-1], Immediate)
        if primitive is prim.AND:
            bits = set_a & set_b, may_a & may_b
        elif primitive is prim.ADD and not may_a & may_b:
            bits = set_a | set_b, may_a | may_b
        elif primitive is prim.ADD:
            # Below the first place where both may have a bit, nothing carries.
            low = _lowest(may_a & may_b) - 1
            bits = (set_a | set_b) & low, may_a | may_b | ~low
        elif primitive is prim.MUL and is_fixed and set_b > 0 and set_b.bit_count() == 1:
            bits = set_a * set_b, may_a * set_b
        elif primitive is prim.SHR and is_fixed and 0 <= set_b < 32:
            bits = set_a >> set_b, may_a >> set_b
        else:
            return None
        # Whatever might reach the sign may wrap, so nothing is known from there on.
        return bits if 0 <= bits[1] <= _SAFE_BITS else (bits[0] & _SAFE_BITS, bits[1] | ~_SAFE_BITS)

    def cast(self, value: Operand, dtype: DType) -> Operand:
        return self.compute(prim.CAST, value, dtype=dtype)

    def plus(self, left: Operand | int, right: Operand | int) -> Operand:
        return self.compute(prim.ADD, left, right)

    def times(self, left: Operand | int, right: Operand | int) -> Operand:
        return self.compute(prim.MUL, left, right)

    def divide(self, value: Operand, divisor: Operand | int) -> tuple[Operand, Operand]:
        """The quotient and remainder of a value that is not negative by a positive divisor."""
        if isinstance(divisor, Immediate):
            divisor = int(divisor.number)
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            shifted = self.compute(prim.SHR, value, divisor.bit_length() - 1)
            return shifted, self.compute(prim.AND, value, divisor - 1)
        unsigned = unsigned_like(value.dtype)
        by = divisor if isinstance(divisor, int) else self.cast(divisor, unsigned)
        quotient = self.cast(
            self.compute(prim.QUOTIENT, self.cast(value, unsigned), by), value.dtype
        )
        return quotient, self.compute(prim.SUB, value, self.times(quotient, divisor))

    def select(self, flag: Operand, chosen: Operand | int, other: Operand | int) -> Operand:
        return self.compute(prim.SELECT, flag, chosen, other)

    def every(self, *flags: Operand) -> Operand:
        result: Operand = TRUE
        for flag in flags:
            result = self.compute(prim.AND, result, flag)
        return result

    def pack(self, parts: Sequence[Operand]) -> Operand:
        """Joins 32 bits of elements. A pair that was just rounded is rounded in one instruction."""
        if len(parts) == 1:
            return parts[0]
        wide = [self._rounded_from[part] for part in parts if part in self._rounded_from]
        result = Register(u32)
        if len(wide) == len(parts) and all(state == self._state([x]) for x, state in wide):
            self.add(lanes.Pack(result, tuple(x for x, _ in wide), parts[0].dtype))
        else:
            self.add(lanes.Pack(result, tuple(parts)))
        return result

    def shuffle(self, value: Operand, lane: Operand, butterfly: bool = False) -> Operand:
        self.add(lanes.Shuffle(result := Register(value.dtype), value, lane, butterfly))
        return result

    def special(self, special: lanes.Special, dtype: DType) -> Operand:
        self.add(lanes.ReadSpecial(result := Register(dtype), special))
        return result

    def variables(self, values: Sequence[Operand]) -> tuple[Register, ...]:
        made = tuple(Register(value.dtype, variable=True) for value in values)
        self.assign(made, values)
        return made

    def variable(self, value: Operand) -> Register:
        return self.variables([value])[0]

    def assign(self, variables: Sequence[Register], values: Sequence[Operand]) -> None:
        if pairs := [(a, b) for a, b in zip(variables, values, strict=True) if a is not b]:
            self.add(lanes.Assign(tuple(a for a, _ in pairs), tuple(b for _, b in pairs)))

    @contextmanager
    def nested(self) -> Iterator[list[lanes.Instruction]]:
        outer = self.body, self._computed
        self.body, self._computed = [], self._computed.new_child()
        try:
            yield self.body
        finally:
            self.body, self._computed = outer

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        with self.nested() as body:
            yield
        if condition != FALSE:
            self.body += body if condition == TRUE else [lanes.If(condition, tuple(body))]

    @contextmanager
    def repeat(self, test: Callable[[], Operand]) -> Iterator[None]:
        """Repeats the block while `test`, which is built before it and again at its end, holds."""
        going = self.variable(test())
        with self.nested() as body:
            yield
            self.assign([going], [test()])
        self.body.append(lanes.While(going, tuple(body)))

    @contextmanager
    def counting(
        self, start: Operand, stop: Operand | int, step: Operand | int = 1
    ) -> Iterator[Operand]:
        counter = self.variable(start)
        with self.repeat(lambda: self.compute(prim.LT, counter, stop)):
            yield counter
            self.assign([counter], [self.plus(counter, step)])


def _fold(primitive: Primitive, operands: tuple[Operand, ...], dtype: DType) -> Operand | None:
    first, last = operands[0], operands[-1]
    if primitive is prim.CAST and first.dtype is dtype:
        return first
    if primitive is prim.SELECT and isinstance(first, Immediate):
        return operands[1] if first.number else last
    if dtype.is_float or any(operand.dtype.is_float for operand in operands):
        return None
    known = [np.array(x.number, x.dtype.numpy) for x in operands if isinstance(x, Immediate)]
    if len(known) == len(operands):
        return Immediate(dtype, primitive.evaluate(dtype, *known).item())
    for fixed, other, neutral in ((last, first, _NEUTRAL_ON_RIGHT), (first, last, _NEUTRAL)):
        if isinstance(fixed, Immediate):
            if primitive in (prim.MUL, prim.AND) and not fixed.number:
                return fixed
            if neutral.get(primitive) == fixed.number or (primitive is prim.AND and fixed == TRUE):
                return other
    return None


def written(instruction: lanes.Instruction) -> tuple[Register, ...]:
    result = getattr(instruction, "result", None)
    return getattr(instruction, "results", ()) if result is None else (result,)


def without_dead_code(
    body: Sequence[lanes.Instruction], live: set[Register] | None = None
) -> lanes.Body:
    """Drops computations that nothing reads."""
    live = set() if live is None else live
    kept: list[lanes.Instruction] = []
    for instruction in reversed(body):
        match instruction:
            case lanes.Compute(result) | lanes.Pack(result) | lanes.ReadWord(result) if (
                result not in live
            ):
                continue
            case lanes.If(condition, then, otherwise):
                instruction = lanes.If(
                    condition, without_dead_code(then, live), without_dead_code(otherwise, live)
                )
                _mark(condition, live)
            case lanes.While(_, inner):
                instruction = replace(instruction, body=without_dead_code(inner, live))
            case _:
                _mark(tuple(vars(instruction).values()), live)
        kept.append(instruction)
    return tuple(reversed(kept))


def _mark(item: object, live: set[Register]) -> None:
    if isinstance(item, Register):
        live.add(item)
    elif isinstance(item, tuple):
        for part in item:
            _mark(part, live)
    elif isinstance(item, lanes.Address):
        _mark(item.base, live)
    elif hasattr(item, "__dataclass_fields__") and hasattr(item, "__dict__"):
        _mark(tuple(vars(item).values()), live)
