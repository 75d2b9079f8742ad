"""torch's tensors. Importing this imports torch, so it waits until a tensor has been seen."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.autograd import forward_ad

from tiledsl.errors import ArgumentError
from tiledsl.ir.dtypes import DType
from tiledsl.runtime.arrays.view import MEMORY_DTYPES, Library, View
from tiledsl.runtime.hip import driver as hip

# torch names its dtypes as NumPy and ml_dtypes do.
TO_TORCH = {dtype: getattr(torch, host.name) for host, dtype in MEMORY_DTYPES.items()}
_FROM_TORCH = {theirs: ours for ours, theirs in TO_TORCH.items()}


class Torch(Library):
    versioned = True

    def __init__(self, place: Any) -> None:
        self._place = place
        self.device = place.index if place.type == "cuda" else None
        # ROCm's build of torch calls its GPUs cuda too.
        if torch.version.hip:
            self.api = hip

    def allocate(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> tuple[Any, int]:
        make = torch.zeros if zeroed else torch.empty
        # By keyword, torch parses the shape a microsecond sooner.
        tensor = make(size=shape, dtype=TO_TORCH[dtype], device=self._place)
        return tensor, tensor.data_ptr()

    def stream(self) -> int:
        # The public `current_stream` builds an object, which takes longer than a whole launch.
        return 0 if self.device is None else int(torch._C._cuda_getCurrentRawStream(self.device))

    def mark_written(self, array: Any) -> None:
        torch._C._increment_version((array,))


_library = functools.cache(Torch)


def view_tensor(name: str, tensor: Any) -> View:
    place = tensor.device
    if place.type not in ("cpu", "cuda"):
        raise ArgumentError(
            f"`{name}` must be on the CPU or an NVIDIA or AMD GPU, but is on {place}"
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise ArgumentError(f"`{name}` must be a dense tensor, but is {kind}")
    if is_virtual(tensor):
        raise ArgumentError(
            f"`{name}` must be a tensor that owns plain memory, but is a {type(tensor).__name__}"
        )
    if tensor.is_neg():
        raise ArgumentError(f"`{name}` is negated lazily; pass `{name}.resolve_neg()`")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise missing_rule(name)
    refuse_tangent(name, tensor)
    try:
        address = tensor.data_ptr()
    except RuntimeError as error:
        raise ArgumentError(f"`{name}` has no memory of its own: {error}") from error
    return view_at(tensor, address)


def view_at(tensor: Any, address: int) -> View:
    itemsize, place = tensor.element_size(), tensor.device
    dtype = _FROM_TORCH.get(tensor.dtype) or str(tensor.dtype)
    strides = tuple([stride * itemsize for stride in tensor.stride()])
    return View(tensor, _library(place), address, dtype, tuple(tensor.shape), strides, itemsize)


def is_virtual(tensor: Any) -> bool:
    """Whether it stands for others, as a fake or distributed one does, and so needs an operator."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def refuse_tangent(name: str, tensor: Any) -> None:
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise ArgumentError(
            f"`{name}` is a dual tensor, and a kernel has no forward-mode rule, so its tangent "
            f"would be lost; pass `{name}.detach()` if that is meant"
        )


def missing_rule(name: str) -> ArgumentError:
    return ArgumentError(
        f"`{name}` requires gradients, and the kernel has no rule for them; register one with "
        f"`.backward(fn)`, call it under `torch.no_grad()`, or pass `{name}.detach()`"
    )
