"""Compiles a kernel ahead of time, into one C function that needs no Python."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.codegen.backend import Problem
from tiledsl.codegen.llvm.module import Module
from tiledsl.errors import TargetError
from tiledsl.export.checks import check_arguments
from tiledsl.export.cpu import Cpu
from tiledsl.export.cuda import Cuda
from tiledsl.export.header import header
from tiledsl.export.host import HostCode
from tiledsl.export.interface import Interface
from tiledsl.export.platform import Platform
from tiledsl.export.routine import Routine
from tiledsl.export.wasm import Wasm
from tiledsl.frozen import frozen
from tiledsl.runtime.stages import Specialization


@frozen()
class Exported:
    binary: bytes
    """An object file, or a WebAssembly module."""
    suffix: str
    header: str


def export(
    special: Specialization, interface: Interface, typical: Problem, pins: Mapping[str, int]
) -> Exported:
    """The code serves all that `interface` promises, and is scheduled for `typical`."""
    platform = _platform(special)(special, typical, pins)
    with special.owning_faults("exporting", Problem=typical, Pins=dict(pins)):
        f = Routine(Module(platform.host.llvm.triple), interface, platform.parameter)
        check_arguments(f, interface)
        platform.enter(f, interface)
        for variant in platform.variants:
            HostCode(f, platform, variant, special.sites).run()
        binary = platform.binary(f)
    return Exported(binary, platform.suffix, header(interface, platform))


def _platform(special: Specialization) -> type[Platform]:
    target = special.target
    if target.backend == "nvidia":
        return Cuda
    if target.backend == "cpu":
        return Wasm if target.llvm.architecture == "wasm32" else Cpu
    raise TargetError(f"kernels can be exported for CPUs and NVIDIA's GPUs, but not for {target}")
