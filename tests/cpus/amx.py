"""AMX's instructions in NumPy, after Intel's manual, for machines without them."""

import ctypes
import dataclasses
import re

import ml_dtypes
import numpy as np

from tiledsl.capability import load_target
from tiledsl.codegen.cpu import backend
from tiledsl.runtime.cpu import executor

_WORD, _BYTE = ctypes.c_int64, ctypes.c_int8
_PRODUCTS = {
    "tdpbf16ps": (ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float32),
    "tdpbssd": (np.int8, np.int8, np.int32),
    "tdpbsud": (np.int8, np.uint8, np.int32),
    "tdpbusd": (np.uint8, np.int8, np.int32),
    "tdpbuud": (np.uint8, np.uint8, np.int32),
}


def bytes_at(address, count):
    return np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(address))


class Amx:
    """A register that is not configured is missing from `registers`, and using it is a fault."""

    def __init__(self):
        self.registers, self.faults, self.products = {}, [], 0
        instructions = {
            "ldtilecfg": (self._configure, _WORD),
            "tilerelease": (self.registers.clear,),
            "tilezero": (lambda tile: self.registers[tile].fill(0), _BYTE),
            "tileloadd64": (self._load, _BYTE, _WORD, _WORD),
            "tileloaddt164": (self._load, _BYTE, _WORD, _WORD),
            "tilestored64": (self._store, _BYTE, _WORD, _WORD),
            **{
                name: (self._product(*types), _BYTE, _BYTE, _BYTE)
                for name, types in _PRODUCTS.items()
            },
        }
        self._callbacks = {
            name: ctypes.CFUNCTYPE(None, *parameters)(self._recording(function))
            for name, (function, *parameters) in instructions.items()
        }

    def install(self, patch):
        """Gives a target with AMX whose code calls this, on one thread."""
        compile_module = backend.compile_module

        def redirect(match):
            address = ctypes.cast(self._callbacks[match[1]], ctypes.c_void_p).value
            return f"call void inttoptr (i64 {address} to ptr)"

        def compile_redirected(text, *args, **kwargs):
            text = re.sub(r'call void @"llvm\.x86\.(\w+)"', redirect, text)
            return compile_module(text, *args, **kwargs)

        patch.setattr(backend, "compile_module", compile_redirected)
        patch.setattr(executor, "_allow_amx", lambda: None)
        # The name keeps this code, which holds addresses, from being found in a cache.
        name = f"amx-{np.random.default_rng().integers(1 << 62)}"
        table, host = load_target("sapphirerapids"), load_target("cpu")
        return dataclasses.replace(host, name=name, matrix_units=table.matrix_units, cores=1)

    def _recording(self, function):
        def call(*operands):
            try:
                function(*operands)
            except (KeyError, ValueError) as error:
                self.faults.append(error)

        return call

    def _configure(self, address):
        record = bytes_at(address, 64)
        widths, heights = record[16:48].view(np.uint16), record[48:]
        if record[0] != 1 or record[1:16].any() or widths[8:].any() or heights[8:].any():
            raise ValueError("a reserved field is set")
        if widths.max() > 64 or heights.max() > 16:
            raise ValueError("a register is too large")
        for tile in range(8):
            self.registers[tile] = np.zeros((heights[tile], widths[tile]), np.uint8)

    def _load(self, tile, address, stride):
        for number, row in enumerate(self.registers[tile]):
            row[:] = bytes_at(address + number * stride, len(row))

    def _store(self, tile, address, stride):
        for number, row in enumerate(self.registers[tile]):
            bytes_at(address + number * stride, len(row))[:] = row

    def _product(self, first, second, wide):
        def multiply(c, a, b):
            sums, left = self.registers[c].view(wide), self.registers[a].view(first).astype(wide)
            words = self.registers[b].view(second).astype(wide).reshape(16, sums.shape[1], -1)
            if len(left) != len(sums):
                raise ValueError("the registers differ in rows")
            with np.errstate(all="ignore"):
                sums += left @ words.transpose(0, 2, 1).reshape(-1, sums.shape[1])
            self.products += 1

        return multiply
