"""Tests a kernel's `where` against a call."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.errors import ArgumentError
from tiledsl.frontend import Binding
from tiledsl.frontend.signature import Signature
from tiledsl.ir.expr import Sym
from tiledsl.ir.ops import Number


def verify_where(
    signature: Signature, binding: Binding, sizes: Mapping[Sym, int], numbers: Mapping[str, Number]
) -> None:
    if not signature.where:
        return
    shown = {**{dim.name: size for dim, size in sizes.items()}, **numbers}
    values = where_values(binding, shown)
    for precondition in signature.where:
        if not precondition.holds(values):
            raise unmet(precondition.text, shown)


def where_values(binding: Binding, numbers: Mapping[str, object]) -> dict[str, object]:
    """All that a `where` may name, given the dims and scalars."""
    return {**dict.fromkeys(binding.absent), **binding.constants, **binding.dtypes, **numbers}


def unmet(condition: object, values: Mapping[str, object]) -> ArgumentError:
    """The error for a `where` that does not hold."""
    listed = ", ".join(f"{name} = {value}" for name, value in values.items())
    return ArgumentError(f"it needs {condition}, but {listed}")
