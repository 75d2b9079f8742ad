"""Reads the arrays of every library in one way, and never copies one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError
from tiledsl.runtime.arrays.cuda_arrays import (
    DeviceArray,
    download,
    view_cuda_array,
    view_cupy,
)
from tiledsl.runtime.arrays.dlpack import view_dlpack
from tiledsl.runtime.arrays.ndarrays import NUMPY, view_ndarray
from tiledsl.runtime.arrays.pycuda_arrays import view_pycuda
from tiledsl.runtime.arrays.view import Library, View, is_a
from tiledsl.runtime.hip import driver as hip

__all__ = ["NUMPY", "Library", "View", "contents", "view_of"]


def view_of(name: str, argument: object) -> View | None:
    """None if the argument called `name` is no array."""
    if isinstance(argument, np.ndarray):
        if is_a(argument, "numpy.ma", "MaskedArray"):
            raise ArgumentError(f"`{name}` must be a plain array, but has a mask")
        return view_ndarray(argument)
    if is_a(argument, "torch", "Tensor"):
        from tiledsl.runtime.arrays.tensors import view_tensor

        return view_tensor(name, argument)
    if isinstance(argument, DeviceArray) and argument.view.library.api is hip:
        return argument.view
    if is_a(argument, "cupy", "ndarray"):
        return view_cupy(argument)
    if is_a(argument, "pycuda.gpuarray", "GPUArray"):
        return view_pycuda(name, argument)
    if isinstance(argument, type):
        return None
    has_dlpack = hasattr(argument, "__dlpack__")
    if has_dlpack and hasattr(argument, "__array_namespace__"):
        return view_dlpack(name, argument)
    if (interface := getattr(argument, "__cuda_array_interface__", None)) is not None:
        return view_cuda_array(name, argument, interface)
    return view_dlpack(name, argument) if has_dlpack else None


def contents(view: View, stream: int) -> NDArray[Any]:
    """The elements, on the host. For an array on a GPU, this waits for `stream`."""
    return view.as_numpy() if view.library.device is None else download(view, stream)
