"""What runs a call's grids: this host, the simulator, or a GPU."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

from tiledsl.capability import Target, load_target, target_for_compute_capability
from tiledsl.codegen.backend import Executor, Plan
from tiledsl.errors import ArgumentError, DeviceError, TargetError
from tiledsl.forks import delays_forks
from tiledsl.frozen import frozen
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.arrays import NUMPY, Library
from tiledsl.runtime.arrays.cuda_arrays import Driver
from tiledsl.runtime.arrays.view import DeviceApi
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.hip import driver as hip
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.stages import Specialization

_executors: Memo[Hashable, Executor] = Memo(None, weak=True)
"""Code is unloaded with the last script that has it."""
_on_gpus: set[Executor] = set()
"""Their code is kept for good, since a captured graph may launch it at any time."""


@frozen()
class Processor:
    target: Target

    def scope(self) -> AbstractContextManager[Any]:
        """Code is loaded, memory allocated and grids launched inside this."""
        return nullcontext()

    def executor(self, special: Specialization, plan: Plan) -> Executor:
        return _executors.get((self, special.code_key(plan)), lambda: self._load(special, plan))

    def _load(self, special: Specialization, plan: Plan) -> Executor:
        raise NotImplementedError


class Host(Processor):
    def _load(self, special: Specialization, plan: Plan) -> Executor:
        from tiledsl.runtime.cpu.executor import CpuExecutor

        return CpuExecutor(special.compile(plan), plan, self.target)


class Simulator(Processor):
    def _load(self, special: Specialization, plan: Plan) -> Executor:
        from tiledsl.codegen.gpu.backend import GpuBackend
        from tiledsl.simulator.executor import SimulatedExecutor

        if not isinstance(backend := special.backend, GpuBackend):
            raise TargetError(f"only a GPU can be simulated, not {self.target}")
        with special.owning_faults("compiling", Schedule=plan.key):
            return SimulatedExecutor(plan, self.target, backend)


class Added(Processor):
    """Of a family that another package adds. It is given arrays in the host's memory."""

    def _load(self, special: Specialization, plan: Plan) -> Executor:
        return special.backend.executor(special.compile(plan), plan, self.target)


@frozen()
class Gpu(Processor):
    device: int
    api: ClassVar[DeviceApi]

    def scope(self) -> AbstractContextManager[Any]:
        entered: AbstractContextManager[Any] = self.api.device(self.device).entered()
        return entered

    def executor(self, special: Specialization, plan: Plan) -> Executor:
        _on_gpus.add(executor := super().executor(special, plan))
        return executor

    @property
    def memory(self) -> Driver:
        return Driver(self.device, 0, self.api)


class AmdGpu(Gpu):
    api: ClassVar[DeviceApi] = hip

    def _load(self, special: Specialization, plan: Plan) -> Executor:
        from tiledsl.runtime.hip.executor import HipExecutor

        code = special.compile(plan)
        return HipExecutor(code, special.backend.loadable(code))


class NvidiaGpu(Gpu):
    api: ClassVar[DeviceApi] = driver

    def _load(self, special: Specialization, plan: Plan) -> Executor:
        from tiledsl.runtime.cuda.executor import CudaExecutor

        return CudaExecutor(special.compile(plan), plan, self.target)


@delays_forks
def choose_processor(call: Call, target: Target | None, simulate: bool) -> Processor:
    """With no `target`, a call runs where its arrays are."""
    device = call.library.device
    own = "cpu" if device is None else "amd" if call.library.api is hip else "nvidia"
    family = own if target is None else target.backend
    if target is None and device is None:
        return Host(host_target())
    if target and family is None:
        raise DeviceError(f"kernels can be checked for {target}, but cannot yet run on it")
    if target and (simulate or family not in ("amd", "nvidia")):
        if device is not None:
            raise ArgumentError(
                f"`{next(iter(call.views))}` must be on the CPU to run on "
                f"{'simulated ' * simulate}{target}, but is on GPU {device}"
            )
        return (
            Simulator(target) if simulate else _host(target) if family == "cpu" else Added(target)
        )
    if device is not None and family != own:
        raise ArgumentError(
            f"`{next(iter(call.views))}` is on an {own.upper()} GPU, which cannot run {target}"
        )
    if device is not None:
        return gpu_of(call.library, target)
    for name, view in call.views.items():
        if view.library is not NUMPY:
            raise ArgumentError(
                f"`{name}` must be on a GPU, or be a NumPy array, to run on {target}, "
                "but is another library's array on the CPU"
            )
    if family == "amd":
        return amd_gpu(hip.current_device(), target)
    return nvidia_gpu(driver.current_device(), target)


def gpu_of(library: Library, target: Target | None = None) -> Gpu:
    """The GPU that holds this library's arrays."""
    assert library.device is not None
    if library.api is hip:
        return amd_gpu(hip.device(library.device), target)
    return nvidia_gpu(driver.device(library.device), target)


@functools.cache
def host_target() -> Target:
    return load_target("cpu")


@functools.lru_cache(maxsize=64)
def _host(target: Target) -> Host:
    ours, theirs = host_target().llvm, target.llvm
    if ours.architecture != theirs.architecture:
        raise DeviceError(f"this host is {ours.architecture}, so it cannot run code for {target}")
    if lacking := sorted(theirs.enabled - ours.enabled):
        raise DeviceError(f"this host cannot run code for {target}: it lacks {', '.join(lacking)}")
    return Host(target)


@functools.lru_cache(maxsize=64)
def nvidia_gpu(device: driver.Device, target: Target | None) -> Gpu:
    major, minor = device.capability
    if target is None:
        target = target_for_compute_capability(major, minor)
    # Code for a chip with a letter, such as sm_90a, runs on no other. The rest runs on later ones.
    chip, own = target.llvm.cpu.removeprefix("sm_"), 10 * major + minor
    if not (int(chip) <= own if chip.isdigit() else int(chip[:-1]) == own):
        raise DeviceError(
            f"GPU {device.ordinal} is an sm_{own}, so it cannot run code for {target}"
        )
    fitted = replace(target, cores=device.cores, bandwidth=device.bandwidth or target.bandwidth)
    return NvidiaGpu(fitted, device.ordinal)


@functools.lru_cache(maxsize=64)
def amd_gpu(device: hip.Device, target: Target | None) -> Gpu:
    target = target or load_target(device.chip)
    if target.llvm.cpu != device.chip:
        raise DeviceError(
            f"GPU {device.ordinal} is a {device.chip}, so it cannot run code for {target}"
        )
    return AmdGpu(replace(target, cores=device.cores), device.ordinal)
