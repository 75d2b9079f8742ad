"""Lane IR: what each thread of a block does. It prints one to one as LLVM, and can be simulated.

A register holds one scalar for each thread. It is either the result of exactly one instruction,
and visible to the end of the enclosing body, or a variable, which instructions may write again
and again and which is visible everywhere. Shared addresses are `i32` byte offsets into the block's
shared memory, which is aligned to 1024 bytes. Global addresses are `i64`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

from tiledsl.codegen.gpu.launch import Launch
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.ops import AtomicKind, Number
from tiledsl.ir.primitives import Primitive


@dataclass(frozen=True, eq=False, slots=True)
class Register:
    dtype: DType
    variable: bool = False


@dataclass(frozen=True, slots=True)
class Immediate:
    dtype: DType
    number: Number


Operand = Register | Immediate


@frozen(eq=False)
class Instruction:
    """Fields named `result` and `results` are written. All other operands are read."""


Body = tuple[Instruction, ...]


class Space(Enum):
    GLOBAL = "global"
    SHARED = "shared"


@dataclass(frozen=True, slots=True)
class Address:
    space: Space
    base: Operand
    offset: int = 0
    """In bytes."""


class Special(Enum):
    THREAD = "thread"
    BLOCK = "block"
    BLOCK_COUNT = "block count"


@frozen(eq=False)
class ReadSpecial(Instruction):
    """Gives an `i32`. Blocks and grids have one dimension."""

    result: Register
    special: Special


@frozen(eq=False)
class ReadWord(Instruction):
    """Gives the low bytes of one of the launch's argument words."""

    result: Register
    word: int


@frozen(eq=False)
class Compute(Instruction):
    """A core primitive, or one that the chip has an instruction for."""

    result: Register
    primitive: Primitive
    operands: tuple[Operand, ...]


@frozen(eq=False)
class Assign(Instruction):
    """Reads all of `sources`, then writes the variables `results`."""

    results: tuple[Register, ...]
    sources: tuple[Operand, ...]


@frozen(eq=False)
class Pack(Instruction):
    """Joins narrow values, low bits first, into a `u32`.

    If `rounded` is `f16` or `bf16`, the parts are two `f32`, and are first rounded to it.
    """

    result: Register
    parts: tuple[Operand, ...]
    rounded: DType | None = None


@frozen(eq=False)
class Load(Instruction):
    """Reads consecutive elements, at most 16 bytes, from an address aligned to their total size.

    Where `when` is false, nothing is read and the results are zero bits. A bool is a byte.
    """

    results: tuple[Register, ...]
    address: Address
    when: Operand | None = None
    read_only: bool = False
    """Nothing writes this memory during the launch."""
    streaming: bool = False
    """These elements are not needed again soon, so caches should drop them first."""


@frozen(eq=False)
class Store(Instruction):
    address: Address
    values: tuple[Operand, ...]
    when: Operand | None = None
    streaming: bool = False


@frozen(eq=False)
class Atomic(Instruction):
    """A relaxed atomic on an element of any dtype, with NumPy's meaning of its kind.

    Where `when` is false, the result is zero. A compare-exchange compares bits.
    In shared memory there are only sums, of 32 or 64 bits.
    """

    result: Register
    kind: AtomicKind
    address: Address
    value: Operand
    expected: Operand | None = None
    when: Operand | None = None


@frozen(eq=False)
class AtomicRun(Instruction):
    """Adds to consecutive `f32`, `f16` or `bf16` in global memory, to each one atomically.

    They are several, and take at most 16 bytes, at an address aligned to their total size.
    """

    address: Address
    values: tuple[Operand, ...]
    when: Operand | None = None


@frozen(eq=False)
class Shuffle(Instruction):
    """Gives `value`, of any dtype, as another lane of the warp has it. All lanes take part."""

    result: Register
    value: Operand
    lane: Operand
    butterfly: bool = False
    """Read from this lane's own number xor `lane`."""


@frozen(eq=False)
class Barrier(Instruction):
    """Waits until `threads` threads have come to barrier `number`, and orders their accesses."""

    number: Operand
    threads: int
    wait: bool = True
    """If false, counts as having come, and goes on."""


@frozen(eq=False)
class WarpBarrier(Instruction):
    """Orders the accesses of a warp's lanes."""


@frozen(eq=False)
class If(Instruction):
    """Lanes may diverge."""

    condition: Operand
    then: Body
    otherwise: Body = ()


@frozen(eq=False)
class While(Instruction):
    """Runs `body` for as long as the variable `condition` is true. It is never unrolled."""

    condition: Register
    body: Body


@frozen(eq=False)
class Function:
    """The code of one grid."""

    launch: Launch
    body: Body


def walk(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """Every instruction, those in branches and loops too."""
    for instruction in body:
        yield instruction
        if isinstance(instruction, If):
            yield from walk(instruction.then + instruction.otherwise)
        elif isinstance(instruction, While):
            yield from walk(instruction.body)


def map_bodies(instruction: Instruction, change: Callable[[Body], Body]) -> Instruction:
    """A branch or loop with its bodies changed. Any other instruction stays as it is."""
    match instruction:
        case If(condition, then, otherwise):
            return If(condition, change(then), change(otherwise))
        case While(condition, body):
            return While(condition, change(body))
    return instruction
