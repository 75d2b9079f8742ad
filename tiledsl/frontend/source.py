"""Finding a function's syntax tree, and the positions in it."""

from __future__ import annotations

import ast
import builtins
import functools
import hashlib
import linecache
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from tiledsl.errors import Diagnostic, KernelError, Position
from tiledsl.frozen import frozen
from tiledsl.language.context import Refusal

FunctionNode = ast.FunctionDef | ast.Lambda


@frozen(eq=False)
class Source:
    file: str
    lines: Sequence[str]
    node: FunctionNode

    @staticmethod
    def of(fn: FunctionType, lines: Sequence[str]) -> Source:
        code = fn.__code__
        found = [n for n in _around(_parsed(tuple(lines)), code.co_firstlineno) if _is(n, code)]
        if not found:
            raise Refusal(
                "syntax",
                f"the source of `{fn.__name__}` cannot be found in {code.co_filename}",
                "define it in a file or a notebook, or give its text to tile.from_source",
            )
        return Source(code.co_filename, lines, found[-1])  # type: ignore[arg-type]

    @property
    def name(self) -> str:
        return self.node.name if isinstance(self.node, ast.FunctionDef) else "<lambda>"

    def position(self, node: Any, caller: Position | None = None) -> Position:
        line = self.lines[node.lineno - 1]
        start, stop = node.col_offset, node.end_col_offset
        if not line.isascii():
            # The tree counts bytes of UTF-8.
            start, stop = (
                len(line.encode()[:end].decode(errors="ignore")) for end in (start, stop)
            )
        if node.end_lineno != node.lineno:
            stop = len(line.rstrip())
        return Position(self.file, node.lineno, start + 1, stop - start, self.name, caller)


@functools.lru_cache(maxsize=32)
def _parsed(lines: tuple[str, ...]) -> ast.Module:
    try:
        return ast.parse("".join(lines))
    except SyntaxError:
        # The file has been edited since it was run, and so holds no function's source.
        return ast.Module([], [])


def _around(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The nodes that cover `line`, outermost first."""
    for child in ast.iter_child_nodes(node):
        if _first_line(child, line) <= line <= (getattr(child, "end_lineno", None) or line):
            yield child
            yield from _around(child, line)


def _first_line(node: ast.AST, default: int) -> int:
    return min(getattr(n, "lineno", default) for n in (node, *getattr(node, "decorator_list", ())))


def _is(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, FunctionNode) or _first_line(node, 0) != code.co_firstlineno:
        return False
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    # A line may hold several lambdas. This one's instructions all come from its body.
    body = node.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return code.co_name == "<lambda>" and all(
        first <= (line, column) and (end_line, end_column) <= last
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    )


def statement_at(frame: FrameType) -> ast.stmt | None:
    """The innermost statement that a frame of plain Python is executing."""
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    found = [n for n in _around(_parsed(tuple(lines)), frame.f_lineno) if isinstance(n, ast.stmt)]
    loops = [n for n in found if isinstance(n, ast.For) and n.body[0].lineno == n.lineno]
    return (loops or found or [None])[-1]


@functools.lru_cache(maxsize=1024)
def assigned_names(node: ast.AST) -> frozenset[str]:
    """The variables that a statement binds, other than those of the functions inside it."""
    match node:
        case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
            return frozenset([name])
        case ast.Lambda() | ast.ListComp() | ast.GeneratorExp():
            return frozenset()
        case ast.Assign(targets, value) if not _has_walrus(value):
            return frozenset().union(*map(assigned_names, targets))
    return frozenset().union(*map(assigned_names, ast.iter_child_nodes(node)))


def _has_walrus(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node))


def from_source(text: str, namespace: Mapping[str, object] | None = None) -> Any:
    """Runs Python source as a module, and returns that module with the kernels in it.

    `tile` and every name of `tiledsl` that is not a Python builtin are there without an import,
    as is all of `namespace`. If the text defines exactly one kernel, calling the module calls it.
    """
    text = textwrap.dedent(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    file = f"<source {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    # An entry without a time is never taken to be out of date.
    linecache.cache[file] = len(text), None, [f"{line}\n" for line in text.split("\n")], file
    try:
        code = compile(text, file, "exec", dont_inherit=True)
    except SyntaxError as error:
        at = Position(file, error.lineno or 1, error.offset or 1, 1, "<module>")
        raise KernelError([Diagnostic("syntax", error.msg, at)]) from None
    package, module = sys.modules["tiledsl"], _SourceModule("tiledsl_source")
    vars(module).update(
        {n: getattr(package, n) for n in package.__all__ if n not in vars(builtins)}
    )
    vars(module).update({"tile": package, "__file__": file, **(namespace or {})})
    exec(code, vars(module))
    return module


class _SourceModule(ModuleType):
    """Stands for its one kernel too, so that a text with only one needs no second step."""

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._kernel()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        kernels = self._kernels()
        if name.startswith("_") or len(kernels) != 1:
            raise AttributeError(f"the source defines no `{name}`")
        return getattr(kernels[0], name)

    def _kernels(self) -> list[Any]:
        kernel_type = sys.modules["tiledsl"].Kernel
        found = (value for value in vars(self).values() if isinstance(value, kernel_type))
        return [k for k in found if k.definition.fn.__globals__ is vars(self)]

    def _kernel(self) -> Any:
        if len(kernels := self._kernels()) != 1:
            message = f"the source defines {len(kernels)} kernels, so it cannot be called as one"
            raise Refusal("syntax", message, "take a kernel by its name, as an attribute")
        return kernels[0]
