"""An array of any library, as a call sees it."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError
from tiledsl.ir.dtypes import DTYPES, DType
from tiledsl.runtime.cuda import driver

MEMORY_DTYPES = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.bits >= 8}
"""The dtypes that an array can have, by NumPy's dtype."""


class DeviceApi(Protocol):
    """What arrays and calls need of a vendor's driver. Addresses and streams are integers."""

    def device(self, ordinal: int) -> Any: ...
    def allocate(self, size: int, stream: int) -> int: ...
    def free(self, address: int, stream: int) -> None: ...
    def zero(self, address: int, size: int, stream: int) -> None: ...
    def copy(self, destination: int, source: int, size: int, stream: int) -> None: ...
    def synchronize(self, stream: int) -> None: ...


class Library:
    """The library that an array belongs to, on the array's device. Equal ones act alike."""

    device: int | None
    """The ordinal of a GPU, or None for the host."""
    versioned = False
    """Whether `mark_written` does anything."""
    api: DeviceApi = driver
    """The driver of its GPU."""

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        """A new row-major array, and its address, which 16 divides."""
        raise NotImplementedError

    def stream(self) -> int:
        """Where work on its arrays goes at this moment."""
        return 0

    def mark_written(self, array: Any) -> None:
        """Tells the library that a kernel writes `array`."""


@dataclass(slots=True)
class View:
    array: Any
    library: Library
    address: int
    dtype: DType | str
    """One that tiledsl lacks is given by its name."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    itemsize: int
    writable: bool = True
    ready_on: int | None = None
    """The stream that may still be working on it, if its library has no current stream."""
    ordered: bool = True
    """False if its library may go on to use it on a stream that it does not name."""
    lease: object = None
    """Keeps the memory alive, where `array` does not."""

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    def span(self) -> tuple[int, int]:
        """Its lowest address, and the one just past its highest."""
        if self.empty:
            return self.address, self.address
        low, high = self.address, self.address + self.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high

    def as_numpy(self) -> NDArray[Any]:
        """The same memory. For a device's memory only its geometry may be used."""
        assert isinstance(self.dtype, DType)
        if self.empty:
            return np.empty(self.shape, self.dtype.numpy)
        interface = {
            "version": 3,
            "data": (self.address, not self.writable),
            "typestr": f"|V{self.itemsize}",
            "shape": self.shape,
            "strides": self.strides,
        }
        holder = SimpleNamespace(__array_interface__=interface, view=self)
        return np.asarray(holder).view(self.dtype.numpy)


def is_a(argument: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that nobody has imported."""
    return isinstance(argument, getattr(sys.modules.get(module), name, ()))


def from_numpy_dtype(dtype: np.dtype[Any]) -> DType | str:
    if not dtype.isnative:
        return f"byte-swapped {dtype.newbyteorder().name}"
    return MEMORY_DTYPES.get(dtype) or dtype.name


def no_such_dtype(library: str, dtype: DType) -> ArgumentError:
    return ArgumentError(f"{library} has no dtype for {dtype}, so it cannot allocate the output")
