"""Tests, under `TILEDSL_CHECKED`, what the caller promised of an array's contents."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError
from tiledsl.frontend.signature import Signature
from tiledsl.ir.types import Refinement
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.arrays import contents

VARIABLE = "TILEDSL_CHECKED"


def is_checked() -> bool:
    return os.environ.get(VARIABLE, "")[:1] not in ("", "0")


def verify_promises(signature: Signature, call: Call) -> None:
    for array in signature.arrays:
        if array.refinement in _TESTS and array.name in call.views:
            values = contents(call.views[array.name], call.stream()).reshape(-1)
            if broken := _TESTS[array.refinement](values):
                raise ArgumentError(
                    f"`{array.name}` must be {array.refinement.value}, but {broken}"
                )


def _repeat(values: NDArray[Any]) -> str | None:
    kept, counts = np.unique(values[values >= 0], return_counts=True)
    repeated = kept[counts > 1]
    return f"holds {repeated[0]} more than once" if len(repeated) else None


def _descent(values: NDArray[Any]) -> str | None:
    for place in np.flatnonzero(values[1:] < values[:-1]):
        return f"falls from {values[place]} to {values[place + 1]} at element {place + 1}"
    return None


_TESTS = {Refinement.UNIQUE: _repeat, Refinement.SORTED: _descent}
