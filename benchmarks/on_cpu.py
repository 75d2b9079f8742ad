"""What the CPU rows share. Every contender that can write into a given output is given one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

SAMPLE = slice(None, None, 37)
"""The rows that are checked, where the reference for all would take longer than the timing."""
_RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> torch.Tensor:
    """In NumPy's memory, so that every contender gets the same kind of pages."""
    return torch.from_numpy(_RANDOM.standard_normal(shape, np.float32))


def agrees_with(
    reference: Callable[[], Any], tolerance: float = 1e-5, part: Any = ...
) -> Callable[[Any], None]:
    """A check of the greatest error in `result[part]`, relative to the greatest element."""

    def check(result: Any) -> None:
        expected = torch.as_tensor(reference()).double()
        error = (torch.as_tensor(result[part]).double() - expected).abs().max()
        if not error <= tolerance * expected.abs().max():
            raise AssertionError(f"the result is off by {error}")

    return check
