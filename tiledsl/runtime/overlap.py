"""Which arguments share memory. The proofs assume that none do, unless they are told."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError
from tiledsl.runtime.arrays import View

_MAX_WORK = 1_000_000
"""The exact test is NP-hard. Views made by slicing take a few steps."""


def find_aliases(views: Mapping[str, View], written: Collection[str]) -> dict[str, str]:
    """For each array that is the very same as an earlier one, that one, where either is written.

    Any other overlap with a written array is an error.
    """
    views = {name: view for name, view in views.items() if not view.empty}
    spans = {name: view.span() for name, view in views.items()}
    aliases: dict[str, str] = {}
    for name in (name for name in views if name in written):
        view, (low, high) = views[name], spans[name]
        if _overlaps_itself(view):
            raise ArgumentError(
                f"`{name}` is written, but overlaps itself: its shape is {view.shape} "
                f"and its strides in bytes are {view.strides}"
            )
        near = [other for other, (start, stop) in spans.items() if start < high and low < stop]
        first, *same = (other for other in near if other == name or _same(view, views[other]))
        aliases.update(dict.fromkeys(same, first))
        for other in near:
            if other not in (first, *same) and _share(view.as_numpy(), views[other].as_numpy()):
                raise ArgumentError(
                    f"`{name}` is written, but overlaps `{other}`; "
                    "pass arrays that share no element, or the very same array"
                )
    return aliases


def _moving_axes(view: View) -> list[tuple[int, int]]:
    """The stride and size of each axis with more than one element."""
    return [axis for axis in zip(view.strides, view.shape, strict=True) if axis[1] > 1]


def _same(a: View, b: View) -> bool:
    alike = (a.address, a.dtype, a.shape) == (b.address, b.dtype, b.shape)
    return alike and _moving_axes(a) == _moving_axes(b)


def _share(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(view: View) -> bool:
    reach = view.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in _moving_axes(view)):
        if stride < reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    # Two elements first differ on some axis. Shifted, one is at 0 there, and both are before it.
    array = view.as_numpy()
    firsts = (array[(0,) * axis] for axis in range(array.ndim))
    return any(_share(part[:1], part[1:]) for part in firsts)
