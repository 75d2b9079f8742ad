"""Lists the CPU and the GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tiledsl import cache
from tiledsl.capability import Target, load_target
from tiledsl.errors import DeviceError, TargetError
from tiledsl.frozen import frozen
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.hip import driver as hip
from tiledsl.runtime.processors import Host, Processor, amd_gpu, host_target, nvidia_gpu

HOST = "cpu"


@frozen()
class Link:
    """A way by which data can be copied to another device."""

    peer: str
    bandwidth: float | None
    """In bytes a second. It is known only between a GPU and the host."""


@frozen()
class Device:
    name: str
    """`cpu`, `cuda:0` or `hip:0`, by the driver's own numbers."""
    model: str
    memory: int
    """In bytes."""
    target: Target | None
    """Its table: the measured one if there is one, and None if no table fits."""
    links: tuple[Link, ...] = ()
    _processor: Processor | None = field(default=None, repr=False, compare=False)

    def _entered(self) -> AbstractContextManager[Any]:
        """Makes it the GPU to which NumPy's arrays go."""
        assert self._processor
        return self._processor.scope()


def devices() -> list[Device]:
    """The CPU, and then each GPU whose driver and Python package are installed."""
    cpu, *gpus = map(_with_measured_table, unmeasured())
    rates = [gpu.target.link_bandwidth if gpu.target else None for gpu in gpus]
    pairs = list(zip(gpus, rates, strict=True))
    return [
        replace(cpu, links=tuple(Link(gpu.name, rate) for gpu, rate in pairs)),
        *(replace(gpu, links=(Link(HOST, rate), *gpu.links)) for gpu, rate in pairs),
    ]


def unmeasured() -> list[Device]:
    """With the shipped tables, and only the links among GPUs."""
    target, memory = host_target(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return [Device(HOST, target.llvm.cpu, memory, target, (), Host(target)), *_nvidia(), *_amd()]


def table_path(device: Device) -> Path:
    """Machines of several kinds may share one cache folder."""
    assert device.target
    stem = re.sub(
        r"\W+", "-", f"{device.name} {device.model} {device.target.cores}", flags=re.ASCII
    )
    return _folder() / f"{stem}.yaml"


def _folder() -> Path:
    return cache.folder() / "devices"


def _with_measured_table(device: Device) -> Device:
    if device.target and (path := table_path(device)).exists():
        return replace(device, target=load_target(path))
    return device


def _count(ask: Callable[[], int]) -> range:
    try:
        return range(ask())
    except DeviceError:
        return range(0)


def _gpu(
    name: str, model: str, memory: int, peers: list[str], fit: Callable[[], Processor]
) -> Device:
    found = Device(name, model, memory, None, tuple(Link(peer, None) for peer in peers))
    with suppress(TargetError):
        processor = fit()
        found = replace(found, target=processor.target, _processor=processor)
    return found


def _nvidia() -> Iterator[Device]:
    call, ordinals = driver.call, _count(lambda: driver.call("cuDeviceGetCount"))
    handles = [call("cuDeviceGet", ordinal) for ordinal in ordinals]
    for ordinal, handle in enumerate(handles):
        model = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        others = (other for other in ordinals if other != ordinal)
        peers = [f"cuda:{n}" for n in others if call("cuDeviceCanAccessPeer", handle, handles[n])]
        fit = partial(nvidia_gpu, driver.device(ordinal), None)
        yield _gpu(f"cuda:{ordinal}", model, call("cuDeviceTotalMem", handle), peers, fit)


def _amd() -> Iterator[Device]:
    ordinals = _count(lambda: hip.call("hipGetDeviceCount"))
    for ordinal in ordinals:
        found = hip.call("hipGetDeviceProperties", ordinal)
        others = (other for other in ordinals if other != ordinal)
        peers = [f"hip:{n}" for n in others if hip.call("hipDeviceCanAccessPeer", ordinal, n)]
        fit = partial(amd_gpu, hip.device(ordinal), None)
        yield _gpu(f"hip:{ordinal}", found.name, found.totalGlobalMem, peers, fit)
