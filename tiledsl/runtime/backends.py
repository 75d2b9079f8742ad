"""Finds the compiler for a target's family of chips."""

from __future__ import annotations

import functools
import pkgutil

from tiledsl.capability import Target
from tiledsl.codegen.backend import Backend

_BACKENDS = {
    "amd": "tiledsl.codegen.amd.backend:AmdBackend",
    "cpu": "tiledsl.codegen.cpu.backend:CpuBackend",
    "nvidia": "tiledsl.codegen.nvidia.backend:NvidiaBackend",
}


def backend_for(target: Target) -> Backend | None:
    """None for a target that kernels can be checked against, but not compiled for."""
    return _load(target.backend) if target.backend in _BACKENDS else None


@functools.cache
def _load(family: str) -> Backend:
    backend: Backend = pkgutil.resolve_name(_BACKENDS[family])()
    return backend
