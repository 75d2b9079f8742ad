"""`@tile.func`, and `tile.target`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from tiledsl.ir.dtypes import DType
from tiledsl.language.context import Refusal, current, running, tracing
from tiledsl.language.operands import describe
from tiledsl.language.tile import Tile

if TYPE_CHECKING:
    from tiledsl.capability.target import Target


def source_lines(fn: FunctionType) -> list[str]:
    """The file, or the notebook's cell, that holds `fn`. It is empty if there is none."""
    linecache.checkcache(fn.__code__.co_filename)
    return linecache.getlines(fn.__code__.co_filename, fn.__globals__)


class Decorated:
    """A function with what its decorator stated, and what would be lost after decoration."""

    def __init__(self, fn: object, requires: object = (), where: object = ()) -> None:
        if not isinstance(fn, FunctionType):
            message = f"only a function can be a kernel or a helper, not {describe(fn)}"
            raise Refusal("syntax", message, "give `requires` and `where` by keyword")
        self.fn = fn
        self.name = fn.__name__
        self.requires = tuple(map(str, _listed(requires)))
        self.where = _listed(where)
        self.lines = source_lines(fn)
        self.namespace = _defining_locals(fn)
        """The variables of the function in which it was defined, if any."""

    def holds(self, condition: object, values: Mapping[str, object]) -> bool:
        """Tests one entry of `where` in the reference mode. A string may name `values`."""
        if not isinstance(condition, str):
            return bool(condition)
        code, names = _compiled(condition), {**self.namespace, **values}
        try:
            return bool(eval(code, self.fn.__globals__, names))
        except ZeroDivisionError:
            # Python raises where the language, whose rule tiles follow, gives 0.
            tiles = {n: Tile.scalar(v) for n, v in values.items() if isinstance(v, int | float)}
            return bool(eval(code, self.fn.__globals__, names | tiles))


@functools.cache
def _compiled(condition: str) -> Any:
    return compile(condition.strip(), "<where>", "eval")


def _listed(entries: Any) -> tuple[object, ...]:
    many = isinstance(entries, Iterable) and not isinstance(entries, str | Tile)
    return tuple(entries) if many else (entries,)


def _defining_locals(fn: FunctionType) -> dict[str, object]:
    frame = sys._getframe().f_back
    while frame and not any(code is fn.__code__ for code in frame.f_code.co_consts):
        frame = frame.f_back
    return dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else {}


HELPERS: weakref.WeakValueDictionary[int, Helper] = weakref.WeakValueDictionary()
"""By `id`, which is all that some versions of torch's tracer can tell of one."""


class Helper:
    """What `@tile.func` returns."""

    def __init__(self, definition: Decorated) -> None:
        functools.update_wrapper(self, definition.fn)
        self.helper = definition
        HELPERS[id(self)] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if trace := tracing():
            return trace.call(self, *args, **kwargs)
        helper, run = self.helper, running()
        if helper.where and run:
            given = inspect.signature(helper.fn).bind(*args, **kwargs)
            given.apply_defaults()
            values = {**{dim.name: n for dim, n in run.sizes.items()}, **given.arguments}
            for condition in helper.where:
                if not helper.holds(condition, values):
                    raise Refusal("shape", f"`{helper.name}` needs {stated(condition)}")
        return with_dtypes(helper.fn, run.dtypes if run else {})(*args, **kwargs)


def with_dtypes(fn: FunctionType, dtypes: Mapping[str, DType]) -> FunctionType:
    """`fn`, seeing a dtype for each type variable that it names, so that `T == f16` holds."""

    def is_bound(value: object) -> bool:
        return isinstance(value, TypeVar) and value.__name__ in dtypes

    def rebound(cell: CellType) -> CellType:
        with contextlib.suppress(ValueError):
            if is_bound(cell.cell_contents):
                return CellType(dtypes[cell.cell_contents.__name__])
        return cell

    names = fn.__globals__
    found = {n: dtypes[names[n].__name__] for n in fn.__code__.co_names if is_bound(names.get(n))}
    cells = tuple(map(rebound, fn.__closure__ or ()))
    seeing = FunctionType(
        fn.__code__, names | found if found else names, None, fn.__defaults__, cells
    )
    seeing.__kwdefaults__ = fn.__kwdefaults__
    return seeing


def stated(condition: object) -> str:
    """One entry of `where`, as text."""
    return str(condition.data if isinstance(condition, Tile) else condition)


def func(
    fn: Callable[..., Any] | None = None, *, requires: object = (), where: object = ()
) -> Callable[..., Any]:
    """Marks a helper, which is inlined. Its callers inherit its `requires` and its `where`."""
    if fn is None:
        return functools.partial(func, requires=requires, where=where)
    return Helper(Decorated(fn, requires, where))


class _NoSuchFact(Refusal, AttributeError):
    """So that `hasattr` works on `tile.target`, as tools that scan a module need."""


class CurrentTarget:
    """The target that a kernel is compiled for. What it tells is known at compile time."""

    def has(self, capability: object) -> bool:
        """A helper that requires `capability` may be called where this is true."""
        provided = self._table().has(str(capability))
        if provided and (trace := tracing()):
            trace.granted.add(str(capability))
        return provided

    def __getattr__(self, name: str) -> Any:
        if name not in _TARGET_FACTS:
            advice = f"it has has(...), {', '.join(_TARGET_FACTS)}"
            raise _NoSuchFact("syntax", f"tile.target has no `{name}`", advice)
        return getattr(self._table(), name)

    def _table(self) -> Target:
        context = current()
        if context is None or context.target is None:
            raise _NoSuchFact("syntax", "tile.target is known only inside a kernel")
        return context.target


_TARGET_FACTS = ("name", "vector_bits", "warp_size", "shared_memory", "cores", "matmul")
target = CurrentTarget()
