"""Generates the entry that launches a grid on a GPU, with no Python between it and the driver."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.types import I8, I32, I64, PTR, VOID, Array, Value, constant
from tiledsl.runtime.cuda import driver, tensor_maps
from tiledsl.runtime.warm.native.cfunction import NULL, CFunction, long
from tiledsl.runtime.warm.protocol import MOST_WORDS

if TYPE_CHECKING:
    from tiledsl.runtime.cuda.executor import Launcher

MOST_MAPS = MOST_WORDS * 8 // tensor_maps.SIZE
_DRIVER_FUNCTIONS = (
    "cuCtxGetDevice",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuTensorMapReplaceAddress",
    "cuLaunchKernel",
)
_API_VERSION = 12000
"""Fixes the signatures of those functions."""
_LEGACY_STREAM = 1
"""Asks for the functions to which stream 0 is the default stream of the whole process."""
_PLACEHOLDER = 256
_NO_WORD = -1
_OVERLAPPING = 9, 0
"""From here on, every kernel begins with `griddepcontrol.wait`."""
_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class _Context(ctypes.Structure):
    """After it come the tensor maps, and then for each the word that has its array's address."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in _DRIVER_FUNCTIONS),
        ("cuLaunchKernelEx", ctypes.c_void_p),
        ("primary_context", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("words", ctypes.c_int64),
        ("maps", ctypes.c_int64),
        ("device", ctypes.c_int32),
        ("blocks", ctypes.c_uint32),
        ("threads", ctypes.c_uint32),
        ("shared_bytes", ctypes.c_uint32),
    )


class _Config(ctypes.Structure):
    """A `CUlaunchConfig`, and after it its one `CUlaunchAttribute`."""

    _fields_ = (
        ("sizes", ctypes.c_uint32 * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("attribute", ctypes.c_int64),
        ("value", ctypes.c_int64 * 8),
    )


def context_for(
    launcher: Launcher, words: int, device: driver.Device, overlaps: bool
) -> ctypes.Array[ctypes.c_char]:
    """With `overlaps` the grid may start before the last has ended, if its code waits for that."""
    overlaps = overlaps and device.capability >= _OVERLAPPING
    maps = launcher.maps
    header = _Context(
        *map(_address_of, _DRIVER_FUNCTIONS),
        _address_of("cuLaunchKernelEx") if overlaps else None,
        int(device.primary_context),
        int(launcher.function),
        words,
        len(maps),
        device.ordinal,
        launcher.blocks,
        launcher.threads,
        launcher.shared_bytes,
    )
    encoded = (tensor_maps.encode(each.geometry, _PLACEHOLDER) for each in maps)
    places = (_NO_WORD if each.geometry.empty else each.word for each in maps)
    parts = bytes(header), *encoded, struct.pack(f"{len(maps)}q", *places)
    return ctypes.create_string_buffer(b"".join(parts))


def _address_of(function: str) -> int:
    return int(driver.call("cuGetProcAddress", function.encode(), _API_VERSION, _LEGACY_STREAM))


class Enqueue(CFunction):
    """Like `Device.entered`, it borrows the primary context unless the device is current."""

    def __init__(self, module: Module) -> None:
        super().__init__(module, "enqueue", [PTR, PTR, I64], I32)
        self._context, words, stream = self.parameters
        self._status = self.alloca(I32)
        self.store(constant(I32, 0), self._status)
        self.store(constant(I32, -1), current := self.alloca(I32))
        self.call(self._own("cuCtxGetDevice"), I32, current)
        elsewhere = self.compare("ne", self.load(I32, current), self._own("device"))
        with self.when(elsewhere):
            status = self.call(self._own("cuCtxPushCurrent"), I32, self._own("primary_context"))
            self.return_if(self.compare("ne", status, 0), status)
        parameters = self._pointers(words)
        # A launch waits while the queue is full, perhaps for a callback that needs the GIL.
        thread = self.external("PyEval_SaveThread", PTR)
        one = constant(I32, 1)
        grid, block = (self._own("blocks"), one, one), (self._own("threads"), one, one)
        sizes, function = (*grid, *block, self._own("shared_bytes")), self._own("function")
        overlaps = self.widened(self._own("cuLaunchKernelEx"))
        with self.when(self.compare("eq", overlaps, 0)):
            self._driver("cuLaunchKernel", function, *sizes, stream, parameters, NULL)
        with self.when(self.compare("ne", overlaps, 0)):
            config = self._config(sizes, stream)
            self._driver("cuLaunchKernelEx", config, function, parameters, NULL)
        self.external("PyEval_RestoreThread", VOID, thread)
        with self.when(elsewhere):
            self.call(self._own("cuCtxPopCurrent"), I32, self.alloca(PTR))
        self.ret(self.load(I32, self._status))

    def _own(self, name: str) -> Value:
        return self.field(self._context, _Context, name)

    def _config(self, sizes: Sequence[Value], stream: Value) -> Value:
        config = self.alloca(Array(I8, ctypes.sizeof(_Config)), 8)
        for place, size in enumerate(sizes):
            self.store(size, self.offset(config, place, I32))
        fields = {
            "stream": stream,
            "attributes": self.offset(config, _Config.attribute.offset),
            "count": long(1),
            "attribute": long(_PROGRAMMATIC_STREAM_SERIALIZATION),
            "value": long(1),
        }
        for name, value in fields.items():
            self.store(value, self.offset(config, getattr(_Config, name).offset))
        return config

    def _driver(self, name: str, *arguments: Value) -> None:
        """Makes the call unless an earlier one has failed."""
        with self.when(self.compare("eq", self.load(I32, self._status), 0)):
            self.store(self.call(self._own(name), I32, *arguments), self._status)

    def _pointers(self, words: Value) -> Value:
        """An array of pointers to the kernel's parameters: tensor maps, and then words."""
        pointers = self.alloca(Array(PTR, MOST_MAPS + MOST_WORDS))
        maps, count = self.alloca(Array(I8, MOST_MAPS * tensor_maps.SIZE), 128), self._own("maps")
        templates = self.offset(self._context, ctypes.sizeof(_Context))
        self.copy(maps, templates, size := self.mul(count, tensor_maps.SIZE))
        places = self.offset(templates, size)
        with self.loop(0, count) as each:
            tensor_map = self.offset(maps, self.mul(each.index, tensor_maps.SIZE))
            self.set_item(pointers, each.index, tensor_map)
            place = self.item(places, each.index)
            with self.when(self.compare("ne", place, long(_NO_WORD))):
                self._driver("cuTensorMapReplaceAddress", tensor_map, self.item(words, place))
        with self.loop(0, self._own("words")) as each:
            self.set_item(
                pointers, self.add(count, each.index), self.offset(words, each.index, I64)
            )
        return pointers
