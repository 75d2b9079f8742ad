"""A chip, as the rest of the compiler sees it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import field
from enum import StrEnum
from pathlib import Path

from tiledsl import cache
from tiledsl.capability.named import Capability
from tiledsl.capability.stored import parsed
from tiledsl.capability.syntax import Clause, Leaf, holds
from tiledsl.capability.vocabulary import PROMISES, TF32, Fact, Family, Kind
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.layout import Fragment
from tiledsl.ir.ops import Precision


class Home(StrEnum):
    """Where an operand of a matrix instruction may be."""

    REGISTERS = "registers"
    SHARED = "shared"
    TILES = "tiles"
    TENSOR_MEMORY = "tensor_memory"


@frozen()
class MatrixUnit:
    """One matrix instruction, `acc[m, n] += a[m, k] @ b[k, n]`, for each of the widths `ns`.

    A fragment describes the narrowest width, and repeats along `n`. That of a sparse `a` describes
    the kept values, an `m` by `k // 2` matrix.
    """

    m: int
    ns: tuple[int, ...]
    k: int
    a: DType
    b: DType
    acc: DType
    sparse: bool = False
    precision: Precision = Precision.EXACT
    """`TF32` drops bits of its `f32` operands. `FAST` keeps fewer bits of a sum than `acc` has, so
    an exact `dot` has to add up its partial sums outside the unit."""
    family: Family | None = None
    instruction: str = ""
    rate: float = 0
    """Operations for each clock of one core. A multiply-add is two; skipped zeros count."""
    a_homes: tuple[Home, ...] = ()
    b_homes: tuple[Home, ...] = ()
    acc_homes: tuple[Home, ...] = ()
    a_fragment: Fragment | None = None
    b_fragment: Fragment | None = None
    acc_fragment: Fragment | None = None
    source: str = field(default="", compare=False, repr=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Its `m`, widest `n` and `k`."""
        return self.m, self.ns[-1], self.k

    def facts(self, n: int) -> tuple[Fact, ...]:
        """What it provides at one width."""
        a, b = (TF32, TF32) if self.precision is Precision.TF32 else (self.a.name, self.b.name)
        sparsity = "sparse" if self.sparse else "dense"
        product = Fact(Kind.MATMUL, (self.m, n, self.k, a, b, self.acc.name, sparsity))
        return (product, Fact(Kind.FAMILY, (self.family.value,))) if self.family else (product,)


def narrowed(
    units: Iterable[MatrixUnit], keep: Callable[[tuple[Fact, ...]], bool]
) -> list[MatrixUnit]:
    """The units with only those widths whose facts pass `keep`."""
    widths = ((unit, tuple(n for n in unit.ns if keep(unit.facts(n)))) for unit in units)
    return [dataclasses.replace(unit, ns=ns) for unit, ns in widths if ns]


def fastest(units: Iterable[MatrixUnit]) -> MatrixUnit | None:
    """Of equally fast units, the largest needs the fewest instructions."""
    return max(units, key=lambda unit: (unit.rate, unit.m * unit.ns[-1] * unit.k), default=None)


@frozen()
class Machine:
    """How LLVM is told to compile for a chip."""

    triple: str
    cpu: str
    features: str = ""
    """As LLVM takes them: `+avx2,+fma`."""

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def enabled(self) -> frozenset[str]:
        return frozenset(each[1:] for each in self.features.split(",") if each.startswith("+"))


@frozen(repr=False)
class Target:
    """A table with all that it inherits. Sizes are in bytes, and 0 means that there is none."""

    name: str
    backend: str | None = None
    """`nvidia`, `amd`, `cpu`, or a family that another package adds."""
    llvm: Machine = Machine("", "")
    warp_size: int = 1
    cores: int = 1
    """SMs, CUs or CPU threads."""
    vector_bits: int = 0
    atomic_bits: int = 0
    """The width of a CPU's vector registers, or of the widest access of a GPU's thread."""
    vector_registers: int = 0
    caches: tuple[int, ...] = ()
    """From the first level on. The first is one core's, and so is a CPU's second of three."""
    shared_memory: int = 0
    """The most that one block may have."""
    shared_memory_per_core: int = 0
    registers_per_core: int = 0
    """Of 32 bits each, like `registers_per_thread`."""
    registers_per_thread: int = 0
    threads_per_block: int = 0
    threads_per_core: int = 0
    clock: float = 0
    """In Hz."""
    bandwidth: float = 0
    """Of main memory, in bytes a second."""
    cache_bandwidth: float = 0
    """Of the last cache, for all cores together."""
    link_bandwidth: float = field(default=0, compare=False)
    """Of copies between the host's ordinary memory and a GPU's. No code depends on it."""
    vector_rate: float = 0
    """`f32` operations for each clock of one core, without matrix units. A multiply-add is two."""
    dtypes: tuple[DType, ...] | None = None
    """The element types that its arrays may have, if not all."""
    matrix_units: tuple[MatrixUnit, ...] = ()
    features: tuple[Fact, ...] = PROMISES
    """What it provides apart from its matrix units."""
    aliases: tuple[str, ...] = field(default=(), compare=False)
    description: str = field(default="", compare=False)
    sources: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Each figure and each of `features`, with where it comes from."""
    path: Path | None = field(default=None, compare=False)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever anything that compiled code may depend on does."""
        names = (each.name for each in dataclasses.fields(self) if each.compare)
        return cache.digest(repr(getattr(self, name)) for name in names)

    @cached_property
    def facts(self) -> frozenset[Fact]:
        of_units = (fact for unit in self.matrix_units for n in unit.ns for fact in unit.facts(n))
        return frozenset((*self.features, *of_units))

    def has(self, capability: Capability | str) -> bool:
        return holds(parsed(str(capability)), self.meets)

    def meets(self, leaf: Leaf) -> bool:
        if isinstance(leaf, Clause):
            return _provides(self, leaf)
        # Loading builds targets, so it cannot be imported before this module is complete.
        from tiledsl.capability.loading import named_table

        return self.covers(named_table(leaf.table))

    def covers(self, other: Target) -> bool:
        """Whether it is of the same architecture as `other`, and provides all that that does."""
        related = self.llvm.architecture == other.llvm.architecture
        extensions = other.backend != "cpu" or other.llvm.enabled <= self.llvm.enabled
        return related and extensions and other.facts <= self.facts

    def matmul(self, dtype: DType) -> MatrixUnit | None:
        """The fastest unit for dense operands of this dtype that reads all their bits."""
        return fastest(
            unit
            for unit in self.matrix_units
            if unit.a is unit.b is dtype
            and not unit.sparse
            and unit.precision is not Precision.TF32
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<target {self.name}>"

    def __str__(self) -> str:
        return self.name


@functools.lru_cache(maxsize=4096)
def _provides(target: Target, clause: Clause) -> bool:
    return any(map(clause.admits, target.facts))
