"""The reference mode: a kernel's own function, run as Python on NumPy. It makes no IR."""

from __future__ import annotations

import inspect
import linecache
import math
import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledsl.errors import ExecutionError, KernelError, Position
from tiledsl.frontend.arguments import constants
from tiledsl.frontend.binding import Binding
from tiledsl.frontend.definition import Definition
from tiledsl.frontend.signature import ArrayParameter, ScalarParameter
from tiledsl.frontend.source import statement_at
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import f32
from tiledsl.ir.expr import Sym, as_expr
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Array, Refinement
from tiledsl.language.context import Refusal, Run, entered
from tiledsl.language.helpers import with_dtypes
from tiledsl.language.memory import ArrayRef
from tiledsl.language.quantized import QuantizedRef
from tiledsl.language.tile import Tile

if TYPE_CHECKING:
    from tiledsl.capability.target import Target


def interpret(
    definition: Definition,
    binding: Binding,
    arguments: Mapping[str, Any],
    sizes: Mapping[Sym, int],
    target: Target | None,
    pins: Mapping[str, int] | None = None,
    checked: bool = False,
) -> None:
    """Runs the programs one after another, in order.

    `arguments` has each array in its full shape, to be written in place, and each scalar. Of a
    quantized array it has the values.
    `checked` makes an error of an index that array contents have led out of range.
    """
    signature = definition.signature
    values = constants(signature, binding, sizes)
    present = (array for array in signature.arrays if array.name not in binding.absent)
    values |= {p.name: _array(p, binding, arguments[p.name]) for p in present}
    numbers = (scalar for scalar in signature.scalars if scalar.name not in binding.absent)
    values |= {p.name: _scalar(p, binding, arguments[p.name]) for p in numbers}
    call = inspect.BoundArguments(signature.python, values)
    padded = any(array.refinement is Refinement.UNIQUE for array in signature.arrays)
    try:
        with entered(Run(sizes, binding.dtypes, target, pins or {}, checked, statement_at, padded)):
            with_dtypes(definition.fn, binding.dtypes)(*call.args, **call.kwargs)
    except Refusal as refusal:
        found = refusal.diagnostic(_position(refusal))
        raise KernelError([replace(found, kernel=definition.name)]) from refusal
    except AssertionError as error:
        cause = str(error) if isinstance(error, ExecutionError) else f"an assertion failed: {error}"
        raise ExecutionError.at(cause.removesuffix(": "), _position(error)) from error


def _array(parameter: ArrayParameter, binding: Binding, contents: Elements) -> ArrayRef:
    shape = contents.shape
    if parameter.variadic:
        leading = contents.ndim - len(parameter.shape) + 1
        shape = (math.prod(shape[:leading]), *shape[leading:])
        collapsed = contents.reshape(shape)
        if not contents.size or np.may_share_memory(collapsed, contents):
            contents = collapsed
    dtype, extents = binding.dtype(parameter.dtype), tuple(map(as_expr, shape))
    array = Array(parameter.name, dtype, extents, parameter.role, parameter.refinement)
    if parameter.quantization:
        values = replace(array, dtype=f32)
        return QuantizedRef(values, contents, quantization=parameter.quantization)
    return ArrayRef(array, contents)


def _scalar(parameter: ScalarParameter, binding: Binding, given: Any) -> Tile:
    dtype = binding.dtype(parameter.dtype)
    elements = convert(np.asarray(given), dtype)
    return Tile.scalar(elements.item()) if parameter.weak else Tile.holding(elements, dtype)


def _position(error: Exception) -> Position | None:
    """Where in the author's code `error` came from, with the calls that led there."""
    position = None
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    for frame, entry in zip(frames, traceback.extract_tb(error.__traceback__), strict=True):
        if not frame.f_globals.get("__name__", "").startswith(
            ("tiledsl.language", "tiledsl.frontend")
        ):
            line = linecache.getline(entry.filename, entry.lineno or 0).rstrip().encode()
            stop = entry.end_colno if entry.end_lineno == entry.lineno else None
            before, marked = (
                part.decode(errors="ignore")
                for part in (line[: entry.colno or 0], line[entry.colno : stop])
            )
            position = Position(
                entry.filename,
                entry.lineno or 0,
                len(before) + 1,
                len(marked),
                entry.name,
                position,
            )
    return position
