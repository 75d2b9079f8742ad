"""Python that the language lacks, and what to write instead."""

from __future__ import annotations

import ast
import difflib
import math
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType

import numpy as np

from tiledsl.capability.vocabulary import DTYPE
from tiledsl.ir.dtypes import DType
from tiledsl.language.context import Refusal
from tiledsl.language.loops import Span
from tiledsl.language.memory import ArrayRef
from tiledsl.language.operands import describe
from tiledsl.language.tile import Tile

_OUTSIDE = "do that outside the kernel"
_NODES: dict[type, tuple[str, str]] = {
    ast.Try: ("`try`", "nothing in a kernel raises; test with `if`"),
    ast.TryStar: ("`try`", "nothing in a kernel raises; test with `if`"),
    ast.Raise: ("`raise`", 'write `assert condition, "message"`'),
    ast.Import: ("`import`", "import at the top of the file"),
    ast.ImportFrom: ("`import`", "import at the top of the file"),
    ast.Global: ("`global`", "write results to an Out argument"),
    ast.Nonlocal: ("`nonlocal`", "return the new value instead"),
    ast.Delete: ("`del`", "leave it out; a tile is freed after its last use"),
    ast.ClassDef: ("`class`", _OUTSIDE),
    ast.Match: ("`match`", "write `if` and `elif`"),
    ast.Dict: ("a dict", "use a tuple, or make the dict outside the kernel"),
    ast.DictComp: ("a dict", "use a tuple, or make the dict outside the kernel"),
    ast.Set: ("a set", "use a tuple"),
    ast.SetComp: ("a set", "use a tuple"),
    ast.Yield: ("`yield`", "write results to an Out argument"),
    ast.YieldFrom: ("`yield`", "write results to an Out argument"),
    ast.Attribute: ("an assignment to an attribute", "assign to a variable"),
    ast.With: ("this `with`", 'the only one is `with tile.unchecked("why this is safe"):`'),
    ast.For: ("`else` after a loop", "set a flag before `break`, and test it after the loop"),
    ast.While: ("`else` after a loop", "set a flag before `break`, and test it after the loop"),
    ast.FunctionDef: ("a decorated function", "define it outside the kernel"),
}
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Tile: ("T", "astype", "view", "reshape", "shape", "dtype", "ndim"),
    ArrayRef: ("shape", "dtype", "ndim"),
    Span: ("start", "stop", "number", "index"),
}
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update")
_OTHER_NAMES = {
    "arange_like": "arange", "cat": "concatenate", "clamp": "clip", "matmul": "dot",
    "associative_scan": "scan", "gather": "take_along_axis", "join": "stack",
    "power": "pow", "trans": "permute", "transpose": "permute", "amax": "max", "amin": "min",
    "absolute": "abs", "fabs": "abs", "rint": "round",
}  # fmt: skip
_INSTEAD = {
    "program_id": "loop with `for i in tile.grid(n):`, and `i` is the program's number",
    "num_programs": "it is the bound of the `tile.grid` loop",
    "static_range": "a loop over a tuple is unrolled",
    "static_assert": "write `assert`",
    "device_print": "write `print`",
    "mean": "divide tile.sum(t, axis) by the axis's length",
    "logical_and": "write a & b",
    "logical_or": "write a | b",
    "logical_not": "write ~t",
    "log10": "write tile.log(t) / math.log(10)",
    "tan": "write tile.sin(t) / tile.cos(t)",
    "cumprod": "write tile.scan(lambda a, b: a * b, t, axis)",
    "tril": "write tile.where(m.index[:, None] >= n.index, t, 0)",
    "triu": "write tile.where(m.index[:, None] <= n.index, t, 0)",
    "outer": "write a[:, None] * b",
    "split": "slice the tile, as in t[:, :64] or t[:, ::2]",
    "full_like": "write tile.full(t.shape, value, t.dtype)",
    "ones_like": "write tile.ones(t.shape, t.dtype)",
    "square": "write t * t",
    "relu": "write tile.maximum(t, 0)",
    "expand_dims": "write t[:, None]",
    "unsqueeze": "write t[:, None]",
    "to": "write t.astype(dtype)",
    "cast": "write t.astype(dtype)",
}
_KEYWORDS = {
    "mask": "where", "other": "fill", "dim": "axis", "keepdim": "keepdims", "keep_dims": "keepdims",
    "input_precision": "precision",
}  # fmt: skip


