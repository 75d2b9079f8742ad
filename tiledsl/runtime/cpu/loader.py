"""Links object files into this process."""

from __future__ import annotations

import functools
import itertools
import threading
from typing import Any

import llvmlite.binding as llvm

from tiledsl.errors import CompilerError
from tiledsl.forks import delays_forks
from tiledsl.frozen import frozen


@frozen()
class _Host:
    """The plainest chip that can run this process, for code whose speed needs no more."""

    triple: str
    cpu: str = ""
    features: str = ""


HOST = _Host(llvm.get_process_triple())

_LIBRARIES_PER_LINKER = 64
_numbers = itertools.count()
_linking = threading.RLock()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps some kilobytes of each library that it has had, until it goes itself."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The other linker maps each section on its own, and aborts if two land over 2 GB apart, as
    # they do once CUDA has reserved its addresses.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """An object file in memory, for as long as this lives. It may call C's and Python's APIs."""

    @delays_forks
    def __init__(self, binary: bytes, *names: str) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
        for name in names:
            builder.export_symbol(name)
        try:
            with _linking:
                number = next(_numbers)
                linker = _linker(number // _LIBRARIES_PER_LINKER)
                self._linked = builder.link(linker, f"tiledsl{number}")
                self._linker = linker
        except RuntimeError as error:
            raise CompilerError(f"cannot load compiled code: {error}") from error

    def __getitem__(self, name: str) -> int:
        """The address of one of `names`."""
        return int(self._linked[name])
