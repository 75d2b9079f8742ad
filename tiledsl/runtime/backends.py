"""Finds the compiler for a target's family of chips."""

from __future__ import annotations

import functools
import pkgutil

from tiledsl.capability import Target
from tiledsl.capability.families import installed_families
from tiledsl.codegen.backend import Backend
from tiledsl.errors import TargetError

_BACKENDS = {
    "amd": "tiledsl.codegen.amd.backend:AmdBackend",
    "cpu": "tiledsl.codegen.cpu.backend:CpuBackend",
    "nvidia": "tiledsl.codegen.nvidia.backend:NvidiaBackend",
}


def backend_for(target: Target) -> Backend | None:
    """None for a target that kernels can be checked against, but not compiled for."""
    return _load(target.backend) if target.backend else None


@functools.cache
def _load(family: str) -> Backend:
    if family in _BACKENDS:
        kind = pkgutil.resolve_name(_BACKENDS[family])
    elif point := installed_families().get(family):
        kind = point.load()
    else:
        raise TargetError(f"no installed package provides the backend {family}")
    if not (isinstance(kind, type) and issubclass(kind, Backend)):
        raise TargetError(f"the entry point of the backend {family} names no subclass of Backend")
    return kind()
