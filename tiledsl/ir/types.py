"""Tiles, the values that have them as their type, and arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import TypeVar

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Expr

Shape = tuple[Expr, ...]
"""The extent of each axis, never negative. Its capacity follows from the schedule."""

_Size = TypeVar("_Size", int, Expr)


def row_major(shape: Sequence[_Size], unit: _Size) -> tuple[_Size, ...]:
    """The strides of an array with no gaps, whose last axis has the stride `unit`."""
    return tuple(math.prod(shape[axis + 1 :], start=unit) for axis in range(len(shape)))


@frozen(eq=False)
class Value:
    """An immutable tile, defined once. One of rank 0 is a scalar."""

    dtype: DType
    shape: Shape = ()
    name: str = ""
    """The user's name for it, if it has one."""

    @property
    def rank(self) -> int:
        return len(self.shape)


class Role(Enum):
    IN = "In"
    OUT = "Out"
    INOUT = "InOut"
    SCRATCH = "Scratch"


class Refinement(Enum):
    UNIQUE = "Unique"
    SORTED = "Sorted"
    SPARSE_2_4 = "Sparse24"


@frozen()
class Array:
    """An argument or a scratch array. Its name is unique in its kernel."""

    name: str
    dtype: DType
    shape: Shape
    role: Role
    refinement: Refinement | None = None
    alias_of: str | None = None
    """The first argument that is the very same array in this call."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def memory(self) -> str:
        """Two arrays share elements exactly if this is equal."""
        return self.alias_of or self.name
