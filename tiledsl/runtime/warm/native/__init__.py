"""The machine code that makes a repeated call quick. LLVM builds it, so no C compiler is needed."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tiledsl import cache
from tiledsl.codegen.llvm import worker
from tiledsl.codegen.llvm.module import Module
from tiledsl.runtime.arrays.dlpack import capsule_contents
from tiledsl.runtime.promises import VARIABLE
from tiledsl.runtime.pytorch.modes import MODES
from tiledsl.runtime.warm.native.describe import Describe, Known
from tiledsl.runtime.warm.native.enqueue import Enqueue
from tiledsl.runtime.warm.native.launch import Launch

_METH_FASTCALL = 0x80
_NO_KEY = b""


class _Method(ctypes.Structure):
    """A `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Exchange(ctypes.Structure):
    """A `DLPackExchangeAPI`, as far as the function that fills in a `DLTensor`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("others", ctypes.c_void_p * 4),
        ("export", ctypes.c_void_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_add_reference = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class Native:
    """It is never freed, since the interpreter reads a builtin's definition as it frees it."""

    describe: Callable[[tuple[object, ...], Mapping[str, object]], tuple[bytes, bytearray]]
    launch: Callable[[bytes, bytearray, int], int]

    def __init__(self) -> None:
        # This loads LLVM, which `import tiledsl` should not wait for.
        from tiledsl.runtime.cpu.loader import HOST, Library

        _add_reference(self)
        parts = HOST.triple, worker.LLVM_VERSION, sys.version
        binary = cache.cached_bytes("native", parts, lambda: _build(HOST))
        self._library = Library(binary, "describe", "launch", "enqueue")
        self.enqueue = self._library["enqueue"]
        self._variable = ctypes.create_string_buffer(VARIABLE.encode())
        memory = bytearray(ctypes.sizeof(Known))
        known = self._known = Known.from_buffer(memory)
        known.variable = ctypes.addressof(self._variable)
        known.int, known.float, known.true = int, float, True
        known.float64, known.ndarray = np.float64, np.ndarray
        known.requires_grad, known.is_neg = "requires_grad", "is_neg"
        known.mode_variables[:] = [sys.intern(mode.variable) for mode in MODES]
        known.mode_namespaces[:] = [{} for _ in MODES]
        for place in range(len(known.recent)):
            _add_reference(_NO_KEY)
            known.recent[place] = id(_NO_KEY)
        self._methods: list[_Method] = []
        self.describe, self.launch = (
            self._builtin("describe", memory),
            self._builtin("launch", None),
        )

    def learn_torch(self) -> None:
        """From now on, if torch has been imported, its tensors are described in full."""
        torch, known = sys.modules.get("torch"), self._known
        capsule = getattr(getattr(torch, "Tensor", None), "__dlpack_c_exchange_api__", None)
        if torch and capsule and not known.export:
            exchange = _Exchange.from_address(capsule_contents(capsule))
            if exchange.major == 1 and exchange.export:
                known.export = exchange.export
                known.tensor, known.parameter = torch.Tensor, torch.nn.Parameter
                known.mode_namespaces[:] = [mode.namespace() for mode in MODES]

    def _builtin(self, name: str, owner: object) -> Any:
        self._methods.append(_Method(name.encode(), self._library[name], _METH_FASTCALL))
        return _new_builtin(ctypes.addressof(self._methods[-1]), owner, None)


def _build(host: worker.Machine) -> bytes:
    module = Module(host.triple)
    for generate in (Describe, Launch, Enqueue):
        generate(module)
    return worker.compile_module(
        str(module), host, asm=False, binary=True, quick=True, reloc="pic"
    ).binary
