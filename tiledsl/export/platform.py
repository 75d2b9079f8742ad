"""What differs between the places where exported code runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiledsl.capability import Target
from tiledsl.codegen.backend import Code, Plan, Problem
from tiledsl.codegen.cpu.symbols import Symbols
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.export.interface import Interface
from tiledsl.export.routine import Routine
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition
from tiledsl.ir.types import Value
from tiledsl.runtime.stages import Specialization


@frozen(eq=False)
class Variant:
    """One plan, and what a call must meet to take it."""

    plan: Plan
    code: Code
    conditions: tuple[Condition, ...] = ()
    aligned: tuple[str, ...] = ()
    """The arrays that must start at a multiple of `ALIGNMENT`."""
    positive: tuple[Value, ...] = ()


@frozen()
class Site:
    """One launch of a grid."""

    variant: Variant
    number: int
    grid: ops.Grid
    words: ll.Value
    symbols: Symbols


class Platform(ABC):
    suffix = ".o"
    parameter: ll.Type | None = None
    """What the function takes after the kernel's own arguments."""
    declaration: tuple[str, str] | None = None
    """That parameter's type in C, and its meaning."""

    def __init__(self, special: Specialization, typical: Problem, pins: Mapping[str, int]) -> None:
        self.target, self.typical = special.target, typical
        plan = special.plan(replace(typical, general=True), pins)
        self.variants = [Variant(plan, special.compile(plan))]
        """The first that fits a call runs. The last fits every call."""

    @property
    def host(self) -> Target:
        """The chip that runs the exported function itself."""
        return self.target

    @abstractmethod
    def enter(self, f: Routine, interface: Interface) -> None:
        """Runs once the arguments have passed the common checks."""

    @abstractmethod
    def allocate(self, f: Routine, size: ll.Value, zeroed: bool) -> ll.Value:
        """Memory for the grids, which lasts until the end of the routine's scope."""

    @abstractmethod
    def launch(self, f: Routine, site: Site) -> None: ...

    def fetched(self, f: Routine, address: ll.Value, words: int) -> ll.Value:
        """Where the host can read what the grids have left at `address`."""
        return address

    @abstractmethod
    def notes(self) -> list[str]:
        """What the header tells of building and calling."""

    def linked(self) -> Sequence[str]:
        return [variant.code.llvm for variant in self.variants]

    def binary(self, f: Routine) -> bytes:
        text, machine, linked = str(f.module), self.host.llvm, self.linked()
        return compile_module(
            text, machine, asm=False, binary=True, quick=True, reloc="pic", linked=linked
        ).binary
