"""The little in which NumPy and torch differ. All else that the formats use, both spell alike."""

from __future__ import annotations

import numbers
import sys
from typing import Any

import numpy as np

from tiledsl.errors import ArgumentError
from tiledsl.ir.dtypes import DTYPES, DType

Array = Any
"""NumPy's, or torch's on any device."""

# torch names its dtypes as NumPy and ml_dtypes do.
_BY_HOST_NAME = {dtype.numpy.name: dtype for dtype in DTYPES.values() if dtype.bits >= 8}


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def given(**arrays: object) -> list[Array]:
    """Tests that they are arrays of one library on one device. They lose their gradients."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", np.ndarray)
    found: dict[str, Array] = {}
    for name, array in arrays.items():
        if not isinstance(array, (np.ndarray, tensor)):
            kind = type(array).__name__
            raise ArgumentError(f"`{name}` must be a NumPy array or a torch tensor, not a {kind}")
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise ArgumentError(f"`{name}` must be a plain array, but has a mask")
        found[name] = np.asarray(array) if isinstance(array, np.ndarray) else array.detach()
        first = next(iter(found))
        if _home(array) != _home(found[first]):
            homes = f"{_home(found[first])}, as `{first}` is, but is {_home(array)}"
            raise ArgumentError(f"`{name}` must be {homes}")
        if str(array.dtype).removeprefix("torch.") not in _BY_HOST_NAME:
            raise ArgumentError(f"`{name}` has the dtype {array.dtype}, which no kernel takes")
    return list(found.values())


def integer(name: str, number: object) -> int:
    """NumPy's too, as which a size often comes out of a checkpoint."""
    if isinstance(number, bool) or not isinstance(number, numbers.Integral):
        raise ArgumentError(f"`{name}` must be an integer, not {number!r}")
    return int(number)


def integers(name: str, sizes: object) -> tuple[int, ...]:
    """One, or a sequence of them."""
    if isinstance(sizes, tuple | list) or (isinstance(sizes, np.ndarray) and sizes.ndim):
        return tuple(integer(f"{name}[{place}]", size) for place, size in enumerate(sizes))
    return (integer(name, sizes),)


def _home(array: Array) -> str:
    return "a NumPy array" if library(array) is np else f"a tensor on {array.device}"


def dtype_of(array: Array) -> DType:
    return _BY_HOST_NAME[str(array.dtype).removeprefix("torch.")]


def _native(dtype: DType, like: Array) -> Any:
    return dtype.numpy if library(like) is np else getattr(library(like), dtype.numpy.name)


def cast(array: Array, dtype: DType) -> Array:
    return library(array).asarray(array, dtype=_native(dtype, array))


def viewed(array: Array, dtype: DType) -> Array:
    """The same bits. It is a copy only if the width changes and the last axis has gaps."""
    same_width = array.itemsize == dtype.itemsize
    return (array if same_width else contiguous(array)).view(_native(dtype, array))


def contiguous(array: Array) -> Array:
    return np.ascontiguousarray(array) if library(array) is np else array.contiguous()


def copied(array: Array) -> Array:
    return library(array).asarray(array, copy=True)


def beside(array: Array, values: Any) -> Array:
    """NumPy's `values`, in the library of `array` and on its device."""
    return library(array).asarray(values, device=array.device)


def padded(array: Array, shape: tuple[int, ...]) -> Array:
    """With zeros at the end of each axis."""
    if tuple(array.shape) == shape:
        return array
    room = library(array).zeros(shape, dtype=array.dtype, device=array.device)
    room[tuple(map(slice, array.shape))] = array
    return room


def first_true(flags: Array) -> list[int] | None:
    if not flags.any():
        return None
    place = int(cast(flags, DTYPES["u8"]).reshape(-1).argmax())
    return [int(index) for index in np.unravel_index(place, tuple(flags.shape))]
