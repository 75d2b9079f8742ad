"""NumPy's arrays."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.ir.dtypes import DType
from tiledsl.runtime.arrays.view import Library, View, from_numpy_dtype

_WRITEABLE = 0x400
WRITE_FLAGS = _WRITEABLE | 1 << 31
"""The other marks the results of `broadcast_arrays`, which NumPy writes only with a warning."""
_OBJECT_HEAD = ctypes.c_char * object.__basicsize__


class Ndarray(ctypes.Structure):
    """An array, in NumPy's C API. Asking Python for its address takes ten times as long."""

    _fields_ = (
        ("head", _OBJECT_HEAD),
        ("data", ctypes.c_uint64),
        ("ndim", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_uint),
    )


class Descriptor(ctypes.Structure):
    """The start of a dtype, in NumPy 2's C API."""

    _fields_ = (
        ("head", _OBJECT_HEAD),
        ("scalar_type", ctypes.c_void_p),
        ("characters", ctypes.c_char * 4),
        ("number", ctypes.c_int),
        ("flags", ctypes.c_uint64),
        ("itemsize", ctypes.c_ssize_t),
    )


class Numpy(Library):
    device = None

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        array = (np.zeros if zeroed else np.empty)(shape, dtype.numpy)
        return array, Ndarray.from_address(id(array)).data


NUMPY = Numpy()


def view_ndarray(array: NDArray[Any]) -> View:
    dtype, shape, strides = from_numpy_dtype(array.dtype), array.shape, array.strides
    fields = Ndarray.from_address(id(array))
    writable = fields.flags & WRITE_FLAGS == _WRITEABLE
    return View(array, NUMPY, fields.data, dtype, shape, strides, array.itemsize, writable)
