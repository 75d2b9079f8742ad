"""Works out a call's dims from the shapes of its arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from tiledsl.errors import ArgumentError
from tiledsl.frontend.signature import ArrayParameter
from tiledsl.frozen import frozen
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.ops import DIM_LIMIT


@frozen()
class _Axis:
    array: ArrayParameter
    extent: Expr
    size: int


class Dims:
    """Solves each dim from an axis that is `a * N + b`, then tests every axis.

    Sizes may be torch's symbolic integers, each comparison of which becomes a guard of its graph.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[ArrayParameter, tuple[int, ...]]],
        fixed: Mapping[Sym, int],
        defaults: Mapping[Sym, int],
    ) -> None:
        """A dim takes its value from `fixed`, else from `shapes`, else from `defaults`."""
        self.sizes = dict(fixed)
        self.leading: dict[Sym, tuple[int, ...]] = {}
        """The axes that each `*X` stands for."""
        self._shapes = {array.name: shape for array, shape in shapes}
        self._origins = dict.fromkeys(fixed, "as given")
        axes = [axis for array, shape in shapes for axis in self._axes(array, shape)]
        self._solve(axes, free=None)
        for dim, size in defaults.items():
            if dim not in self.sizes:
                self.sizes[dim], self._origins[dim] = size, "by default"
                self._solve(axes, free=None)
        # In `H * D` with H = 0, any D will do.
        self._solve(axes, free=0)
        for axis in axes:
            self._test(axis)

    def test_range(self) -> None:
        for dim, size in self.sizes.items():
            if not 0 <= size < DIM_LIMIT:
                raise ArgumentError(
                    f"{dim} must be at least 0 and below 2**48, but is {size} {self._origins[dim]}"
                )

    def shape_of(self, array: ArrayParameter) -> tuple[int, ...]:
        """The shape of an output that is to be allocated."""
        if unknown := {dim for extent in array.shape for dim in extent.symbols} - self.sizes.keys():
            raise ArgumentError(
                f"`{array.name}` must be given, since no other argument tells {_listed(unknown)}"
            )
        shape = tuple(extent.evaluate(self.sizes) for extent in array.shape)
        if any(size < 0 for size in shape):
            raise ArgumentError(f"`{array.name}` cannot have the shape {_form(array)} = {shape}")
        if array.variadic:
            return (*self.leading.get(variadic_dim(array), shape[:1]), *shape[1:])
        return shape

    def _axes(self, array: ArrayParameter, shape: tuple[int, ...]) -> Iterator[_Axis]:
        rank = len(array.shape) - array.variadic
        if len(shape) < rank or (len(shape) > rank and not array.variadic):
            wanted = f"{'at least ' * array.variadic}{rank}"
            raise ArgumentError(
                f"`{array.name}` must have rank {wanted}, for the shape {_form(array)}, "
                f"but has rank {len(shape)} and the shape {shape}"
            )
        if array.variadic:
            dim, leading = variadic_dim(array), shape[: len(shape) - rank]
            self._origins.setdefault(dim, f"from `{array.name}`")
            if self.leading.setdefault(dim, leading) != leading:
                reason = f"*{dim} = {self.leading[dim]} {self._origins[dim]}"
                raise self._mismatch(array, reason)
            shape = (math.prod(leading), *shape[len(leading) :])
        return (_Axis(array, *pair) for pair in zip(array.shape, shape, strict=True))

    def _solve(self, axes: Sequence[_Axis], free: int | None) -> None:
        """A dim whose factor is 0 takes the value `free`, unless that is None."""
        known = -1
        while known < len(self.sizes):
            known = len(self.sizes)
            for axis in axes:
                unknown = [dim for dim in axis.extent.symbols if dim not in self.sizes]
                if len(unknown) == 1 and (size := self._root(axis, unknown[0], free)) is not None:
                    self.sizes[unknown[0]] = size
                    self._origins[unknown[0]] = f"from `{axis.array.name}`"

    def _root(self, axis: _Axis, dim: Sym, free: int | None) -> int | None:
        if axis.extent == dim:
            return axis.size
        if (line := axis.extent.split(dim)) is None:
            return None
        slope, offset = (part.evaluate(self.sizes) for part in line)
        if slope == 0:
            return free
        size = (axis.size - offset) // slope
        if size * slope + offset != axis.size or size < 0:
            raise self._mismatch(axis.array, f"no {dim} makes {axis.extent} equal {axis.size}")
        return size

    def _test(self, axis: _Axis) -> None:
        dims = sorted(axis.extent.symbols, key=str)
        if unknown := {dim for dim in dims if dim not in self.sizes}:
            raise self._mismatch(axis.array, f"no argument that was given tells {_listed(unknown)}")
        if axis.extent.evaluate(self.sizes) != axis.size:
            reasons = (f"{dim} = {self.sizes[dim]} {self._origins[dim]}" for dim in dims)
            raise self._mismatch(axis.array, ", ".join(reasons))

    def _mismatch(self, array: ArrayParameter, reason: str) -> ArgumentError:
        text = f"`{array.name}` must have the shape {_form(array)}, but has "
        return ArgumentError(f"{text}{self._shapes[array.name]}{reason and '; '}{reason}")


def variadic_dim(array: ArrayParameter) -> Sym:
    assert isinstance(array.shape[0], Sym)
    return array.shape[0]


def _form(array: ArrayParameter) -> str:
    return f"({'*' * array.variadic}{', '.join(map(str, array.shape))})"


def _listed(dims: set[Sym]) -> str:
    return " or ".join(sorted(map(str, dims)))
