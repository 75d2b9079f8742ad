"""The CUDA driver, through `cuda-bindings`. Addresses and streams are plain integers.

Whatever takes a stream works in the current context, is ordered on that stream, and may be captured
in a graph. Only `synchronize` waits for the device.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiledsl import extras
from tiledsl.errors import DeviceError
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen


@functools.cache
def bindings() -> Any:
    """The module `cuda.bindings.driver`, initialized. Nothing else imports it."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        message = f"NVIDIA GPUs need cuda-bindings: {extras.advice('cuda')}"
        raise DeviceError(message) from error
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        message = "the CUDA driver (libcuda) cannot be loaded: install NVIDIA's GPU driver"
        raise DeviceError(message) from error
    if status:
        raise DeviceError(
            f"there is no NVIDIA GPU to use ({status.name}): check the GPU and its driver with "
            "nvidia-smi, and the variable CUDA_VISIBLE_DEVICES"
        )
    return driver


def failure(name: str, status: Any) -> DeviceError:
    unknown, text = bindings().cuGetErrorString(status)
    return DeviceError(f"{name} failed with {status.name}{'' if unknown else f': {text.decode()}'}")


def call(name: str, *arguments: object) -> Any:
    """Calls a function of the driver, and gives its result, if it has one."""
    status, *results = getattr(bindings(), name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


@frozen()
class Device:
    ordinal: int
    capability: tuple[int, int]
    """Such as (9, 0)."""
    cores: int

    @cached_property
    def bandwidth(self) -> float:
        """Of its memory, in bytes a second. Data moves on both edges of the clock."""
        names, handle = bindings().CUdevice_attribute, call("cuDeviceGet", self.ordinal)
        kilohertz, bits = (
            call("cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                names.CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
                names.CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
            )
        )
        return float(2 * 1000 * kilohertz * bits / 8)

    @cached_property
    def primary_context(self) -> Any:
        # It is never released, since loaded kernels and the caller's arrays may outlive any call.
        return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", self.ordinal))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Makes a context of this device current: the caller's own, or else the primary one."""
        if _current_ordinal() == self.ordinal:
            yield
            return
        call("cuCtxPushCurrent", self.primary_context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")


@functools.cache
def device(ordinal: int) -> Device:
    count = call("cuDeviceGetCount")
    if not 0 <= ordinal < count:
        raise DeviceError(f"there is no GPU {ordinal}: the driver sees {count}")
    names, handle = bindings().CUdevice_attribute, call("cuDeviceGet", ordinal)
    major, minor, cores = (
        call("cuDeviceGetAttribute", attribute, handle)
        for attribute in (
            names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            names.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        )
    )
    return Device(ordinal, (major, minor), cores)


def _current_ordinal() -> int | None:
    # Asking for the device of no context is an error, which compute-sanitizer would report.
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else None


def current_device() -> Device:
    """That of this thread's context, or the first if it has none."""
    return device(_current_ordinal() or 0)


def device_of(address: int) -> Device:
    """The device whose memory holds `address`."""
    cuda = bindings()
    attribute = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = cuda.cuPointerGetAttribute(attribute, address)
    if status == cuda.CUresult.CUDA_ERROR_INVALID_VALUE:
        raise DeviceError(f"the address {address:#x} is not in the memory of a GPU")
    if status:
        raise failure("cuPointerGetAttribute", status)
    return device(ordinal)


def allocate(size: int, stream: int) -> int:
    """The address of `size` new bytes, aligned to 256."""
    return int(call("cuMemAllocAsync", max(size, 1), stream))


def free(address: int, stream: int) -> None:
    call("cuMemFreeAsync", address, stream)


def zero(address: int, size: int, stream: int) -> None:
    if size:
        call("cuMemsetD8Async", address, 0, size, stream)


def copy(destination: int, source: int, size: int, stream: int) -> None:
    """Either end may be the host's memory, which must then live until the stream is done."""
    if size:
        call("cuMemcpyAsync", destination, source, size, stream)


def synchronize(stream: int) -> None:
    call("cuStreamSynchronize", stream)
