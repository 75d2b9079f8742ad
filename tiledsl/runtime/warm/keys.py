"""Describes a call as `native.describe` does, for the arguments that that cannot read."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Hashable, Mapping

import numpy as np

from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.errors import ArgumentError
from tiledsl.frontend.binding import constant_key
from tiledsl.runtime.arrays import View, view_of
from tiledsl.runtime.promises import is_checked
from tiledsl.runtime.pytorch import modes
from tiledsl.runtime.scalars import is_positive

Arguments = tuple[object, ...]
Keywords = Mapping[str, object]

_integer, _float = struct.Struct("q").pack, struct.Struct("d").pack


def is_number(argument: object) -> bool:
    """Whether it is among a call's values, and not in its key."""
    if type(argument) is int:
        return -(2**63) <= argument < 2**63
    return type(argument) in (float, np.float64)


def describe_in_python(args: Arguments, kwargs: Keywords) -> tuple[Hashable, bytearray] | None:
    """None if the call is at fault, which binding it will explain."""
    parts: list[Hashable] = [is_checked(), modes.any_active(), len(args), *kwargs]
    values, views = bytearray(), []
    try:
        for argument in (*args, *kwargs.values()):
            part, word, view = _argument(argument)
            parts.append(part)
            values += word
            views += [(view.address, *view.span())] if view else []
        for (a, a_low, a_high), (b, b_low, b_high) in itertools.combinations(views, 2):
            parts.append(a - b if a_low < b_high and b_low < a_high else None)
        hash(key := tuple(parts))
    except (ArgumentError, TypeError, ValueError):
        return None
    return key, values


def _argument(argument: object) -> tuple[Hashable, bytes, View | None]:
    if is_number(argument):
        if isinstance(argument, float):
            return (float, is_positive(argument)), _float(argument), None
        return int, _integer(argument), None
    if isinstance(argument, np.generic):
        return (argument.dtype, argument.tobytes()), bytes(8), None
    if (view := None if argument is None else view_of("", argument)) is None:
        return constant_key(argument), bytes(8), None
    alignment = view.address % ALIGNMENT if view.address else None
    geometry = view.dtype, view.shape, view.strides, alignment
    return (view.library, *geometry, view.writable, view.ready_on), _integer(view.address), view
