"""What the runtime and a family of chips ask of one another."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tiledsl.errors import DeviceError
from tiledsl.frozen import frozen
from tiledsl.ir import ops, traversal
from tiledsl.ir.expr import Sym
from tiledsl.ir.types import Array, Value, row_major
from tiledsl.schedule.sizes import shaping_symbols

if TYPE_CHECKING:
    from tiledsl.capability.target import Target

ALIGNMENT = 16
"""The greatest alignment, in bytes, that a call is classified by."""


@frozen()
class Placement:
    """How one array argument lies in memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements. They may be zero or negative."""
    alignment: int
    """The greatest power of two, up to `ALIGNMENT`, that divides its address."""

    @staticmethod
    def fresh(shape: tuple[int, ...]) -> Placement:
        """That of an array that a call allocates."""
        return Placement(shape, row_major(shape, 1), ALIGNMENT)


@frozen()
class Problem:
    """All that a backend may know of a call. Scratch arrays are row-major and aligned."""

    sizes: Mapping[Sym, int]
    """Every dim, and each `int` argument that a tile's extent depends on."""
    arrays: Mapping[str, Placement]
    positive: frozenset[str] = frozenset()
    """The float scalars that lie between 2**-40 and 2**40."""
    general: bool = False
    """The sizes are only typical. The plan must serve row-major arrays of any size and alignment,
    and any scalars, as long as each symbol is within its `limits`."""

    def limits(self, kernel: ops.Kernel) -> dict[Sym, int]:
        """From 0 up to which value a general plan serves each dim and shaping `int`."""
        shaping = {s: self.sizes[s] for s in sorted(shaping_symbols(kernel), key=str)}
        return dict.fromkeys(kernel.dims, ops.DIM_LIMIT - 1) | shaping


@frozen()
class Plan:
    """A backend's choices for one problem. Problems that share compiled code have equal keys."""

    kernel: ops.Kernel
    """What the runtime steps through. A backend may have added grids and scratch arrays."""
    choices: object
    """A frozen dataclass of the schedule and of the facts that the code relies on."""

    @property
    def key(self) -> str:
        return repr(self.choices)


@frozen()
class Code:
    """A compiled kernel, as the cache stores it."""

    llvm: str
    asm: str
    binary: bytes
    launches: list[dict[str, Any]]
    """For each outermost grid, in source order, what its launcher needs, as JSON."""


Launcher = Callable[[Sequence[int], int], None]
"""Takes the words of a grid's captures, and a stream."""


class Executor(Protocol):
    def prepare(
        self, grid: int, placements: Mapping[str, Placement], lengths: tuple[int, ...]
    ) -> Launcher: ...


class Backend(ABC):
    """Compiles for one family of chips. It needs no device."""

    @abstractmethod
    def plan(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> Plan:
        """Chooses a schedule, or raises a `resource` error. It runs for each new shape."""

    def candidates(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> list[dict[str, int]]:
        """Schedules worth timing, as pins that include `pins`, the most promising first."""
        return []

    @abstractmethod
    def compile(self, plan: Plan, target: Target) -> Code: ...

    def assembly(self, code: Code, target: Target) -> str:
        """For people to read. `code.asm` may be empty where running it needs none."""
        return code.asm

    def loadable(self, code: Code) -> bytes:
        """What the device loads. Unlike `compile`, this may need the vendor's tools."""
        return code.binary

    def executor(self, code: Code, plan: Plan, target: Target) -> Executor:
        """How a family that another package adds runs its code, on arrays in the host's memory."""
        raise DeviceError(f"kernels can be compiled for {target}, but its backend cannot run them")


@frozen()
class Captures:
    """What a grid takes from outside, passed as consecutive 8-byte words.

    Each array is its address and then its strides in elements. Each symbol is an `i64`. Each
    value is its own bits, in the low bytes of a word.
    """

    arrays: tuple[Array, ...]
    symbols: tuple[Sym, ...]
    values: tuple[Value, ...]

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def of(grid: ops.Grid, kernel: ops.Kernel) -> Captures:
        symbols = traversal.free_symbols(grid) - {block.size for block in kernel.blocks}
        return Captures(
            tuple(traversal.arrays(grid)),
            tuple(sorted(symbols, key=str)),
            tuple(traversal.free_values(grid)),
        )

    @property
    def words(self) -> int:
        return sum(1 + array.rank for array in self.arrays) + len(self.symbols) + len(self.values)

    def word(self, item: Array | Sym | Value) -> int:
        """The place of an item's first word. An array is found by its name."""
        place = 0
        for array in self.arrays:
            if isinstance(item, Array) and array.name == item.name:
                return place
            place += 1 + array.rank
        return place + (*self.symbols, *self.values).index(item)


def outermost_grids(region: ops.Region) -> list[ops.Grid]:
    """The grids that are launched, in source order."""
    grids: list[ops.Grid] = []
    for op in region.ops:
        if isinstance(op, ops.Grid):
            grids.append(op)
        else:
            grids += [grid for inner in traversal.regions(op) for grid in outermost_grids(inner)]
    return grids
