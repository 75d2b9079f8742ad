"""PyCUDA's arrays and streams."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tiledsl.errors import ArgumentError
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.runtime.arrays.cuda_arrays import view_cuda_array
from tiledsl.runtime.arrays.view import Library, View, is_a
from tiledsl.runtime.cuda import driver

_stream = ContextVar("pycuda_stream", default=0)


@contextmanager
def pycuda_stream(stream: Any) -> Iterator[None]:
    """Inside it, this thread's calls on PyCUDA's arrays go on `stream`, a `pycuda.driver.Stream`.

    PyCUDA has no current stream of its own, so elsewhere they go on the default one.
    """
    if not is_a(stream, "pycuda.driver", "Stream"):
        raise ArgumentError(f"it takes a pycuda.driver.Stream, not {type(stream).__name__}")
    outer = _stream.set(stream.handle)
    try:
        yield
    finally:
        _stream.reset(outer)


@frozen()
class Pycuda(Library):
    device: int
    allocator: Callable[[int], object]

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        with driver.device(self.device).entered():
            array = sys.modules["pycuda.gpuarray"].GPUArray(shape, dtype.numpy, self.allocator)
            address = int(array.gpudata) if array.size else 0
            if zeroed:
                # PyCUDA's own `zeros` would compile a kernel with nvcc.
                driver.zero(address, array.nbytes, self.stream())
        return array, address

    def stream(self) -> int:
        return _stream.get()


def view_pycuda(name: str, array: Any) -> View:
    view = view_cuda_array(name, array, array.__cuda_array_interface__)
    assert view.library.device is not None
    return replace(view, library=Pycuda(view.library.device, array.allocator))
