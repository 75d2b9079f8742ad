"""Builds one function. Opcodes, predicates and orderings have LLVM's own names.

module = Module(triple)
f = Function(module, "double", [PTR, I64])
data, count = f.parameters
with f.loop(constant(I64, 0), count) as loop:
    place = f.offset(data, loop.index, FLOAT)
    x = f.load(FLOAT, place, align=4)
    f.store(f.binary("fadd", x, x), place, align=4)
f.ret()
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tiledsl.codegen.llvm.module import Attributes, Module, Parameter, quoted, spell
from tiledsl.codegen.llvm.types import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Float,
    Int,
    Struct,
    Type,
    Value,
    Vector,
    constant,
    poison,
    vector,
)


@dataclass(eq=False)
class Block:
    label: str
    lines: list[str | Phi] = field(default_factory=list)
    end: str = ""
    """The jump or return, kept apart so that more can be appended before it."""


@dataclass(eq=False)
class Phi:
    value: Value
    incoming: list[tuple[Value, Block]] = field(default_factory=list)

    def __str__(self) -> str:
        edges = ", ".join(f"[{value.text}, %{block.label}]" for value, block in self.incoming)
        return f"{self.value.text} = phi {self.value.type} {edges}"


@dataclass
class Loop:
    """The body sets `carried` to the next values. After the loop it holds the last ones."""

    index: Value
    carried: list[Value]


class Function:
    """Appends instructions to its current `block`. An `int` operand takes the other's type."""

    def __init__(
        self,
        module: Module,
        name: str,
        parameters: Sequence[Type | Parameter],
        result: Type = VOID,
        *,
        qualifiers: Sequence[str] = (),
        attributes: Attributes | None = None,
    ) -> None:
        """`qualifiers` are a linkage and a calling convention, such as `ptx_kernel`."""
        self.module = module
        self.address = module.define(name, self)
        specs = [p if isinstance(p, Parameter) else Parameter(p) for p in parameters]
        self.parameters = tuple(Value(spec.type, f"%a{i}") for i, spec in enumerate(specs))
        listed = ", ".join(f"{spec} %a{i}" for i, spec in enumerate(specs))
        head = " ".join(["define", *qualifiers, str(result), self.address.text])
        self._head = f"{head}({listed}){spell(attributes or {})}"
        self._blocks: list[Block] = []
        self._registers = 0
        self.entry = self.block = self.new_block()

    def __str__(self) -> str:
        blocks = ("\n  ".join([f"{b.label}:", *map(str, b.lines), b.end]) for b in self._blocks)
        return "\n".join([f"{self._head} {{", *blocks, "}"])

    def _register(self, type_: Type) -> Value:
        self._registers += 1
        return Value(type_, f"%v{self._registers}")

    def _emit(self, type_: Type, text: str) -> Value:
        result = self._register(type_)
        self.block.lines.append(text if type_ == VOID else f"{result.text} = {text}")
        return result

    # Arithmetic

    def binary(self, opcode: str, left: Value, right: Value | int) -> Value:
        """`opcode` may go on with flags, as in `add nsw`."""
        return self._emit(left.type, f"{opcode} {left}, {_matching(left, right).text}")

    def add(self, left: Value, right: Value | int) -> Value:
        return left if right == 0 else self.binary("add", left, right)

    def sub(self, left: Value, right: Value | int) -> Value:
        return left if right == 0 else self.binary("sub", left, right)

    def mul(self, left: Value, right: Value | int) -> Value:
        return left if right == 1 else self.binary("mul", left, right)

    def fneg(self, value: Value) -> Value:
        return self._emit(value.type, f"fneg {value}")

    def freeze(self, value: Value) -> Value:
        return self._emit(value.type, f"freeze {value}")

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        opcode = "fcmp" if isinstance(left.type.scalar, Float) else "icmp"
        text = f"{opcode} {predicate} {left}, {_matching(left, right).text}"
        return self._emit(I1.like(left.type), text)

    def select(self, condition: Value, then: Value, otherwise: Value | int) -> Value:
        return self._emit(then.type, f"select {condition}, {then}, {_matching(then, otherwise)}")

    def cast(self, opcode: str, value: Value, type_: Type) -> Value:
        return value if value.type == type_ else self._emit(type_, f"{opcode} {value} to {type_}")

    def resize(self, value: Value, to: Type, *, signed: bool = False) -> Value:
        """Truncates or extends each lane of an integer to the scalar type `to`."""
        source = value.type.scalar
        if not isinstance(source, Int) or not isinstance(to, Int):
            raise TypeError(f"cannot resize {source} to {to}")
        opcode = "trunc" if to.bits < source.bits else "sext" if signed else "zext"
        return self.cast(opcode, value, to.like(value.type))

    # Vectors and structs

    def extract(self, source: Value, lane: Value | int) -> Value:
        index = constant(I32, lane) if isinstance(lane, int) else lane
        return self._emit(source.type.scalar, f"extractelement {source}, {index}")

    def insert(self, into: Value, value: Value, lane: Value | int) -> Value:
        index = constant(I32, lane) if isinstance(lane, int) else lane
        return self._emit(into.type, f"insertelement {into}, {value}, {index}")

    def shuffle(self, left: Value, right: Value | None, lanes: Sequence[int]) -> Value:
        picks = vector([constant(I32, lane) for lane in lanes])
        text = f"shufflevector {left}, {right or poison(left.type)}, {picks}"
        return self._emit(Vector(left.type.scalar, len(lanes)), text)

    def splat(self, value: Value, count: int) -> Value:
        """A scalar in each of `count` lanes. A vector is left as it is."""
        if isinstance(value.type, Vector):
            return value
        if not value.text.startswith("%"):
            return Value(Vector(value.type, count), f"splat ({value})")
        first = self.insert(poison(Vector(value.type, count)), value, 0)
        return self.shuffle(first, None, [0] * count)

    def join(self, lanes: Sequence[Value]) -> Value:
        """A vector of scalars."""
        joined = poison(Vector(lanes[0].type, len(lanes)))
        for place, lane in enumerate(lanes):
            joined = self.insert(joined, lane, place)
        return joined

    def fields(self, value: Value) -> list[Value]:
        """The fields of a struct."""
        if not isinstance(value.type, Struct):
            raise TypeError(f"{value.type} is not a struct")
        types = value.type.fields
        return [self._emit(type_, f"extractvalue {value}, {i}") for i, type_ in enumerate(types)]

    # Memory

    def alloca(self, type_: Type, align: int | None = None) -> Value:
        """A stack slot. It is made in the entry block, so LLVM can turn it into a register."""
        slot = self._register(PTR)
        self.entry.lines.insert(0, f"{slot.text} = alloca {type_}{_aligned(align)}")
        return slot

    def offset(self, base: Value, count: Value | int, unit: Type = I8) -> Value:
        """The address `count` units after `base`, for each lane if `count` is a vector."""
        if count == 0:
            return base
        index = constant(I64, count) if isinstance(count, int) else count
        type_ = base.type if isinstance(base.type, Vector) else base.type.like(index.type)
        return self._emit(type_, f"getelementptr {unit}, {base}, {index}")

    def load(self, type_: Type, address: Value, align: int | None = None) -> Value:
        return self._emit(type_, f"load {type_}, {address}{_aligned(align)}")

    def store(self, value: Value, address: Value, align: int | None = None) -> None:
        self._emit(VOID, f"store {value}, {address}{_aligned(align)}")

    def atomic_load(
        self, type_: Type, address: Value, ordering: str = "monotonic", scope: str = ""
    ) -> Value:
        text = f"load atomic {type_}, {address} {_ordered(ordering, scope)}{_natural(type_)}"
        return self._emit(type_, text)

    def atomic_store(
        self, value: Value, address: Value, ordering: str = "monotonic", scope: str = ""
    ) -> None:
        order = _ordered(ordering, scope)
        self._emit(VOID, f"store atomic {value}, {address} {order}{_natural(value.type)}")

    def atomic(
        self,
        opcode: str,
        address: Value,
        value: Value,
        ordering: str = "monotonic",
        scope: str = "",
    ) -> Value:
        """An `atomicrmw`, which gives the old value."""
        text = f"atomicrmw {opcode} {address}, {value} {_ordered(ordering, scope)}"
        return self._emit(value.type, text)

    def compare_exchange(
        self,
        address: Value,
        expected: Value,
        new: Value,
        ordering: str = "monotonic",
        scope: str = "",
    ) -> tuple[Value, Value]:
        """The old integer, and whether it was replaced."""
        text = f"cmpxchg {address}, {expected}, {new} {_ordered(ordering, scope)} monotonic"
        old, replaced = self.fields(self._emit(Struct((new.type, I1)), text))
        return old, replaced

    def fence(self, ordering: str, scope: str = "") -> None:
        self._emit(VOID, f"fence {_ordered(ordering, scope)}")

    # Calls

    def call(
        self, callee: Value, result: Type, *arguments: Value, align: int | None = None
    ) -> Value:
        """`align` is promised of each pointer argument, as the masked intrinsics ask."""
        pointers = align and [a for a in arguments if a.type.scalar == PTR]
        listed = ", ".join(
            f"{a.type} align {align} {a.text}" if pointers and a in pointers else str(a)
            for a in arguments
        )
        return self._emit(result, f"call {result} {callee.text}({listed})")

    def external(self, name: str, result: Type, *arguments: Value) -> Value:
        """Calls a function that is defined elsewhere, such as in C's library."""
        callee = self.module.declare(name, result, (argument.type for argument in arguments))
        return self.call(callee, result, *arguments)

    def intrinsic(
        self,
        name: str,
        result: Type,
        *arguments: Value,
        overloads: Sequence[Type] = (),
        align: int | None = None,
    ) -> Value:
        """Calls `llvm.<name>`, whose name goes on with the suffixes of `overloads`."""
        full = ".".join(["llvm", name, *(type_.suffix for type_ in overloads)])
        callee = self.module.declare(full, result, (a.type for a in arguments))
        return self.call(callee, result, *arguments, align=align)

    def lanewise(self, name: str, *arguments: Value) -> Value:
        """Calls an intrinsic, such as `smin`, that is overloaded on its first argument alone."""
        type_ = arguments[0].type
        return self.intrinsic(name, type_, *arguments, overloads=[type_])

    def asm(
        self,
        template: str,
        constraints: Sequence[str],
        results: Sequence[Type],
        *arguments: Value,
        effects: bool = True,
        convergent: bool = False,
    ) -> list[Value]:
        """Inline assembly, with a value for each of `results`."""
        type_ = Struct(tuple(results)) if len(results) > 1 else results[0] if results else VOID
        code = f"asm {'sideeffect ' * effects}{quoted(template)}, {quoted(','.join(constraints))}"
        listed = ", ".join(map(str, arguments))
        made = self._emit(type_, f"call {type_} {code}({listed}){' convergent' * convergent}")
        return self.fields(made) if len(results) > 1 else [made] * len(results)

    # Control

    def new_block(self) -> Block:
        self._blocks.append(Block(f"b{len(self._blocks)}"))
        return self._blocks[-1]

    def phi(self, type_: Type, *incoming: tuple[Value, Block]) -> Phi:
        """More edges may be appended to its `incoming` later."""
        phi = Phi(self._register(type_), list(incoming))
        self.block.lines.insert(0, phi)
        return phi

    def jump(self, target: Block, *, rolled: bool = False) -> None:
        """`rolled` marks the back edge of a loop that LLVM must not unroll."""
        note = ""
        if rolled:
            hint = self.module.node("llvm.loop.unroll.disable")
            note = f", !llvm.loop !{self.module.node(hint, loop=True)}"
        self.block.end = f"br label %{target.label}{note}"

    def branch(self, condition: Value, then: Block, otherwise: Block) -> None:
        self.block.end = f"br {condition}, label %{then.label}, label %{otherwise.label}"

    def ret(self, value: Value | None = None) -> None:
        self.block.end = f"ret {value or VOID}"

    def return_if(self, condition: Value, value: Value | None = None) -> None:
        leaving, going_on = self.new_block(), self.new_block()
        self.branch(condition, leaving, going_on)
        self.block = leaving
        self.ret(value)
        self.block = going_on

    def unlikely(self, condition: Value) -> Value:
        return self.lanewise("expect", condition, constant(I1, False))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Appends to an earlier block for a while. What is built must not branch."""
        current, self.block = self.block, block
        yield
        self.block = current

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is built inside runs only if `condition` holds."""
        then, after = self.new_block(), self.new_block()
        self.branch(condition, then, after)
        self.block = then
        yield
        self.jump(after)
        self.block = after

    def choose(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None],
    ) -> list[Value]:
        """Builds both arms of an `if`, and gives the values of the one that runs."""
        arms, after = (self.new_block(), self.new_block()), self.new_block()
        self.branch(condition, *arms)
        edges = []
        for self.block, build in zip(arms, (then, otherwise), strict=True):
            values = build() or ()
            edges.append([(value, self.block) for value in values])
            self.jump(after)
        self.block = after
        return [self.phi(a[0].type, a, b).value for a, b in zip(*edges, strict=True)]

    @contextmanager
    def repeat(
        self, condition: Callable[..., Value], carried: Sequence[Value] = ()
    ) -> Iterator[list[Value]]:
        """A rolled `while condition(*carried)`.

        The body puts the next values in the list that it is given. Afterwards that list holds
        the values for which the condition failed.
        """
        before, head, body, after = self.block, *(self.new_block() for _ in range(3))
        self.jump(head)
        self.block = head
        phis = [self.phi(value.type, (value, before)) for value in carried]
        values = [phi.value for phi in phis]
        self.branch(condition(*values), body, after)
        self.block = body
        yield values
        for phi, value in zip(phis, values, strict=True):
            phi.incoming.append((_matching(phi.value, value), self.block))
        self.jump(head, rolled=True)
        self.block = after
        values[:] = [phi.value for phi in phis]

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value | int, step: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[Loop]:
        """A rolled loop over `range(start, stop, step)`, for a positive step, in `i64`."""
        first = constant(I64, start) if isinstance(start, int) else start
        with self.repeat(lambda i, *_: self.compare("slt", i, stop), (first, *carried)) as values:
            loop = Loop(values[0], values[1:])
            yield loop
            values[:] = [self.binary("add nsw", loop.index, step), *loop.carried]
        loop.index, loop.carried = values[0], values[1:]


def _matching(model: Value, operand: Value | int) -> Value:
    if isinstance(operand, int):
        return constant(model.type, operand)
    if operand.type != model.type:
        raise TypeError(f"expected {model.type}, but got {operand.type}")
    return operand


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""


def _natural(type_: Type) -> str:
    return _aligned(type_.bits // 8 if isinstance(type_, Int | Float) else 8)


def _ordered(ordering: str, scope: str) -> str:
    return f"syncscope({quoted(scope)}) {ordering}" if scope else ordering
