"""What the parameters of a kernel stand for in its body, as far as both modes agree on it."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.frontend.binding import Binding
from tiledsl.frontend.signature import ConstantParameter, Signature, TypeVariable
from tiledsl.ir.expr import Sym
from tiledsl.language.tile import Tile


def constants(
    signature: Signature, binding: Binding, sizes: Mapping[Sym, int]
) -> dict[str, object]:
    """The parameters that are known at compile time, absent ones included."""

    def value(parameter: ConstantParameter) -> object:
        match parameter.fixes:
            case Sym() as dim:
                return sizes[dim] if dim in sizes else Tile.scalar(dim)
            case TypeVariable() as variable:
                return binding.dtype(variable)
        return binding.constants.get(parameter.name, parameter.default)

    return dict.fromkeys(binding.absent) | {p.name: value(p) for p in signature.constants}
