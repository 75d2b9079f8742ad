"""What a kernel takes, as its annotations state it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field, replace

from tiledsl.errors import Position
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir import sparsity
from tiledsl.ir.dtypes import DType, u8
from tiledsl.ir.expr import Expr, Sym, cdiv
from tiledsl.ir.types import Refinement, Role
from tiledsl.language.annotations import Quantization

REQUIRED = inspect.Parameter.empty
"""The default of a parameter that has none.

A field gets it from a factory: to `inspect`, a plain default of this value is no default, and
Python 3.11.2 then fails to make the dataclass.
"""


@frozen()
class TypeVariable:
    name: str
    choices: tuple[DType, ...]


@frozen()
class ArrayParameter:
    name: str
    role: Role
    dtype: DType | TypeVariable
    """Of a quantized array, that of its codes."""
    shape: tuple[Expr, ...]
    variadic: bool = False
    """`shape[0]` is a `*X`, which stands for any number of leading axes."""
    refinement: Refinement | None = None
    quantization: Quantization | None = None
    optional: bool = False
    default: object = field(default_factory=lambda: REQUIRED)

    @cached_property
    def parts(self) -> tuple[ArrayParameter, ...]:
        """Of a quantized array: its codes, its scales, and the zero points that it may have.

        Of a sparse one that is only read: the repacked copy that it may have.
        """
        rank = len(self.shape)

        def part(name: str, dtype: DType | TypeVariable, group: tuple[int, ...]) -> ArrayParameter:
            shape = tuple(map(cdiv, self.shape, (*(1,) * (rank - len(group)), *group)))
            return ArrayParameter(
                name, self.role, dtype, shape, self.variadic, optional=True, default=None
            )

        if self.refinement is Refinement.SPARSE_2_4 and self.role is Role.IN:
            kept, places = sparsity.part_names(self.name)
            return (
                part(kept, self.dtype, (sparsity.GROUP // sparsity.KEPT,)),
                part(places, sparsity.WORD, (sparsity.WORD_ELEMENTS,)),
            )
        if not (format := self.quantization):
            return ()
        count = 8 // format.codes.bits
        factors = ("scales", "zeros") if format.takes_zeros else ("scales",)
        return (
            part(f"{self.name}.codes", u8 if count > 1 else format.codes, (count,)),
            *(part(f"{self.name}.{name}", format.scale, format.along(rank)) for name in factors),
        )

    @property
    def outline(self) -> ArrayParameter:
        """A quantized array leaves bytes of its shape beside its parts. Any other is itself."""
        return replace(self, dtype=u8, quantization=None) if self.quantization else self


@frozen()
class ScalarParameter:
    name: str
    dtype: DType | TypeVariable
    weak: bool
    """It is an `int` (`i64`) or a `float` (`f64`), and takes the dtype of the tile it meets."""
    optional: bool = False
    default: object = field(default_factory=lambda: REQUIRED)


@frozen()
class ConstantParameter:
    name: str
    fixes: Sym | TypeVariable | None = None
    """The dim or type variable of the same name."""
    default: object = field(default_factory=lambda: REQUIRED)


Parameter = ArrayParameter | ScalarParameter | ConstantParameter


@frozen()
class Precondition:
    """One entry of `where`."""

    text: str
    holds: Callable[[Mapping[str, object]], bool]
    """Tests it, given the dims, scalars and constants of a call by name."""
    names: frozenset[str]
    """All that it mentions."""


@frozen()
class Signature:
    parameters: tuple[Parameter, ...]
    """In the order of the source."""
    python: inspect.Signature
    """Tells which parameters may be given by position."""
    dims: tuple[Sym, ...]
    """In an order in which each is a constant parameter, or is solvable from some axis as
    `a * N + b`, where `a` and `b` use only earlier ones."""
    type_variables: tuple[TypeVariable, ...]
    where: tuple[Precondition, ...]
    """The kernel's own. Its IR's `where` adds those that it inherits from helpers."""
    at: Position

    @property
    def names(self) -> frozenset[str]:
        """Of the parameters, dims and type variables."""
        dims = (dim.name for dim in self.dims)
        return frozenset((*self.python.parameters, *dims, *(v.name for v in self.type_variables)))

    @property
    def arrays(self) -> tuple[ArrayParameter, ...]:
        return tuple(p for p in self.parameters if isinstance(p, ArrayParameter))

    @cached_property
    def formatted(self) -> tuple[ArrayParameter, ...]:
        """The arrays that are sparse or quantized."""
        sparse = Refinement.SPARSE_2_4
        return tuple(a for a in self.arrays if a.quantization or a.refinement is sparse)

    @cached_property
    def parts(self) -> tuple[ArrayParameter, ...]:
        return tuple(part for array in self.arrays for part in array.parts)

    @cached_property
    def plain_arrays(self) -> tuple[ArrayParameter, ...]:
        """The arrays that a call has once its quantized ones are taken apart."""
        return (*(array.outline for array in self.arrays), *self.parts)

    @property
    def scalars(self) -> tuple[ScalarParameter, ...]:
        return tuple(p for p in self.parameters if isinstance(p, ScalarParameter))

    @property
    def constants(self) -> tuple[ConstantParameter, ...]:
        return tuple(p for p in self.parameters if isinstance(p, ConstantParameter))
