"""Prints lane IR as LLVM: the part that is the same for every vendor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.lanes import Immediate, Instruction, Operand, Register
from tiledsl.codegen.gpu.packing import Packer
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.primitives import emit_primitive
from tiledsl.codegen.llvm.types import (
    I1,
    I32,
    I64,
    Int,
    Value,
    Vector,
    constant,
    element,
    held_as,
    zero,
)
from tiledsl.errors import CompilerError
from tiledsl.forks import cached_property
from tiledsl.ir import primitives as p
from tiledsl.ir.dtypes import DType, bool_, f32
from tiledsl.ir.ops import AtomicKind

_COMBINE = {
    AtomicKind.ADD: p.ADD,
    AtomicKind.MAX: p.MAXIMUM,
    AtomicKind.MIN: p.MINIMUM,
    AtomicKind.AND: p.AND,
    AtomicKind.OR: p.OR,
    AtomicKind.XOR: p.XOR,
}
_COMBINE_BOOLS = {**_COMBINE, AtomicKind.ADD: p.OR}
_WRITTEN = ("result", "results")


def _written_variables(body: lanes.Body) -> list[Register]:
    written: dict[Register, None] = {}
    for instruction in lanes.walk(body):
        fields = vars(instruction)
        results = (fields["result"],) if "result" in fields else fields.get("results", ())
        written.update((result, None) for result in results if result.variable)
    return list(written)


def _registers_in(item: object) -> Iterator[Register]:
    """Those that `item` reads."""
    if isinstance(item, Register):
        yield item
    elif isinstance(item, lanes.Address):
        yield from _registers_in(item.base)
    elif isinstance(item, tuple):
        for part in item:
            yield from _registers_in(part)
    elif hasattr(item, "__dataclass_fields__") and hasattr(item, "__dict__"):
        yield from _registers_in(tuple(v for k, v in vars(item).items() if k not in _WRITTEN))


@cache
def _immediate(dtype: DType, number: float, spelling: str) -> Value:
    """`spelling` keeps apart 0.0 and -0.0, which are equal."""
    return element(dtype, number)


class Emitter(ABC):
    """Prints one function. A variable becomes a phi wherever control flow joins."""

    packing = Packer
    narrowest_swap: Int
    """The least that the chip can compare and swap."""

    def __init__(
        self, f: Function, function: lanes.Function, words: Sequence[Value], contract: bool
    ) -> None:
        self.f, self._function, self._words, self._contract = f, function, words, contract
        self._packer = self.packing(f)
        self._values: dict[Register, Value] = {}

    @abstractmethod
    def special(self, which: lanes.Special) -> Value: ...

    @abstractmethod
    def load(self, op: lanes.Load, unit: Int, count: int) -> list[Value]:
        """Reads `count` integers, with no branch."""

    @abstractmethod
    def store(self, op: lanes.Store, unit: Int, values: Sequence[Value]) -> None: ...

    @abstractmethod
    def shuffle(self, op: lanes.Shuffle, word: Value) -> Value: ...

    @abstractmethod
    def atomic(self, op: lanes.Atomic) -> Value | None:
        """The old value, or None if the chip has no such instruction."""

    @abstractmethod
    def peek(self, address: Value, unit: Int) -> Value:
        """A relaxed atomic load from a global address."""

    @abstractmethod
    def swap(self, address: Value, expected: Value, new: Value, when: Value) -> Value:
        """A relaxed compare-and-swap at a global address, which gives the old value."""

    @abstractmethod
    def own(self, instruction: Instruction) -> None:
        """Prints a barrier, or an instruction that only this vendor has."""

    def run(self) -> None:
        self._body(self._function.body)
        self.f.ret()

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Immediate):
            return _immediate(operand.dtype, operand.number, repr(operand.number))
        if operand in self._values:
            return self._values[operand]
        if not operand.variable:
            raise CompilerError("a lane register is read before it is defined")
        # Unlike poison, this does not spread through an operation that ignores it.
        return Value(held_as(operand.dtype), "undef")

    def values(self, operands: Iterable[Operand]) -> list[Value]:
        return [self.value(operand) for operand in operands]

    def define(self, registers: Iterable[Register], values: Iterable[Value]) -> None:
        self._values.update(zip(registers, values, strict=True))

    def joining(self, variables: Sequence[Register]) -> list[Value]:
        """What goes into the phis of these variables."""
        return self.values(variables)

    def joined(self, variables: Sequence[Register], phis: Sequence[Value]) -> None:
        self.define(variables, phis)

    def is_read(self, register: Register) -> bool:
        return register in self._read

    @cached_property
    def _read(self) -> set[Register]:
        return set(_registers_in(self._function.body))

    def compute(
        self, primitive: p.Primitive, operands: Sequence[Value], source: DType, result: DType
    ) -> Value:
        if primitive is p.CAST and source is f32 and result in self._packer.narrow_floats:
            return self._packer.narrow(operands[0], result)
        if primitive is p.CAST and source in self._packer.narrow_floats and result is f32:
            return self._packer.widen(operands[0], source)
        return emit_primitive(self.f, primitive, operands, source, result, contract=self._contract)

    def _body(self, body: lanes.Body) -> None:
        for instruction in body:
            self._instruction(instruction)

    def _instruction(self, op: Instruction) -> None:
        packer = self._packer
        match op:
            case lanes.Compute(result, primitive, operands):
                values, source = self.values(operands), operands[-1].dtype
                self._values[result] = self.compute(primitive, values, source, result.dtype)
            case lanes.Assign(results, sources):
                self.define(results, self.values(sources))
            case lanes.ReadSpecial(result, special):
                self._values[result] = self.special(special)
            case lanes.ReadWord(result, word):
                self._values[result] = packer.from_bits(self._words[word], result.dtype)
            case lanes.Pack(result, parts, None):
                self._values[result] = packer.pack(self.values(parts), parts[0].dtype)
            case lanes.Pack(result, (low, high), DType() as rounded):
                self._values[result] = packer.narrow_pair(
                    self.value(low), self.value(high), rounded
                )
            case lanes.Load(results):
                dtype = results[0].dtype
                unit, each = _unit(dtype, len(results))
                words = self.load(op, unit, len(results) // each)
                self.define(
                    results, [x for word in words for x in packer.unpack(word, dtype, each)]
                )
            case lanes.Store(_, operands):
                dtype, values = operands[0].dtype, self.values(operands)
                unit, each = _unit(dtype, len(values))
                pieces = (values[i : i + each] for i in range(0, len(values), each))
                self.store(op, unit, [packer.pack(piece, dtype) for piece in pieces])
            case lanes.Shuffle(result):
                self._values[result] = self._shuffle(op)
            case lanes.Atomic(result):
                self._values[result] = self.atomic(op) or self._atomic_by_swapping(op)
            case lanes.If():
                self._branch(op)
            case lanes.While(condition, body):
                carried = list(dict.fromkeys([condition, *_written_variables(body)]))
                with self.f.repeat(lambda going, *_: going, self.joining(carried)) as values:
                    self.joined(carried, values)
                    self._body(body)
                    values[:] = self.joining(carried)
                self.joined(carried, values)
            case _:
                self.own(op)

    def _branch(self, branch: lanes.If) -> None:
        changed = _written_variables(branch.then + branch.otherwise)
        condition, before = self.value(branch.condition), self.values(changed)

        def arm(body: lanes.Body) -> list[Value]:
            self.define(changed, before)
            self._body(body)
            return self.joining(changed)

        after = self.f.choose(condition, lambda: arm(branch.then), lambda: arm(branch.otherwise))
        self.joined(changed, after)

    def _shuffle(self, op: lanes.Shuffle) -> Value:
        f, dtype = self.f, op.result.dtype
        bits = self._packer.to_bits(self.value(op.value), dtype)
        if bits.type != I64:
            return self._packer.from_bits(self.shuffle(op, f.resize(bits, I32)), dtype)
        halves = f.cast("bitcast", bits, Vector(I32, 2))
        moved = f.join([self.shuffle(op, f.extract(halves, half)) for half in range(2)])
        return f.cast("bitcast", moved, held_as(dtype))

    def _atomic_by_swapping(self, op: lanes.Atomic) -> Value:
        if op.when is None:
            return self._swap_until_done(op)
        nothing = zero(held_as(op.result.dtype))
        when = self.value(op.when)
        return self.f.choose(when, lambda: [self._swap_until_done(op)], lambda: [nothing])[0]

    def _swap_until_done(self, op: lanes.Atomic) -> Value:
        """Replaces the element within the least word around it that the chip can swap."""
        f, packer, dtype = self.f, self._packer, op.result.dtype
        width = 8 * dtype.itemsize
        unit = Int(max(width, self.narrowest_swap.bits))
        address, shift = f.add(self.value(op.address.base), op.address.offset), constant(unit, 0)
        if width < unit.bits:
            shift = f.resize(f.mul(f.binary("and", address, unit.bits // 8 - 1), 8), unit)
            address = f.binary("and", address, -unit.bits // 8)

        def element_of(word: Value) -> Value:
            return packer.from_bits(f.binary("lshr", word, shift), dtype)

        start = constant(I1, True), self.peek(address, unit)
        with f.repeat(lambda going, _: going, start) as state:
            word = state[1]
            old = element_of(word)
            new = self._updated(op, old)
            change = f.binary("xor", packer.to_bits(old, dtype), packer.to_bits(new, dtype))
            wanted = f.binary("xor", word, f.binary("shl", f.resize(change, unit), shift))
            # Most contended maxima change nothing, and then the load alone has been the atomic.
            differs = f.compare("ne", wanted, word)
            found = f.select(differs, self.swap(address, word, wanted, differs), word)
            state[:] = f.compare("ne", found, word), found
        return element_of(state[1])

    def _updated(self, op: lanes.Atomic, old: Value) -> Value:
        dtype, value = op.result.dtype, self.value(op.value)
        if op.expected is not None:
            bits = [self._packer.to_bits(x, dtype) for x in (old, self.value(op.expected))]
            return self.f.select(self.f.compare("eq", *bits), value, old)
        if op.kind is AtomicKind.EXCHANGE:
            return value
        wide = f32 if dtype.is_narrow_float else dtype
        operands = [self.compute(p.CAST, [x], dtype, wide) for x in (old, value)]
        primitive = (_COMBINE_BOOLS if dtype is bool_ else _COMBINE)[op.kind]
        return self.compute(p.CAST, [self.compute(primitive, operands, wide, wide)], wide, dtype)


def _unit(dtype: DType, count: int) -> tuple[Int, int]:
    """The integers in which `count` elements move, and how many elements each holds."""
    size = max(dtype.itemsize, min(4, count * dtype.itemsize))
    return Int(8 * size), size // dtype.itemsize
