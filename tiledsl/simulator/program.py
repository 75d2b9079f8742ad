"""Decodes a function, once, into straight runs of closures.

Each kind of instruction registers a rule with `decode`. A closure takes the register file, a list
of one immutable vector for each register, and the group of lanes that runs it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.lanes import Address, Immediate, Instruction, Operand, Register, Space
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType, bool_, i64
from tiledsl.simulator.clocks import Indices
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.memory import POISON, WIDEST

if TYPE_CHECKING:
    from tiledsl.simulator.block import Group

File = list[Any]
Mask = NDArray[np.bool_]
Step = Callable[[File, "Group"], None]


@frozen()
class Gate:
    """What lanes may have to wait for."""

    passing: Callable[[File, Group], bool | Mask]
    reason: Callable[[File, Group], str]


@dataclass(eq=False)
class Segment:
    """Lanes that have passed its gate run all of its steps without a break."""

    gate: Gate | None = None
    gate_place: str = ""
    steps: list[Step] = field(default_factory=list)
    places: list[tuple[int, Instruction]] = field(default_factory=list)
    escaping: set[int] = field(default_factory=set)
    """What it writes that other segments see, which the lanes that are elsewhere must keep."""
    following: int = 0
    condition: int | None = None
    otherwise: int = 0
    """Where lanes go if `condition` is false."""


def describe(number: int, instruction: Instruction) -> str:
    return f"instruction {number}, {type(instruction).__name__}"


@cache
def poison(dtype: DType, width: int) -> NDArray[Any]:
    """What a variable holds before it is written: NaN, or an integer far from any index."""
    if dtype is bool_:
        return np.resize([True, False, False], width)
    byte = POISON if dtype.is_float else 0xA5
    return np.frombuffer(bytes([byte]) * (width * dtype.itemsize), dtype.numpy)


@singledispatch
def decode(instruction: Instruction, program: Program) -> Step | None:
    """Gives the closure that runs `instruction`, if it does anything."""
    raise SimulationError("malformed", "the simulator has no rule for this instruction")


class Program:
    """A decoded function. Segments are in source order, and one past the last is the end."""

    def __init__(self, function: lanes.Function, warp: int) -> None:
        self.launch, self.warp = function.launch, warp
        self.segments: list[Segment] = []
        self.granules = dict.fromkeys(Space, WIDEST)
        """The narrowest access to each kind of memory."""
        self.fences = False
        """Whether some engine sees shared memory only through a fence."""
        self.watched: dict[int, None] = {}
        """The registers that asynchronous instructions use."""
        self._slots: dict[object, int] = {}
        self._initial: dict[int, Operand] = {}
        self._homes: dict[Register, Segment] = {}
        """Where each visible register that is no variable was defined."""
        self._files: dict[int, File] = {}
        self._together = 1
        self._count = 0
        self._place: tuple[int, Instruction] = 0, Instruction()
        self._open()
        self._body(function.body)

    @property
    def place(self) -> str:
        """Names the instruction that is being decoded."""
        return describe(*self._place)

    def fresh_file(self, width: int) -> File:
        if width not in self._files:
            file: File = [None] * len(self._slots)
            for slot, operand in self._initial.items():
                if isinstance(operand, Immediate):
                    file[slot] = np.full(width, operand.number, operand.dtype.numpy)
                else:
                    file[slot] = poison(operand.dtype, width)
            self._files[width] = file
        return self._files[width].copy()

    def read(self, operand: Operand, dtype: DType | None = None) -> int:
        """The place of `operand` in the register file."""
        if dtype is not None and operand.dtype is not dtype:
            raise SimulationError("malformed", f"an operand is {operand.dtype}, not {dtype}")
        if isinstance(operand, Immediate):
            # 0.0 and -0.0 are equal, and must not share a place.
            return self._preset((operand.dtype, repr(operand.number)), operand)
        if operand.variable:
            return self._preset(operand, operand)
        home = self._homes.get(operand)
        if home is None:
            raise SimulationError("malformed", "a register is read where it is not defined")
        slot = self._slots[operand]
        if home is not self.segments[-1]:
            home.escaping.add(slot)
        return slot

    def reads(self, operands: Iterable[Operand]) -> list[int]:
        return [self.read(operand) for operand in operands]

    def predicate(self, when: Operand | None) -> int | None:
        return None if when is None else self.read(when, bool_)

    def write(self, register: Register) -> int:
        if register.variable:
            slot = self._preset(register, register)
            self.segments[-1].escaping.add(slot)
            return slot
        require(register not in self._slots, "a register that is no variable is written twice")
        self._homes[register] = self.segments[-1]
        return self._slots.setdefault(register, len(self._slots))

    def writes(self, registers: Iterable[Register]) -> list[int]:
        return [self.write(register) for register in registers]

    def address(self, address: Address, space: Space, size: int) -> Callable[[File], Indices]:
        """Gives each lane's address, for an access of `size` bytes."""
        require(address.space is space, f"the address must be in {space.value} memory")
        if space is Space.SHARED:
            dtype = address.base.dtype
            require(dtype.is_integer and dtype.bits == 32, f"a shared address is {dtype}")
        self.granules[space] = min(self.granules[space], size)
        base = self.read(address.base, i64 if space is Space.GLOBAL else None)
        offset = np.intp(address.offset)
        return lambda file: file[base] + offset

    def wait(self, gate: Gate) -> None:
        """Lanes stop here until `gate` lets them pass."""
        self._open()
        self.segments[-1].gate, self.segments[-1].gate_place = gate, self.place

    def converge(self, count: int) -> None:
        """Lanes go on only in whole aligned sets of `count`."""
        if self._together >= count:
            return

        def passing(file: File, group: Group) -> bool | Mask:
            if group.mask is None or group.width % count:
                return group.width % count == 0
            return np.asarray(group.mask.reshape(-1, count).all(axis=1)).repeat(count)

        self.wait(Gate(passing, lambda file, group: f"for all of its {count} lanes to come here"))
        self._together = count

    def add(self, step: Step) -> None:
        self.segments[-1].steps.append(step)
        self.segments[-1].places.append(self._place)

    def _preset(self, key: object, operand: Operand) -> int:
        slot = self._slots.setdefault(key, len(self._slots))
        self._initial[slot] = operand
        return slot

    def _open(self) -> int:
        self.segments.append(Segment(following=len(self.segments) + 1))
        self._together = 1
        return len(self.segments) - 1

    def _body(self, body: lanes.Body) -> None:
        visible = len(self._homes)
        for instruction in body:
            self._place = place = self._count, instruction
            self._count += 1
            try:
                if isinstance(instruction, lanes.If):
                    self._branch(instruction)
                elif isinstance(instruction, lanes.While):
                    self._loop(instruction)
                elif (step := decode(instruction, self)) is not None:
                    self.add(step)
            except SimulationError as error:
                error.places.append(describe(*place))
                raise
        while len(self._homes) > visible:
            self._homes.popitem()

    def _branch(self, branch: lanes.If) -> None:
        head = self.segments[-1]
        head.condition = self.read(branch.condition, bool_)
        self._open()
        self._body(branch.then)
        last = self.segments[-1]
        head.otherwise = last.following = self._open()
        if branch.otherwise:
            self._body(branch.otherwise)
            last.following = self._open()

    def _loop(self, loop: lanes.While) -> None:
        require(loop.condition.variable, "a loop's condition must be a variable")
        head = self.segments[-1]
        start = self._open()
        self._body(loop.body)
        last = self.segments[-1]
        head.condition = last.condition = self.read(loop.condition, bool_)
        last.following = start
        head.otherwise = last.otherwise = self._open()
