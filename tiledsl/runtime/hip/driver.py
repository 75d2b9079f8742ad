"""The HIP runtime, through `hip-python`. This module is a `DeviceApi`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiledsl import extras
from tiledsl.errors import DeviceError
from tiledsl.frozen import frozen


@functools.cache
def bindings() -> Any:
    """The module `hip.hip`, once it has found a GPU. Nothing else imports it."""
    try:
        from hip import hip
    except ImportError as error:
        message = f"AMD GPUs need hip-python: {extras.advice('hip')}"
        raise DeviceError(message) from error
    try:
        status, count = hip.hipGetDeviceCount()
    except (RuntimeError, OSError) as error:
        message = "the HIP runtime (libamdhip64) cannot be loaded: install ROCm"
        raise DeviceError(message) from error
    if status or not count:
        raise DeviceError(
            f"there is no AMD GPU to use ({status.name}): check the GPU and its driver with "
            "rocminfo, and the variable HIP_VISIBLE_DEVICES"
        )
    return hip


def call(name: str, *arguments: object) -> Any:
    """Calls a function of the runtime, and gives its result, if it has one."""
    status, *results = getattr(bindings(), name)(*arguments)
    if status:
        raise DeviceError(f"{name} failed with {status.name}")
    return results[0] if results else None


@frozen()
class Device:
    ordinal: int
    chip: str
    """Such as gfx942."""
    processors: int
    """CUs, or on RDNA pairs of them."""
    warp_size: int

    @property
    def cores(self) -> int:
        return self.processors * 64 // self.warp_size

    @contextmanager
    def entered(self) -> Iterator[None]:
        before = call("hipGetDevice")
        call("hipSetDevice", self.ordinal)
        try:
            yield
        finally:
            call("hipSetDevice", before)


@functools.cache
def device(ordinal: int) -> Device:
    found = call("hipGetDeviceProperties", ordinal)
    # The name goes on with modes, as in gfx942:sramecc+:xnack-. The code suits all of them.
    chip = found.gcnArchName.partition(":")[0]
    return Device(ordinal, chip, found.multiProcessorCount, found.warpSize)


def current_device() -> Device:
    return device(call("hipGetDevice"))


def allocate(size: int, stream: int) -> int:
    return int(call("hipMallocAsync", max(size, 1), stream))


def free(address: int, stream: int) -> None:
    call("hipFreeAsync", address, stream)


def zero(address: int, size: int, stream: int) -> None:
    if size:
        call("hipMemsetAsync", address, 0, size, stream)


def copy(destination: int, source: int, size: int, stream: int) -> None:
    if size:
        either_way = bindings().hipMemcpyKind.hipMemcpyDefault
        call("hipMemcpyAsync", destination, source, size, either_way, stream)


def synchronize(stream: int) -> None:
    call("hipStreamSynchronize", stream)
