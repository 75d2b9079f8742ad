"""Calls. A helper is inlined from its source, with the call as part of each position in it."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

from tiledsl.errors import Diagnostic
from tiledsl.frontend.frames import FLAGS, RESULT, RETURNED, Frame, available, enclosing
from tiledsl.frontend.merging import leaves
from tiledsl.frontend.python import TRACED, in_library, is_dynamic, natively, traced_print
from tiledsl.frontend.reading import parsed_condition
from tiledsl.frontend.source import Source, assigned_names
from tiledsl.frontend.statements import Abandoned, Executor
from tiledsl.frontend.unsupported import cannot_call
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.dtypes import DType
from tiledsl.language.context import Refusal, require, trace
from tiledsl.language.helpers import Decorated, Helper, source_lines, stated
from tiledsl.language.operands import as_tile, describe
from tiledsl.language.symbolic import as_condition
from tiledsl.language.tile import Tile

DEPTH_LIMIT = 24
"""How deep inlined calls may nest."""


@frozen(eq=False)
class Inlinable:
    source: Source
    signature: inspect.Signature
    outer: Callable[[str], object]
    decorated: Decorated | None = None
    library: bool = False
    """It is part of the language, so what it does is placed at its call."""

    @staticmethod
    def of(fn: FunctionType, decorated: Decorated | None = None) -> Inlinable:
        source = Source.of(fn, decorated.lines if decorated else source_lines(fn))
        signature = inspect.signature(fn, follow_wrapped=False)
        return Inlinable(source, signature, enclosing(fn), decorated, in_library(fn.__module__))

    def __call__(self, *args: object, **kwargs: object) -> Any:
        found, name = trace(), self.source.name
        if found.at and sum(1 for _ in found.at.chain()) > DEPTH_LIMIT:
            message = f"calls of `{name}` nest more than {DEPTH_LIMIT} deep"
            advice = "helpers are inlined, so write a loop instead"
            raise Abandoned([Diagnostic("syntax", message, found.at, help=advice)])
        try:
            given = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Refusal("syntax", f"`{name}` cannot take these arguments: {error}") from None
        given.apply_defaults()
        inliner = Inliner(found, self.frame(given.arguments))
        outer = found.requires
        try:
            if self.decorated:
                inliner.inherit(self.decorated)
            return inliner.run()
        finally:
            found.requires = outer

    def frame(self, arguments: Mapping[str, object]) -> Frame:
        node, at = self.source.node, trace().at
        body = node.body if isinstance(node, ast.FunctionDef) else [node.body]
        local_names = frozenset().union(*map(assigned_names, body))
        variables = {**arguments, **dict.fromkeys(FLAGS, False)}
        return Frame(
            self.source, variables, local_names, self.outer, at, at if self.library else None
        )


def inline(function: Any, /, *args: object, **kwargs: object) -> Any:
    """Calls `function` so that its control flow may depend on run-time values, if it has source."""
    match function:
        case Helper():
            function = Inlinable.of(function.helper.fn, function.helper)
        case functools.partial():
            return inline(function.func, *function.args, *args, **function.keywords | kwargs)
        case FunctionType() if not in_library(function.__module__) and source_lines(function):
            function = Inlinable.of(function)
        case MethodType() if not in_library(function.__module__):
            return inline(function.__func__, function.__self__, *args, **kwargs)
    if isinstance(function, Inlinable):
        return function(*args, **kwargs)
    return natively(_traced(function), *args, **kwargs)


def _traced(function: Any) -> Any:
    """What a function that is not inlined does with run-time values."""
    if traced := next((t for known, t in TRACED.items() if known is function), None):
        return traced
    if refusal := cannot_call(function):
        raise refusal
    return function


class Inliner(Executor):
    """Runs the body of one function."""

    def run(self) -> object:
        node = self.frame.source.node
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        self.block(node.body)
        result = available(self.frame.variables.get(RESULT))
        if result is not None and self.frame.variables[RETURNED] is not True:
            message = f"`{node.name}` may reach its end without returning a value"
            raise Refusal("syntax", message, "end it with a `return`")
        return result

    def call(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if function is print:
            return natively(traced_print, *args, **kwargs)
        if not callable(function):
            raise Refusal("syntax", f"{describe(function)} cannot be called")
        given = [*args, *kwargs.values()]
        closes = any(isinstance(leaf, Inlinable) for leaf in leaves(given))
        if closes or is_dynamic(given) or isinstance(function, Helper | DType):
            return inline(function, *args, **kwargs)
        return natively(function, *args, **kwargs)

    def close(self, node: ast.Lambda | ast.FunctionDef) -> object:
        """A function that is defined in a kernel, and sees its variables."""
        arguments, kind = node.args, inspect.Parameter
        positional: list[tuple[ast.arg, Any]] = [
            (a, kind.POSITIONAL_ONLY) for a in arguments.posonlyargs
        ]
        positional += [(a, kind.POSITIONAL_OR_KEYWORD) for a in arguments.args]
        defaults = [None] * (len(positional) - len(arguments.defaults)) + [*arguments.defaults]
        rows = [
            *((a, how, default) for (a, how), default in zip(positional, defaults, strict=True)),
            (arguments.vararg, kind.VAR_POSITIONAL, None),
            *(
                (a, kind.KEYWORD_ONLY, d)
                for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
            ),
            (arguments.kwarg, kind.VAR_KEYWORD, None),
        ]
        parameters = [
            inspect.Parameter(a.arg, how, default=self.evaluate(default) if default else kind.empty)
            for a, how, default in rows
            if a
        ]
        source = replace(self.frame.source, node=node)
        return Inlinable(source, inspect.Signature(parameters), self.frame.lookup)

    def inherit(self, helper: Decorated) -> None:
        """Takes on what a helper's decorator states."""
        self.state_requirements(helper)
        known_at_call = {*self.trace.dims, *self.trace.integers}
        for entry in helper.where:
            message = f"`{helper.name}` needs {stated(entry)}"
            for flag in self.flags(helper, entry):
                condition = as_condition(flag)
                if condition is None:
                    self.trace.add(ops.Assert(flag.value, message))
                elif condition.variables and condition.variables <= known_at_call:
                    self.trace.findings.where.append(condition)
                    self.trace.assume(condition)
                else:
                    require(condition, "shape", message)

    def state_requirements(self, function: Decorated) -> None:
        found = self.trace
        found.requires = tuple(dict.fromkeys((*found.requires, *function.requires)))
        node = self.frame.source.node
        at = self.frame.position(next(iter(getattr(node, "decorator_list", ())), node))
        for text in function.requires:
            if text not in found.granted:
                found.findings.requires.setdefault(text, at)

    def flags(self, function: Decorated, entry: object) -> list[Tile]:
        """The parts of one entry of `where`. A string sees the parameters, and the dims by name."""
        if not isinstance(entry, str):
            return [as_tile(entry)]
        fixed = {dim.name: size for dim, size in self.trace.fixed.items()}
        dims = {dim.name: Tile.scalar(dim) for dim in self.trace.dims}
        frame = replace(
            self.frame,
            local_names=frozenset(),
            outer=enclosing(function.fn, {**function.namespace, **dims, **fixed}),
            stand_in=self.frame.position(self.frame.source.node),
        )
        tree = parsed_condition(entry)
        joined = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        parts = tree.values if isinstance(tree, ast.BoolOp) and joined else [tree]
        return [as_tile(Inliner(self.trace, frame).test(part)) for part in parts]
