"""Frozen records as JSON. Reading builds only the classes that the reader lists."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path
from typing import Any

from tiledsl.ir.dtypes import DTYPES, DType

_BUILT_IN: dict[str, Callable[..., object]] = {
    "DType": DTYPES.__getitem__,
    "Path": Path,
    "dict": dict,
    "frozenset": frozenset,
}


def encoded(value: object) -> Any:
    """A tuple becomes a list, and anything else that JSON lacks `{class: [arguments]}`."""
    name = type(value).__name__
    arguments: Iterable[object]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is tuple:
        return [*map(encoded, value)]
    match value:
        case DType():
            arguments = [value.name]
        case Enum():
            arguments = [value.value]
        case Path():
            name, arguments = "Path", [str(value)]
        case dict():
            arguments = [tuple(value.items())]
        case frozenset():
            arguments = [tuple(value)]
        case tuple():
            arguments = value
        case _:
            assert dataclasses.is_dataclass(value), value
            arguments = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return {name: [*map(encoded, arguments)]}


def decoded(data: Any, classes: Iterable[type]) -> Any:
    makers = _BUILT_IN | {each.__name__: each for each in classes}

    def build(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(build, item))
        if isinstance(item, dict):
            ((name, arguments),) = item.items()
            return makers[name](*map(build, arguments))
        return item

    return build(data)
