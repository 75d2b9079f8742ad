"""NumPy's arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.ir.dtypes import DType
from tiledsl.runtime.arrays.view import Library, View, from_numpy_dtype


class Numpy(Library):
    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        array = (np.zeros if zeroed else np.empty)(shape, dtype.numpy)
        return array, array.ctypes.data


NUMPY = Numpy()


def view_ndarray(array: NDArray[Any]) -> View:
    dtype, shape, strides = from_numpy_dtype(array.dtype), array.shape, array.strides
    address, read_only = array.__array_interface__["data"]
    return View(array, NUMPY, address, dtype, shape, strides, array.itemsize, not read_only)
