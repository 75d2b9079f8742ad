"""Arrays of any library that speaks DLPack, such as JAX."""

from __future__ import annotations

import ctypes
from dataclasses import field
from typing import Any

from tiledsl.errors import ArgumentError
from tiledsl.frozen import frozen
from tiledsl.ir import dtypes
from tiledsl.ir.dtypes import DType
from tiledsl.ir.types import row_major
from tiledsl.runtime.arrays.cuda_arrays import LEGACY_STREAM, Driver
from tiledsl.runtime.arrays.ndarrays import NUMPY
from tiledsl.runtime.arrays.view import Library, View, is_a, no_such_dtype

_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)
_READ_ONLY, _COPIED = 1, 2

_DTYPES: dict[tuple[int, int], DType] = {
    **{(0, bits): dtypes.DTYPES[f"i{bits}"] for bits in (8, 16, 32, 64)},
    **{(1, bits): dtypes.DTYPES[f"u{bits}"] for bits in (8, 16, 32, 64)},
    **{(2, bits): dtypes.DTYPES[f"f{bits}"] for bits in (16, 32, 64)},
    (4, 16): dtypes.bf16,
    (6, 8): dtypes.bool_,
    (10, 8): dtypes.f8e4m3,
    (11, 8): dtypes.f8e4m3fnuz,
    (12, 8): dtypes.f8e5m2,
    (13, 8): dtypes.f8e5m2fnuz,
    (14, 8): dtypes.f8e8m0,
}
"""By DLPack's type code and bits."""


class Tensor(ctypes.Structure):
    """A `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """A `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_contents(capsule: object) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


@frozen()
class Namespace(Library):
    """A library that follows the array API standard."""

    device: int | None
    namespace: Any
    place: object = field(compare=False)
    """The library's own name for the device."""

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        if not hasattr(self.namespace, dtype.numpy.name):
            raise no_such_dtype(self.namespace.__name__, dtype)
        theirs = getattr(self.namespace, dtype.numpy.name)
        array = self.namespace.zeros(shape, dtype=theirs, device=self.place)
        view = view_dlpack("the output", array)
        if view.dtype is not dtype:
            raise no_such_dtype(self.namespace.__name__, dtype)
        return array, view.address


def view_dlpack(name: str, array: Any) -> View:
    if is_a(array, "jax.core", "Tracer"):
        raise ArgumentError(f"`{name}` is being traced by JAX: call kernels outside `jax.jit`")
    try:
        return _view(name, array)
    except BufferError as error:
        raise ArgumentError(f"`{name}` cannot be shared through DLPack: {error}") from error


def _view(name: str, array: Any) -> View:
    kind, ordinal = map(int, array.__dlpack_device__())
    if kind not in (*_HOST_DEVICES, *_CUDA_DEVICES):
        raise ArgumentError(
            f"`{name}` must be on the CPU or an NVIDIA GPU, but its DLPack device type is {kind}"
        )
    device = ordinal if kind in _CUDA_DEVICES else None
    # The capsule is left unconsumed, so that it releases the memory when the view goes.
    capsule = _export(array, None if device is None else LEGACY_STREAM)
    tensor, flags = _unpack(name, capsule)
    library: Library = NUMPY if device is None else Driver(device, 0)
    if hasattr(array, "__array_namespace__"):
        library = Namespace(device, array.__array_namespace__(), array.device)
    known = _DTYPES.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    dtype = known or f"DLPack's type {tensor.code} of {tensor.lanes} x {tensor.bits} bits"
    itemsize, shape = max(tensor.bits // 8, 1), tuple(tensor.shape[: tensor.ndim])
    elements = tensor.strides[: tensor.ndim] if tensor.strides else row_major(shape, 1)
    return View(
        array,
        library,
        tensor.data + tensor.byte_offset,
        dtype,
        shape,
        tuple(stride * itemsize for stride in elements),
        itemsize,
        # JAX's arrays are immutable, but its capsules have no flags to say so.
        writable=not (flags & _READ_ONLY or is_a(array, "jax", "Array")),
        ready_on=None if device is None else 0,
        ordered=device is None,
        lease=capsule,
    )


def _export(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:
        # The standard's way of meeting a producer from before DLPack 1.0.
        return array.__dlpack__(stream=stream)


def _unpack(name: str, capsule: object) -> tuple[Tensor, int]:
    if _capsule_name(capsule) == b"dltensor":
        return Tensor.from_address(capsule_contents(capsule)), 0
    managed = _Versioned.from_address(capsule_contents(capsule))
    if managed.major != 1:
        raise ArgumentError(f"`{name}` must speak DLPack 1, but speaks DLPack {managed.major}")
    if managed.flags & _COPIED:
        raise ArgumentError(f"`{name}` can be shared through DLPack only as a copy")
    return managed.tensor, managed.flags
