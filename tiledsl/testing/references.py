"""The two sources of expected results: the kernel's reference mode, and a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from tiledsl.errors import ArgumentError
from tiledsl.formats.quantized import Quantized
from tiledsl.formats.sparse import around
from tiledsl.frontend.signature import REQUIRED, ArrayParameter, ConstantParameter, Signature
from tiledsl.ir.dtypes import DTYPES
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Array, Refinement, Role
from tiledsl.runtime.kernel import Kernel

NARROW_FLOATS = {dtype.numpy for dtype in DTYPES.values() if dtype.is_narrow_float}
NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Reference(Protocol):
    takes: frozenset[str]
    """The kernel's parameters that it knows of. The others stay at their defaults."""

    def __call__(
        self, arrays: Mapping[str, Elements], others: Mapping[str, object]
    ) -> dict[str, Elements]:
        """What the arrays that the kernel writes should hold. It may write to `arrays`."""

    def admit(self, array: Elements) -> Elements:
        """A copy of an argument, as it wants it."""


class ReferenceMode:
    def __init__(self, kernel: Kernel) -> None:
        self._signature, self._kernel = kernel.definition.signature, kernel.on("numpy")
        self.takes = frozenset(parameter.name for parameter in self._signature.parameters)

    def __call__(
        self, arrays: Mapping[str, Elements], others: Mapping[str, object]
    ) -> dict[str, Elements]:
        self._kernel(**marking_sparse(arrays, self._signature.arrays), **others)
        written = _named(self._signature, Role.OUT) + _named(self._signature, Role.INOUT)
        return {name: arrays[name] for name in written if name in arrays}

    def admit(self, array: Elements) -> Elements:
        return array.copy()


class Function:
    """Takes the kernel's arguments less its `Out`s, and returns those, then any `InOut`s."""

    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        self._function, self._signature = function, signature
        outputs = _named(signature, Role.OUT)
        inputs = [p for p in signature.parameters if p.name not in outputs]
        self._positional = [
            p.name
            for p in inputs
            if p.default is REQUIRED
            and not isinstance(p, ConstantParameter)
            and signature.python.parameters[p.name].kind is not inspect.Parameter.KEYWORD_ONLY
        ]
        rest = [p.name for p in inputs if p.name not in self._positional]
        self._keywords = _match_keywords(function, len(self._positional), rest)
        self.takes = frozenset((*self._positional, *self._keywords.values(), *outputs))

    def __call__(
        self, arrays: Mapping[str, Elements], others: Mapping[str, object]
    ) -> dict[str, Elements]:
        values = {**arrays, **others}
        values |= {name: w.dense() for name, w in others.items() if isinstance(w, Quantized)}
        with np.errstate(all="ignore"):
            returned = self._function(
                *(values[name] for name in self._positional),
                **{theirs: values[ours] for theirs, ours in self._keywords.items()},
            )
        results = returned if isinstance(returned, tuple) else (returned,) * (returned is not None)
        updated = _named(self._signature, Role.INOUT)
        names = _named(self._signature, Role.OUT) + updated
        needed = [a for a in self._signature.arrays if a.role is Role.OUT and not a.optional]
        if not len(needed) <= len(results) <= len(names):
            raise ArgumentError(
                f"the reference must return {', '.join(names)}, but returned {len(results)} values"
            )
        found = {name: arrays.get(name) for name in updated} | dict(
            zip(names, results, strict=False)
        )
        return {name: np.asarray(result) for name, result in found.items() if name in arrays}

    def admit(self, array: Elements) -> Elements:
        """NumPy would add narrow floats up in their own dtype, and lose most of the sum."""
        return array.astype(np.float32 if array.dtype in NARROW_FLOATS else array.dtype)


def marking_sparse(
    arrays: Mapping[str, Elements], declared: Iterable[Array | ArrayParameter]
) -> dict[str, object]:
    """The same memory, as a call takes it."""
    sparse = {array.name for array in declared if array.refinement is Refinement.SPARSE_2_4}
    return {name: around(array) if name in sparse else array for name, array in arrays.items()}


def _named(signature: Signature, role: Role) -> list[str]:
    return [array.name for array in signature.arrays if array.role is role]


def _match_keywords(function: Callable[..., Any], skipped: int, names: list[str]) -> dict[str, str]:
    """For the function's parameters past the first `skipped`, which of `names` each receives."""
    if isinstance(function, np.ufunc):
        return {}
    parameters = inspect.signature(function).parameters
    unmatched = [name for name in names if name not in parameters]
    matched = {}
    for parameter in list(parameters.values())[skipped:]:
        if parameter.kind in NAMED and parameter.name in names:
            matched[parameter.name] = parameter.name
        elif parameter.kind in NAMED and parameter.default is REQUIRED and unmatched:
            matched[parameter.name] = unmatched.pop(0)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        matched |= {name: name for name in unmatched}
    return matched
