"""The variables of one inlined call."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType

from tiledsl.errors import KernelError, Position
from tiledsl.frontend.source import Source
from tiledsl.frozen import frozen
from tiledsl.language.context import NotConstant, Refusal, trace

# The IR has no jumps. So `continue`, `break` and `return` set variables that no author can name,
# and those are merged after branches, and carried through loops, like any others.
SKIPPING = "<skipping>"
"""The rest of the innermost loop's body, or of the function, is not to be run."""
BROKE = "<broke>"
RETURNED = "<returned>"
RESULT = "<result>"
FLAGS = SKIPPING, BROKE, RETURNED


@frozen()
class Unavailable:
    """Stands for a variable that is an error to read. One that is never read is none."""

    reason: Refusal | None = None
    """None if the error has been reported already."""
    at: Position | None = None
    """Where the fault is, if not at the read."""


FAILED = Unavailable()


@dataclass(eq=False)
class Frame:
    source: Source
    variables: dict[str, object]
    local_names: frozenset[str]
    outer: Callable[[str], object]
    """Looks up any other name."""
    caller: Position | None = None
    stand_in: Position | None = None
    """The position of all that it does, if its source is not the author's."""
    loops: list[bool] = field(default_factory=list)
    """For each loop that is open, whether it is a grid."""
    assigned_at: dict[str, Position | None] = field(default_factory=dict)

    def position(self, node: ast.AST) -> Position:
        return self.stand_in or self.source.position(node, self.caller)

    def lookup(self, name: str) -> object:
        if name in self.variables:
            return available(self.variables[name])
        if name in self.local_names:
            raise Refusal("syntax", f"`{name}` is read before it is given a value")
        return self.outer(name)


def available(value: object) -> object:
    if not isinstance(value, Unavailable):
        return value
    if value.reason and not value.at:
        raise value.reason
    raise placed(value.reason, value.at) if value.reason else KernelError([])


def placed(refusal: Refusal, at: Position | None) -> KernelError:
    trace().findings.constants_missed += isinstance(refusal, NotConstant)
    return KernelError([refusal.diagnostic(at)])


def enclosing(
    fn: FunctionType, extra: Mapping[str, object] | None = None
) -> Callable[[str], object]:
    """Looks names up as the body of `fn` does: in its closure, its globals and the builtins."""
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))

    def lookup(name: str) -> object:
        if name in cells:
            try:
                return cells[name].cell_contents
            except ValueError:
                raise Refusal("syntax", f"`{name}` has no value yet") from None
        for names in (extra or {}, fn.__globals__, vars(builtins)):
            if name in names:
                return names[name]
        raise Refusal("syntax", f"`{name}` is not defined")

    return lookup
