"""Launches the grids of a compiled kernel on this machine."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tiledsl import cache
from tiledsl.capability.host import this_host
from tiledsl.codegen.backend import Code, Placement, Plan
from tiledsl.codegen.llvm.worker import LLVM_VERSION, compile_module
from tiledsl.errors import DeviceError
from tiledsl.runtime.cpu.loader import HOST, Library
from tiledsl.runtime.cpu.pool import Entry, pool_text

if TYPE_CHECKING:
    from tiledsl.capability.target import Target

AMX_REQUEST = 158, 0x1023, 18
"""The system call `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`."""

_Launch = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)


@functools.cache
def _pool() -> Library:
    def build() -> bytes:
        text = pool_text(HOST.triple, getattr(mmap, "MADV_HUGEPAGE", None))
        return compile_module(text, HOST, asm=False, binary=True, quick=True, reloc="pic").binary

    library = Library(
        cache.cached_bytes("o", ("pool", HOST.triple, LLVM_VERSION), build), "launch", "forget"
    )
    os.register_at_fork(after_in_child=lambda: ctypes.PYFUNCTYPE(None)(library["forget"])())
    return library


@functools.cache
def _allow_amx() -> None:
    """Linux kills a process that uses the tile registers without having asked for them."""
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "linux" and libc.syscall(*AMX_REQUEST):
        raise DeviceError(
            f"the system does not let this process use AMX: {os.strerror(ctypes.get_errno())}; "
            'run the kernel with .on("x86-64-v4")'
        )


class GridLaunch:
    """Runs one grid, and returns when it is done."""

    def __init__(self, library: Library, names: Mapping[str, str]) -> None:
        self._library = library
        self._entry = (ctypes.c_int64 * len(Entry))()
        self._entry[Entry.MEASURE] = library[names["measure"]]
        self._entry[Entry.RUN] = library[names["run"]]
        self._entry[Entry.MOST_THREADS] = this_host().threads
        self.native = _pool()["launch"], ctypes.addressof(self._entry)
        """A C function `(context, words, stream)` and its context. It gives -1 if it raised."""
        self._launch = _Launch(self.native[0])

    def __call__(self, words: Sequence[int], stream: int) -> None:
        self._launch(self._entry, struct.pack(f"{len(words)}q", *words), stream)


class CpuExecutor:
    def __init__(self, code: Code, plan: Plan, target: Target) -> None:
        if any(launch["amx"] for launch in code.launches):
            _allow_amx()
        names = [launch[role] for launch in code.launches for role in ("measure", "run")]
        library = Library(code.binary, *names)
        self._launches = [GridLaunch(library, launch) for launch in code.launches]

    def prepare(
        self, grid: int, placements: Mapping[str, Placement], lengths: tuple[int, ...]
    ) -> GridLaunch:
        """The code works out all that it needs from a launch's words."""
        return self._launches[grid]
