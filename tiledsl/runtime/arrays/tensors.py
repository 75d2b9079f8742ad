"""torch's tensors. Importing this imports torch, so it waits until a tensor has been seen."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tiledsl.errors import ArgumentError
from tiledsl.ir.dtypes import DType
from tiledsl.runtime.arrays.view import MEMORY_DTYPES, Library, View

# torch names its dtypes as NumPy and ml_dtypes do.
_TO_TORCH = {dtype: getattr(torch, host.name) for host, dtype in MEMORY_DTYPES.items()}
_FROM_TORCH = {theirs: ours for ours, theirs in _TO_TORCH.items()}


class Torch(Library):
    versioned = True

    def __init__(self, place: Any) -> None:
        self._place = place
        self.device = place.index if place.type == "cuda" else None

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        make = torch.zeros if zeroed else torch.empty
        # By keyword, torch parses the shape a microsecond sooner.
        tensor = make(size=shape, dtype=_TO_TORCH[dtype], device=self._place)
        return tensor, tensor.data_ptr()

    def stream(self) -> int:
        # The public `current_stream` builds an object, which takes longer than a whole launch.
        return 0 if self.device is None else int(torch._C._cuda_getCurrentRawStream(self.device))

    def mark_written(self, array: Any) -> None:
        torch._C._increment_version((array,))


_library = functools.cache(Torch)


def view_tensor(name: str, tensor: Any) -> View:
    place = tensor.device
    if place.type not in ("cpu", "cuda") or (place.type == "cuda" and torch.version.hip):
        raise ArgumentError(f"`{name}` must be on the CPU or an NVIDIA GPU, but is on {place}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise ArgumentError(f"`{name}` must be a dense tensor, but is {kind}")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise ArgumentError(
            f"`{name}` must be a tensor that owns plain memory, but is a {type(tensor).__name__}"
        )
    if tensor.is_neg():
        raise ArgumentError(f"`{name}` is negated lazily; pass `{name}.resolve_neg()`")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"`{name}` requires gradients, and a kernel records none; call it under "
            f"`torch.no_grad()` or inside a `torch.autograd.Function`, or pass `{name}.detach()`"
        )
    try:
        address = tensor.data_ptr()
    except RuntimeError as error:
        raise ArgumentError(f"`{name}` has no memory of its own: {error}") from error
    itemsize = tensor.element_size()
    dtype = _FROM_TORCH.get(tensor.dtype) or str(tensor.dtype)
    strides = tuple([stride * itemsize for stride in tensor.stride()])
    return View(tensor, _library(place), address, dtype, tuple(tensor.shape), strides, itemsize)
