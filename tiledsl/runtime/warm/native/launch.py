"""Generates `launch(record, values, stream) -> status`, which fills in words and starts a grid."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence

from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.types import I32, I64, PTR, Array
from tiledsl.runtime.warm.native.cfunction import NULL, Builtin
from tiledsl.runtime.warm.protocol import MOST_WORDS

Entry = tuple[int, int]
"""The addresses of a function `i32 (ptr context, ptr words, i64 stream)` and of its context.

It is called with the GIL, and gives 0, a driver's status, or -1 with a Python error set.
"""


class _Header(ctypes.Structure):
    """After it come the words, and then pairs of a word's place and the value that goes there."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("words", ctypes.c_int64),
        ("patches", ctypes.c_int64),
    )


def record(entry: Entry, words: Sequence[int], patches: Sequence[tuple[int, int]]) -> bytes:
    numbers = [*words, *(number for patch in patches for number in patch)]
    header = _Header(*entry, len(words), len(patches))
    return bytes(header) + struct.pack(f"{len(numbers)}q", *numbers)


class Launch(Builtin):
    def __init__(self, module: Module) -> None:
        super().__init__(module, "launch", 3)
        header = self.external("PyBytes_AsString", PTR, self.arguments[0])
        values = self.external("PyByteArray_AsString", PTR, self.arguments[1])
        stream = self.external("PyLong_AsLongLong", I64, self.arguments[2])
        words, count = self.alloca(Array(I64, MOST_WORDS)), self.field(header, _Header, "words")
        template = self.offset(header, ctypes.sizeof(_Header))
        self.copy(words, template, self.mul(count, 8))
        patches = self.offset(template, count, I64)
        with self.loop(0, self.field(header, _Header, "patches")) as each:
            patch = self.offset(patches, self.mul(each.index, 2), I64)
            self.set_item(words, self.item(patch, 0), self.item(values, self.item(patch, 1)))
        function, context = (self.field(header, _Header, name) for name in ("function", "context"))
        status = self.call(function, I32, context, words, stream)
        self.return_if(self.compare("slt", status, 0), NULL)
        self.ret(self.external("PyLong_FromLongLong", PTR, self.widened(status)))
