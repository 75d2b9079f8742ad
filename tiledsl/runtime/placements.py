"""How arrays lie in memory, in the few terms that a backend is told."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tiledsl.codegen.backend import ALIGNMENT, Placement
from tiledsl.errors import ArgumentError
from tiledsl.runtime.arrays import View

Groups = tuple[tuple[int, int], ...]
"""Runs of leading axes that act as one axis: the size of each, and its innermost axis."""


def group_axes(leading: Sequence[int], views: Sequence[View]) -> Groups:
    """Merges neighbouring axes of a `*X` wherever all of the arrays that have it allow.

    If it has no more than one element, no axis needs a stride, and there are no groups.
    """
    if 0 in leading:
        return ()
    strides = [view.strides for view in views if not view.empty]
    groups: list[tuple[int, int]] = []
    for axis, size in enumerate(leading):
        if size == 1:
            continue
        if groups and all(s[groups[-1][1]] == s[axis] * size for s in strides):
            groups[-1] = (groups[-1][0] * size, axis)
        else:
            groups.append((size, axis))
    return tuple(groups)


def grouped(shape: tuple[int, ...], leading: int, groups: Groups) -> tuple[int, ...]:
    """`shape`, with `groups` in place of its first `leading` axes."""
    sizes = [size for size, _ in groups] or [math.prod(shape[:leading])]
    return (*sizes, *shape[leading:])


def placement_of(name: str, view: View, merged: tuple[int, Groups] | None = None) -> Placement:
    """`merged` is the number of leading axes that a `*X` stands for, and their groups."""
    shape, strides = view.shape, view.strides
    if merged is not None:
        leading, groups = merged
        shape = grouped(shape, leading, groups)
        strides = (*([strides[axis] for _, axis in groups] or [0]), *strides[leading:])
    if view.empty:
        return Placement.fresh(shape)
    if not view.address:
        raise ArgumentError(f"`{name}` has the shape {view.shape}, but no memory")
    # The stride of an axis of size 1 is arbitrary, and must not cost a compilation or a fast path.
    elements, reach = [], 1
    misplaced = view.address % view.itemsize
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        elements.append(reach if size == 1 else stride // view.itemsize)
        reach = max(reach, abs(elements[-1]) * size)
        misplaced |= size > 1 and stride % view.itemsize
    if misplaced:
        raise ArgumentError(
            f"`{name}` must have each element at a multiple of {view.itemsize} bytes, but starts "
            f"at {view.address:#x} with strides of {view.strides} bytes; pass a copy"
        )
    return Placement(shape, tuple(reversed(elements)), math.gcd(view.address, ALIGNMENT))
