"""The errors that tiledsl raises, and the diagnostics that they carry."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from tiledsl.frozen import frozen

Severity = Literal["error", "warning", "note"]
Code = Literal[
    "syntax", "shape", "dtype", "sparsity", "effect",
    "capability", "resource", "bounds", "race", "coverage",
]  # fmt: skip


@frozen()
class Position:
    """A stretch of one source line. Lines and columns count characters, from 1."""

    file: str
    line: int
    column: int
    width: int
    function: str
    caller: Position | None = None
    """The call through which this helper was inlined."""

    def chain(self) -> Iterator[Position]:
        """This position, then each call that led to it."""
        yield self
        if self.caller is not None:
            yield from self.caller.chain()

    def excerpt(self) -> list[str]:
        """The source line with a caret under it, where the source can be had."""
        text = linecache.getline(self.file, self.line).rstrip()
        if not text:
            return []
        indent = "".join(c if c == "\t" else " " for c in text[: self.column - 1])
        number = f"{self.line:5}"
        return [f"{number} | {text}", f"{' ' * len(number)} | {indent}{'^' * max(self.width, 1)}"]

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column} in {self.function}"


@frozen()
class Diagnostic:
    """One finding about a kernel."""

    code: Code
    message: str
    position: Position | None = None
    severity: Severity = "error"
    kernel: str | None = None
    target: str | None = None
    witness: Mapping[str, int | str] | None = None
    """Sizes, scalars, block sizes and programs that show the fault, in the user's names."""
    detail: str | None = None
    """The witness as a sentence, or more on the cause."""
    help: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        for depth, position in enumerate(self.position.chain() if self.position else ()):
            lines += [f"  {'called from ' if depth else ''}{position}", *position.excerpt()]
        if self.detail:
            lines.append(f"  {self.detail}")
        if self.help:
            lines.append(f"  help: {self.help}")
        return "\n".join(lines)


class TileError(Exception):
    """The base of every error that tiledsl raises."""


class KernelError(TileError):
    """A kernel was refused. `diagnostics` says why."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class ArgumentError(TileError):
    """A call's arguments do not fit the kernel. Nothing was written."""


class ExecutionError(TileError, AssertionError):
    """A kernel's `assert` failed, or `TILEDSL_CHECKED` found an index out of range."""

    @classmethod
    def at(cls, message: str, position: Position | None) -> ExecutionError:
        chain = position.chain() if position else ()
        places = (line for place in chain for line in (f"  {place}", *place.excerpt()))
        return cls("\n".join([message, *places]))


class TargetError(TileError):
    """A target, its table or a capability expression cannot be read or used."""


class DeviceError(TileError):
    """A driver or device is missing, or failed."""


class CompilerError(TileError):
    """A fault in tiledsl itself, not in the kernel."""


class KernelWarning(UserWarning):
    """A kernel runs, but the checker could not rule out a fault in it."""
