"""An engine is the innermost loops of a `dot`: a band of rows of `a` times packed panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from tiledsl.codegen.cpu.lookahead import Cursor
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Expr


@frozen()
class Band:
    """Some rows of a product. `a` and `c` start at the first of them."""

    a: Memory
    panels: Memory
    """Indexed by panel, word along `k` and column."""
    c: Memory
    rows: Expr
    depth: Expr
    columns: Expr
    accumulate: ll.Value
    """Whether to add to `c` rather than overwrite it."""
    ahead: Cursor
    """Goes over what the next product will read."""


@frozen()
class Geometry:
    """How an engine wants its operands."""

    a_dtype: DType
    b_dtype: DType
    """What the elements of `a` and `b` are cast to. They differ at most in sign."""
    height: int
    """The rows that it multiplies at once."""
    width: int
    """The columns of a panel."""
    band: int
    """The rows of `a` that are copied at a time."""
    depth: int
    """The most of `k` for which the rows of `a` in use stay in the first cache."""
    panel_bytes: int
    """How much of `b` should be packed at a time."""
    group: int = 1
    """How many consecutive elements along `k` make one word of a panel."""
    depth_multiple: int = 1
    """Operands are padded with zeros along `k` to a multiple of this. If it is 1, `a` may be read
    where it lies."""


class Engine(Protocol):
    @property
    def geometry(self) -> Geometry: ...
    def multiply(self, band: Band) -> None: ...


def helper(
    caller: Function, name: str, arguments: Sequence[ll.Value], build: Callable[[Function], None]
) -> ll.Value:
    """A function that takes these arguments, built the first time that the module needs it.

    It is never inlined, so that nothing else competes for its registers.
    """
    if found := caller.module.find(name):
        return found
    attributes = {"noinline": None, "nounwind": None}
    parameters = [argument.type for argument in arguments]
    f = Function(caller.module, name, parameters, qualifiers=["internal"], attributes=attributes)
    build(f)
    f.ret()
    return f.address
