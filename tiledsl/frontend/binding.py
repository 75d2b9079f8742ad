"""The compile-time choices of a call. A kernel is translated once for each binding."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import field

from tiledsl.forks import cached_property
from tiledsl.frontend.signature import TypeVariable
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Sym


@frozen(eq=False)
class Binding:
    """Hashable. Constants of different types, such as 1, 1.0 and True, are told apart."""

    constants: Mapping[str, object] = field(default_factory=dict)
    """The constant parameters. One that fixes a dim or a type variable need not be here."""
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    """By the name of the type variable."""
    absent: frozenset[str] = frozenset()
    """The optional arrays and scalars that are None."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The dims that constant parameters fix. They are numbers in the IR, not among its `dims`."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For an array that is the very same as an earlier argument, the first such argument."""
    indirect: frozenset[str] = frozenset()
    """The scalars given as rank-0 device arrays. In the IR each is an `In` array of that name,
    of `indirect_dtypes[name]` if that is given and else of the scalar's own dtype."""
    indirect_dtypes: Mapping[str, DType] = field(default_factory=dict)
    groups: Mapping[str, int] = field(default_factory=dict)
    """For a `*X` whose axes do not collapse into one, how many they collapse into. The IR has
    `X` as one axis all the same; the runtime splits it into its `group_dims` after the proofs."""
    standalone: bool = False
    """No Python will test `where`, so the IR asserts the parts that its own `where` lacks."""

    def dtype(self, declared: DType | TypeVariable) -> DType:
        return self.dtypes[declared.name] if isinstance(declared, TypeVariable) else declared

    def group_dims(self, dim: Sym) -> tuple[Sym, ...]:
        """The axes that a `*X` has in memory: `X` itself, or `X.0`, `X.1` and so on."""
        count = self.groups.get(dim.name, 1)
        return (dim,) if count == 1 else tuple(Sym(f"{dim}.{i}") for i in range(count))

    @cached_property
    def _key(self) -> Hashable:
        constants = {name: constant_key(value) for name, value in self.constants.items()}
        tables = constants, self.dtypes, self.sizes, self.aliases, self.indirect_dtypes, self.groups
        sets = (frozenset(table.items()) for table in tables)
        return self.absent, self.indirect, self.standalone, *sets

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binding) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def constant_key(value: object) -> tuple[object, object]:
    """Equal for two constants only if a kernel cannot tell them apart."""
    match value:
        case float():
            return type(value), value.hex()
        case tuple() | list():
            return type(value), tuple(map(constant_key, value))
        case dict():
            return dict, tuple(map(constant_key, value.items()))
    return type(value), value
