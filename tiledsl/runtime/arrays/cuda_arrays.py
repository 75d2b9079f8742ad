"""Arrays on a GPU: CuPy's, any with `__cuda_array_interface__`, and tiledsl's own."""

from __future__ import annotations

import contextlib
import math
import sys
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError, DeviceError
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.types import row_major
from tiledsl.runtime.arrays.view import DeviceApi, Library, View, from_numpy_dtype
from tiledsl.runtime.cuda import driver

LEGACY_STREAM = 1
"""How the protocols name the default stream, which the driver also knows as 0."""
_ALLOCATION_ALIGNMENT = 256


@frozen()
class Cupy(Library):
    device: int

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(self.device):
            array = (cupy.zeros if zeroed else cupy.empty)(shape, dtype.numpy)
        return array, array.data.ptr

    def stream(self) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(self.device).ptr)


@frozen()
class Driver(Library):
    """Allocates for arrays whose library offers no way to."""

    device: int
    fixed_stream: int
    api: DeviceApi = driver

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        with self.api.device(self.device).entered():
            array = DeviceArray(self, dtype, shape, row_major(shape, dtype.itemsize))
            if zeroed:
                self.api.zero(array.address, math.prod(shape) * dtype.itemsize, self.fixed_stream)
        return array, array.address

    def stream(self) -> int:
        return self.fixed_stream


class DeviceArray:
    """Memory from the driver. Other libraries adopt it through `__cuda_array_interface__`."""

    def __init__(
        self,
        library: Driver,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        misalignment: int = 0,
    ) -> None:
        self.dtype, self.shape, self.strides = dtype.numpy, shape, strides
        self._view = View(None, library, 0, dtype, shape, strides, dtype.itemsize)
        low, high = self._view.span()
        start = library.api.allocate(misalignment + high - low, library.stream())
        weakref.finalize(self, _free, library, start).atexit = False
        self.address = start + misalignment - low

    @property
    def view(self) -> View:
        stream = self._view.library.stream()
        return replace(self._view, array=self, address=self.address, ready_on=stream)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (0 if self._view.empty else self.address, False),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": self.strides,
            "stream": self._view.library.stream() or LEGACY_STREAM,
        }


def _free(library: Driver, address: int) -> None:
    # After a kernel's fault the driver refuses everything, and that has been reported already.
    with contextlib.suppress(DeviceError), library.api.device(library.device).entered():
        library.api.free(address, library.stream())


def view_cupy(array: Any) -> View:
    dtype, library = from_numpy_dtype(array.dtype), Cupy(array.device.id)
    return View(array, library, array.data.ptr, dtype, array.shape, array.strides, array.itemsize)


def view_cuda_array(name: str, array: Any, interface: Mapping[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise ArgumentError(f"`{name}` must be a plain array, but has a mask")
    # A type string cannot name the narrow floats.
    own = getattr(array, "dtype", None)
    dtype = own if isinstance(own, np.dtype) else np.dtype(interface["typestr"])
    shape, (address, read_only) = tuple(map(int, interface["shape"])), interface["data"]
    try:
        device = (driver.current_device() if 0 in shape else driver.device_of(address)).ordinal
    except DeviceError as error:
        raise DeviceError(f"`{name}` cannot be used: {error}") from error
    stream = interface.get("stream")
    ready_on = 0 if stream == LEGACY_STREAM else stream
    library = Driver(device, ready_on or 0)
    strides = tuple(map(int, interface.get("strides") or row_major(shape, dtype.itemsize)))
    known = from_numpy_dtype(dtype)
    return View(
        array, library, address or 0, known, shape, strides, dtype.itemsize, not read_only, ready_on
    )


def upload(view: View, library: Driver) -> DeviceArray:
    """A copy of an array of the host's, gaps and all, with the same strides and alignment."""
    assert isinstance(view.dtype, DType)
    low, high = view.span()
    array = DeviceArray(library, view.dtype, view.shape, view.strides, low % _ALLOCATION_ALIGNMENT)
    library.api.copy(array.view.span()[0], low, high - low, library.stream())
    library.api.synchronize(library.stream())
    return array


def download(view: View, stream: int) -> NDArray[Any]:
    """A copy of an array of a GPU's, once `stream` is done."""
    assert isinstance(view.dtype, DType)
    low, high = view.span()
    memory = np.empty(high - low, np.uint8)
    view.library.api.copy(memory.ctypes.data, low, high - low, stream)
    view.library.api.synchronize(stream)
    return np.ndarray(view.shape, view.dtype.numpy, memory, view.address - low, view.strides)
