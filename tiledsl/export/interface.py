"""What an exported function takes, and for which sizes it is good."""

from __future__ import annotations

from tiledsl.codegen.backend import Problem
from tiledsl.errors import Diagnostic, KernelError
from tiledsl.export.naming import check_symbol
from tiledsl.frontend.signature import Signature
from tiledsl.frozen import frozen
from tiledsl.ir import ops, traversal
from tiledsl.ir.dtypes import DType, f32, i64
from tiledsl.ir.expr import Sym
from tiledsl.ir.types import Array, Value
from tiledsl.runtime.stages import Specialization

Argument = Array | Sym | Value


@frozen()
class Interface:
    symbol: str
    kernel: ops.Kernel
    arguments: tuple[Argument, ...]
    """The arrays and scalars in the order of the source, and then the dims."""
    limits: dict[Sym, int]
    where: tuple[str, ...]
    uncovered: tuple[str, ...]

    @staticmethod
    def of(
        symbol: str, signature: Signature, special: Specialization, typical: Problem
    ) -> Interface:
        check_symbol(symbol)
        kernel = special.kernel
        for array in signature.formatted:
            advice = "take its codes and scales, or its dense values, as plain arrays"
            message = f"`{array.name}` is sparse or quantized, which C has no type for"
            raise KernelError([Diagnostic("dtype", message, kernel.at, help=advice)])
        printing = (op for op in traversal.walk(kernel.body) if isinstance(op, ops.Print))
        for op in (*special.sites.prints, *printing):
            message = "an exported kernel cannot print"
            raise KernelError([Diagnostic("effect", message, op.at, help="remove this")])
        given: tuple[Argument, ...] = (*kernel.arrays, *kernel.integers, *kernel.scalars)
        named = {each.name: each for each in given}
        ordered = (named[p.name] for p in signature.parameters if p.name in named)
        where = dict.fromkeys([*(each.text for each in signature.where), *map(str, kernel.where)])
        arguments = *ordered, *kernel.dims
        limits = typical.limits(kernel)
        return Interface(symbol, kernel, arguments, limits, tuple(where), special.uncovered)

    @property
    def arrays(self) -> list[Array]:
        return [each for each in self.arguments if isinstance(each, Array)]


def passed_as(scalar: Sym | Value) -> DType:
    """C has no narrow floats, so such a scalar is rounded from a `float`."""
    if isinstance(scalar, Sym):
        return i64
    return f32 if scalar.dtype.is_narrow_float else scalar.dtype
