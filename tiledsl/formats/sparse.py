"""Arrays with at most two non-zeros in each aligned four along their last axis."""

from __future__ import annotations

from tiledsl.errors import ArgumentError
from tiledsl.formats import arrays
from tiledsl.formats.arrays import Array, cast, dtype_of, library
from tiledsl.formats.repacking import repacked
from tiledsl.ir.dtypes import DTYPES, f32, f64
from tiledsl.ir.sparsity import GROUP, KEPT
from tiledsl.ir.types import Refinement
from tiledsl.language.annotations import Form

_WIDEST_BITS = 16
"""Of the elements that a sparse unit takes."""


class Sparse24:
    """Made by `sparse24` or `prune24`. Only a kernel can write it, so it keeps its pattern."""

    _elements: Array
    _parts: tuple[Array, ...] = ()
    """The repacked copy. On a GPU there always is one, so that a CUDA graph keeps it up to date."""

    def __class_getitem__(cls, arguments: object) -> Form:
        return Form(Refinement.SPARSE_2_4)[arguments]

    def __init__(self, dense: Array) -> None:
        (dense,) = arrays.given(dense=dense)
        counts = (_magnitudes(dense) != 0).sum(-1)
        if place := arrays.first_true(counts > KEPT):
            start = GROUP * place[-1]
            index = ", ".join([*map(str, place[:-1]), f"{start}:{start + GROUP}"])
            raise ArgumentError(
                f"dense[{index}] has {int(counts[*place])} non-zeros, but a group of 4 may have 2; "
                "tile.prune24 keeps the greatest two"
            )
        self._elements = arrays.copied(dense)
        self._changed()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._elements.shape)

    @property
    def dtype(self) -> object:
        return dtype_of(self._elements)

    def dense(self) -> Array:
        """A copy, as an ordinary array."""
        return arrays.copied(self._elements)

    def _repacked(self) -> tuple[Array, ...]:
        if not self._parts and 8 * self._elements.itemsize <= _WIDEST_BITS:
            self._parts = repacked(self._elements, _magnitudes(self._elements) != 0)
        return self._parts

    def _changed(self) -> Sparse24:
        """Follows every write. A graph may hold the copy's address, so the copy stays put."""
        if self._parts:
            for part, new in zip(self._parts, around(self._elements)._repacked(), strict=True):
                part[...] = new
        elif getattr(self._elements, "is_cuda", False):
            self._repacked()
        return self

    def __repr__(self) -> str:
        return f"<Sparse24[{self.dtype}] of shape {self.shape}>"


def around(elements: Array, *parts: Array) -> Sparse24:
    """Shares an array that is known to have the pattern, and perhaps its repacked copy."""
    sparse = object.__new__(Sparse24)
    sparse._elements, sparse._parts = elements, parts
    return sparse


def sparse24(dense: Array) -> Sparse24:
    """A copy of `dense`, which must have at most two non-zeros in each aligned four."""
    return Sparse24(dense)


def prune24(dense: Array) -> Sparse24:
    """Keeps the two of greatest magnitude in each aligned four. Of equals, the first stay."""
    (dense,) = arrays.given(dense=dense)
    xp, sizes = library(dense), _magnitudes(dense)
    order = xp.argsort(-xp.where(xp.isnan(sizes), xp.inf, sizes), axis=-1, stable=True)
    kept = (xp.argsort(order, axis=-1) < KEPT).reshape(dense.shape)
    # On the bits, since torch has little arithmetic for 8-bit floats and wide unsigned integers.
    bits = arrays.viewed(dense, DTYPES[f"i{8 * dense.itemsize}"])
    return around(arrays.viewed(bits * kept, dtype_of(dense)))._changed()


def _magnitudes(dense: Array) -> Array:
    """With a last axis for the four of a group."""
    shape, dtype = tuple(dense.shape), dtype_of(dense)
    if not shape or shape[-1] % GROUP:
        raise ArgumentError(f"4 must divide the last axis of `dense`, whose shape is {shape}")
    if dtype is DTYPES["f8e8m0"]:
        raise ArgumentError("f8e8m0 has no zero, so it cannot be sparse")
    sizes = abs(cast(dense, f32 if dtype.bits < 32 or dtype is f32 else f64))
    return sizes.reshape(*shape[:-1], shape[-1] // GROUP, GROUP)
