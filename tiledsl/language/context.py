"""The two ways in which a kernel's operations happen: traced into IR, or run on NumPy."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from tiledsl.errors import Code, Diagnostic, Position, TileError
from tiledsl.ir.conditions import Condition
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Sym

if TYPE_CHECKING:
    from tiledsl.capability.target import Target
    from tiledsl.language.trace import Trace


class Refusal(TileError):
    """A broken rule of the language. The frontend adds the position."""

    def __init__(self, code: Code, message: str, help: str | None = None) -> None:
        super().__init__(code, message, help)
        self.code, self.message, self.help = code, message, help

    def diagnostic(self, at: Position | None) -> Diagnostic:
        return Diagnostic(self.code, self.message, at, help=self.help)

    def __str__(self) -> str:
        return f"{self.message}; {self.help}" if self.help else self.message


class NotConstant(Refusal):
    """A value is needed at compile time. Unrolling a loop around the place may supply it."""


@dataclass
class Run:
    """One call in the reference mode."""

    sizes: Mapping[Sym, int]
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    """By the name of the type variable."""
    target: Target | None = None
    pins: Mapping[str, int] = field(default_factory=dict)
    checked: bool = False
    statement: Callable[[FrameType], ast.stmt | None] = lambda frame: None
    """Finds the statement that a frame is executing."""
    padded: bool = False
    """A `Unique` array is at hand, whose negative values are meant to lead outside."""
    steered: bool = False
    """Array contents have reached this program's control flow or its Python integers. From then
    on any index may depend on them, so one out of range is guarded and is not an error."""


_current: ContextVar[Trace | Run | None] = ContextVar("tiledsl", default=None)


@contextmanager
def entered(context: Trace | Run) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Trace | Run | None:
    return _current.get()


def tracing() -> Trace | None:
    context = _current.get()
    return None if isinstance(context, Run) else context


def running() -> Run | None:
    context = _current.get()
    return context if isinstance(context, Run) else None


def trace() -> Trace:
    """The trace, where symbolic operands show that there has to be one."""
    if (found := tracing()) is None:
        raise Refusal("syntax", "outside a kernel, dims take only +, -, *, //, % and comparisons")
    return found


def require(condition: Condition, code: Code, message: str, help: str | None = None) -> None:
    """An obligation. On numbers it is decided here; on symbols it is left to the checker."""
    if condition.variables:
        trace().require(condition, code, message, help)
    elif not condition.evaluate({}):
        raise Refusal(code, message, help)


def evident(condition: Condition) -> bool:
    """Whether `condition` is known to hold here, without a solver."""
    return trace().bounds.proves(condition) if condition.variables else condition.evaluate({})
