"""Notices when something that a kernel's source names has changed since it was translated."""

from __future__ import annotations

import dis
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tiledsl.language.tile import Size

_LIBRARIES = {*sys.stdlib_module_names, "ml_dtypes", "numpy", "tiledsl", "torch"} - {"builtins"}
"""Nobody edits these in a running process."""


class Watch:
    """Follows globals, closures, defaults, attributes and containers, from helper to helper."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.readings: list[tuple[Callable[[], object], object]] = []
        """Each function gave this very object."""
        self._seen: dict[int, object] = {}
        self._attributes: set[str] = set()
        self._namespaces: list[tuple[object, Mapping[str, object], set[str]]] = []
        for root in roots:
            self._visit(root)
        # An object may be passed to any helper, so any attribute that is named anywhere counts.
        while pending := [n for n in self._namespaces if (self._attributes - n[2]) & n[1].keys()]:
            for owner, namespace, done in pending:
                for name in (self._attributes - done) & namespace.keys():
                    done.add(name)
                    self._attribute(owner, namespace, name)

    def changed(self) -> bool:
        for read, value in self.readings:  # noqa: SIM110 - a generator would slow every call.
            if read() is not value:
                return True
        return False

    def _follow(self, read: Callable[[], object]) -> None:
        value = read()
        # Dims are resolved once, when the kernel is decorated.
        if not isinstance(value, Size) and not _is_library(value):
            self.readings.append((read, value))
            self._visit(value)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, str | int | float | Size | None):
            return
        self._seen[id(value)] = value
        for part in self._parts(value):
            self._visit(part)

    def _parts(self, value: Any) -> Iterable[object]:
        match value:
            case types.FunctionType():
                return () if _in_library(value.__module__) else self._function(value)
            case types.MethodType():
                return value.__func__, value.__self__
            case functools.partial():
                return value.func, value.args, value.keywords
            case property():
                return (value.fget,)
            case np.ndarray():
                contents = value.tobytes()
                self.readings.append((lambda: value.tobytes() == contents, True))
                return ()
            case list() | set() | dict():
                before = _items(value)
                self.readings.append((lambda: _identical(_items(value), before), True))
                return before
            case tuple() | frozenset():
                return value
        owners = value.__mro__ if isinstance(value, type) else (value, *type(value).__mro__)
        for owner in owners:
            if hasattr(owner, "__dict__") and not _is_library(owner):
                self._namespaces.append((value, vars(owner), set()))
        return (getattr(value, "__wrapped__", None),) if callable(value) else ()

    def _function(self, function: types.FunctionType) -> Iterable[object]:
        instructions = list(_instructions(function.__code__))
        for name in {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"}:
            # pytest rewrites `assert` to use globals such as `@pytest_ar`, which no source names.
            if name.isidentifier() and name in function.__globals__:
                self._follow(functools.partial(function.__globals__.get, name))
        for cell in function.__closure__ or ():
            self._follow(functools.partial(_contents, cell))
        self._attributes |= {
            i.argval for i in instructions if i.opname in ("LOAD_ATTR", "LOAD_METHOD")
        }
        return (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())

    def _attribute(self, owner: object, namespace: Mapping[str, object], name: str) -> None:
        is_slot = isinstance(namespace[name], types.MemberDescriptorType)
        if is_slot:
            self._follow(functools.partial(getattr, owner, name, None))
            return
        self._follow(functools.partial(namespace.get, name))
        if name not in (own := getattr(owner, "__dict__", namespace)):
            # The object itself may come to hide what its class says.
            self.readings.append((functools.partial(own.__contains__, name), False))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return cell


def _items(container: list[object] | set[object] | dict[object, object]) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _identical(a: list[object], b: list[object]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _is_library(value: object) -> bool:
    return isinstance(value, types.ModuleType) and _in_library(value.__name__)
