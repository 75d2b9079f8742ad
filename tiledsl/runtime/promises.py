"""Tests, under `TILEDSL_CHECKED`, what the caller promised of an array's contents."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError, TileError
from tiledsl.frontend.signature import Signature
from tiledsl.ir.types import Refinement
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.arrays import contents

VARIABLE = "TILEDSL_CHECKED"
_SETTINGS = {"": False, "0": False, "false": False, "1": True, "true": True}
"""The keys of repeated calls hold only the first byte, so that must tell on from off."""


def is_checked() -> bool:
    text = os.environ.get(VARIABLE, "")
    if (checked := _SETTINGS.get(text.lower())) is None:
        raise TileError(f"{VARIABLE} must be 1, 0, true or false, but is {text!r}")
    return checked


def verify_promises(signature: Signature, call: Call) -> None:
    for array in signature.arrays:
        if array.refinement in _TESTS and array.name in call.views:
            values = contents(call.views[array.name], call.stream())
            if broken := _TESTS[array.refinement](values):
                raise ArgumentError(
                    f"`{array.name}` must be {array.refinement.value}, but {broken}"
                )


def _repeat(values: NDArray[Any]) -> str | None:
    kept, counts = np.unique(values[values >= 0], return_counts=True)
    repeated = kept[counts > 1]
    return f"holds {repeated[0]} more than once" if len(repeated) else None


def _descent(values: NDArray[Any]) -> str | None:
    """The promise is about each row, along the last axis."""
    rows = np.atleast_1d(values)
    for *row, place in np.argwhere(rows[..., 1:] < rows[..., :-1])[:1].tolist():
        before, after = rows[*row, place : place + 2]
        return f"falls from {before} to {after} at {[*row, place + 1]}"
    return None


_TESTS = {Refinement.UNIQUE: _repeat, Refinement.SORTED: _descent}