def unsupported(node: ast.AST) -> Refusal:
    what, advice = _NODES.get(type(node), (f"Python's {type(node).__name__}", _OUTSIDE))
    return Refusal("syntax", f"a kernel cannot hold {what}", advice)


def _operation_like(name: str) -> str | None:
    names = sys.modules["tiledsl"].__all__
    spelt = _OTHER_NAMES.get(name) or DTYPE.word(name) or name
    if spelt not in names and (hasattr(math, name) or hasattr(np, name)):
        return None  # It is no slip of the pen: `atan` is not `tanh`.
    close = difflib.get_close_matches(spelt, names, 1, 0.75)
    return f"tile.{close[0]}" if close else None


def without_attribute(owner: object, name: str) -> Refusal | None:
    """Why a kernel cannot use this attribute, if it cannot."""
    if isinstance(owner, list | dict) and name in _MUTATORS:
        message = f"a kernel cannot change a {type(owner).__name__}"
        return Refusal("syntax", message, "build a new tuple, as in `parts = (*parts, t)`")
    if isinstance(owner, ModuleType) and owner.__name__ == "tiledsl" and not hasattr(owner, name):
        similar = _operation_like(name)
        advice = _INSTEAD.get(name) or (similar and f"did you mean {similar}?")
        return Refusal("syntax", f"there is no tile.{name}", advice)
    if isinstance(owner, int | float) and name in _ATTRIBUTES[Tile]:
        return Refusal(
            "syntax", f"a Python number has no `{name}`", "use tile.full((), value, dtype)"
        )
    known = next((names for kind, names in _ATTRIBUTES.items() if isinstance(owner, kind)), None)
    if known is None or name in known:
        return None
    advice = f"it has {', '.join(known)}"
    if isinstance(owner, ArrayRef) and name in _ATTRIBUTES[Tile]:
        advice = f"load a tile first, as in {owner.name}[m, n].{name}"
    elif isinstance(owner, Tile) and name in _INSTEAD:
        advice = _INSTEAD[name]
    elif isinstance(owner, Tile) and (similar := _operation_like(name)):
        advice = f"write {similar}(t, ...)"
    return Refusal("syntax", f"{describe(owner)} has no `{name}`", advice)


def advice_on_call(args: Sequence[object], keywords: Iterable[str]) -> str | None:
    """What may be wrong with a call that Python refused."""
    if renamed := [f"{_KEYWORDS[word]}= for {word}=" for word in keywords if word in _KEYWORDS]:
        return f"write {', and '.join(renamed)}"
    if any(isinstance(argument, Span) for argument in args):
        return "a span is only shifted and scaled; `.index` is the tile of its positions"
    return None


def cannot_call(function: object) -> Refusal | None:
    """Why a kernel cannot call this with run-time values, if it cannot."""
    name = getattr(function, "__name__", "")
    if isinstance(function, DType):
        advice = f"write t.astype({name}), or tile.full((), value, {name})"
        return Refusal("syntax", "a dtype cannot be called", advice)
    if isinstance(function, sys.modules["tiledsl"].Kernel):
        advice = "make what they share a @tile.func"
        return Refusal("syntax", f"a kernel cannot call the kernel `{name}`", advice)
    module = getattr(function, "__module__", None) or type(function).__module__
    if (package := module.partition(".")[0]) in ("numpy", "torch", "math", "scipy", "triton"):
        similar = _operation_like(name)
        advice = (
            f"write {similar}" if similar else _INSTEAD.get(name, "write it with tile operations")
        )
        return Refusal("syntax", f"{package}'s `{name}` cannot take the values of a kernel", advice)
    return None
