"""Generates `describe(args, kwargs) -> (key, values)`, which reads a call's arguments.

Calls with equal keys pass or fail the same tests, and run the same steps. `values` has a word for
each argument: an array's address, or the bits of an `int` or a `float`. The key has all the rest:

- for a NumPy array or a torch tensor, its dtype, shape, strides, alignment, device and flags;
- for two arrays whose ranges of addresses meet, their distance, which decides any overlap;
- for any other object, and for each keyword, its identity, so whoever keeps a key keeps them alive.
"""

from __future__ import annotations

import ctypes
import enum

from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.types import DOUBLE, I1, I8, I32, I64, PTR, VOID, Array, Value, constant
from tiledsl.runtime.arrays.dlpack import Tensor
from tiledsl.runtime.arrays.ndarrays import WRITE_FLAGS, Descriptor, Ndarray
from tiledsl.runtime.pytorch.modes import MODES
from tiledsl.runtime.scalars import POSITIVE_RANGE
from tiledsl.runtime.warm.native.cfunction import NULL, Builtin, long

MOST_ARGUMENTS = 32
"""With more, the key is empty."""
_MOST_AXES = 16
_KEY_WORDS = 2 + MOST_ARGUMENTS * (12 + 2 * _MOST_AXES) + MOST_ARGUMENTS**2
_RECENT_BITS = 9
_FIBONACCI = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio, which spreads a sum into the top bits of its product."""


class Known(ctypes.Structure):
    """The function's `self`, in a bytearray. The fields for torch are null until it is seen."""

    _fields_ = (
        ("variable", ctypes.c_void_p),
        ("int", ctypes.py_object),
        ("float", ctypes.py_object),
        ("float64", ctypes.py_object),
        ("true", ctypes.py_object),
        ("ndarray", ctypes.py_object),
        ("requires_grad", ctypes.py_object),
        ("is_neg", ctypes.py_object),
        ("mode_namespaces", ctypes.py_object * len(MODES)),
        ("mode_variables", ctypes.py_object * len(MODES)),
        ("export", ctypes.c_void_p),
        ("tensor", ctypes.py_object),
        ("parameter", ctypes.py_object),
        ("recent", ctypes.c_void_p * 2**_RECENT_BITS),
    )


class _Kind(enum.IntEnum):
    OTHER = 0
    INT = 1
    FLOAT = 2
    NDARRAY = 3
    TENSOR = 4


class Describe(Builtin):
    def __init__(self, module: Module) -> None:
        super().__init__(module, "describe", 2)
        args, kwargs = self.arguments
        self._known = self.external("PyByteArray_AsString", PTR, self.parameters[0])
        self._key, self._length = self.alloca(Array(I64, _KEY_WORDS)), self.alloca(I64)
        self._objects, self._values, self._lows, self._highs = (
            self.alloca(Array(I64, MOST_ARGUMENTS)) for _ in range(4)
        )
        self.store(long(0), self._length)
        positional = self.external("PyTuple_Size", I64, args)
        count = self.add(positional, self.external("PyDict_Size", I64, kwargs))
        count = self.select(self.compare("sle", count, MOST_ARGUMENTS), count, 0)
        with self.when(self.compare("sgt", count, 0)):
            self._push(count, positional)
            self._environment()
            self._collect(args, kwargs, positional, count)
            with self.loop(0, count) as each:
                self._argument(each.index)
            self._distances(count)
        self.ret(self._result(count))

    def _push(self, *values: Value | int) -> None:
        length = self.load(I64, self._length)
        for place, value in enumerate(values):
            word = long(value) if isinstance(value, int) else self.widened(value)
            self.set_item(self._key, self.add(length, place), word)
        self.store(self.add(length, len(values)), self._length)

    def _is(self, value: Value, name: str) -> Value:
        return self.compare("eq", value, self.field(self._known, Known, name))

    def _environment(self) -> None:
        text = self.external("getenv", PTR, self.field(self._known, Known, "variable"))
        (first,) = self.choose(
            self.is_null(text), lambda: [constant(I8, 0)], lambda: [self.load(I8, text)]
        )
        self._push(first)
        fields = Known.mode_namespaces, Known.mode_variables
        for place in range(len(MODES)):
            pair = (self.item(self.offset(self._known, f.offset), place, PTR) for f in fields)
            self._push(self.external("PyDict_GetItem", PTR, *pair))

    def _collect(self, args: Value, kwargs: Value, positional: Value, count: Value) -> None:
        with self.loop(0, positional) as each:
            argument = self.external("PyTuple_GetItem", PTR, args, each.index)
            self.set_item(self._objects, each.index, argument)
        position, name = self.alloca(I64), self.alloca(PTR)
        self.store(long(0), position)
        with self.loop(positional, count) as each:
            slot = self.offset(self._objects, each.index, I64)
            self.external("PyDict_Next", I32, kwargs, position, name, slot)
            self._push(self.load(PTR, name))

    def _argument(self, index: Value) -> None:
        """Each reader goes on to `done` if it can describe the argument, and else falls through."""
        argument = self.item(self._objects, index, PTR)
        kind = self.load(PTR, self.offset(argument, object.__basicsize__ - 8))
        self._index, self._done = index, self.new_block()
        for extents in (self._values, self._lows, self._highs):
            self.set_item(extents, index, long(0))
        with self.when(self._is(kind, "ndarray")):
            self._ndarray(argument)
        with self.when(self.binary("or", self._is(kind, "tensor"), self._is(kind, "parameter"))):
            self._tensor(argument)
        with self.when(self.binary("or", self._is(kind, "float"), self._is(kind, "float64"))):
            self._float(argument)
        with self.when(self._is(kind, "int")):
            self._int(argument)
        self._push(_Kind.OTHER, argument)
        self.jump(self._done)
        self.block = self._done

    def _described(self, value: Value) -> None:
        self.set_item(self._values, self._index, value)
        going_on = self.new_block()
        self.branch(constant(I1, True), self._done, going_on)
        self.block = going_on

    def _int(self, argument: Value) -> None:
        overflow = self.alloca(I32)
        number = self.external("PyLong_AsLongLongAndOverflow", I64, argument, overflow)
        with self.when(self.compare("eq", self.load(I32, overflow), 0)):
            self._push(_Kind.INT)
            self._described(number)

    def _float(self, argument: Value) -> None:
        number = self.external("PyFloat_AsDouble", DOUBLE, argument)
        low, high = (constant(DOUBLE, bound) for bound in POSITIVE_RANGE)
        inside = self.compare("ogt", number, low), self.compare("olt", number, high)
        self._push(_Kind.FLOAT, self.binary("and", *inside))
        self._described(number)

    def _ndarray(self, array: Value) -> None:
        address, rank, shape, strides, dtype, flags = (
            self.field(array, Ndarray, name)
            for name in ("data", "ndim", "shape", "strides", "dtype", "flags")
        )
        with self.when(self.compare("ule", rank, _MOST_AXES)):
            self._push(_Kind.NDARRAY, dtype, self.binary("and", flags, WRITE_FLAGS))
            itemsize = self.field(dtype, Descriptor, "itemsize")
            self._geometry(address, self.widened(rank), shape, strides, long(1), itemsize)

    def _tensor(self, tensor: Value) -> None:
        exported = self.alloca(Array(I8, ctypes.sizeof(Tensor)), align=8)
        status = self.call(self.field(self._known, Known, "export"), I32, tensor, exported)
        with self.when(self.compare("eq", status, 0)):
            rank, strides = (self.field(exported, Tensor, name) for name in ("ndim", "strides"))
            with self.when(self.compare("ule", rank, _MOST_AXES)):
                self._exported(tensor, exported, self.widened(rank), strides)
        self.external("PyErr_Clear", VOID)

    def _exported(self, tensor: Value, exported: Value, rank: Value, strides: Value) -> None:
        data, offset, shape, bits = (
            self.field(exported, Tensor, name) for name in ("data", "byte_offset", "shape", "bits")
        )
        device = self.load(I64, self.offset(exported, Tensor.device_type.offset))
        dtype = self.load(I32, self.offset(exported, Tensor.code.offset))
        self._push(_Kind.TENSOR, device, dtype, self._flags(tensor), self.compare("eq", data, 0))
        itemsize = self.binary("lshr", self.widened(bits), 3)
        self._geometry(self.add(data, offset), rank, shape, strides, itemsize, itemsize)

    def _flags(self, tensor: Value) -> Value:
        """The two facts about a tensor that DLPack leaves out."""
        name = self.field(self._known, Known, "requires_grad")
        graded = self._truth(self.external("PyObject_GetAttr", PTR, tensor, name))
        self.store(tensor, receiver := self.alloca(PTR))
        name = self.field(self._known, Known, "is_neg")
        negated = self.external("PyObject_VectorcallMethod", PTR, name, receiver, long(1), NULL)
        return self.add(self.mul(graded, 2), self._truth(negated))

    def _truth(self, result: Value) -> Value:
        self.return_if(self.is_null(result), NULL)
        self.external("Py_DecRef", VOID, result)
        return self.widened(self._is(result, "true"))

    def _geometry(
        self, start: Value, rank: Value, shape: Value, strides: Value, unit: Value, itemsize: Value
    ) -> None:
        """`unit` is the bytes in a stride of 1."""
        self._push(rank, self.binary("and", start, ALIGNMENT - 1))
        with self.loop(0, rank, carried=(start, self.add(start, itemsize))) as axis:
            size, stride = self.item(shape, axis.index), self.item(strides, axis.index)
            self._push(size, stride)
            reach = self.mul(self.mul(self.sub(size, 1), stride), unit)
            low, high = axis.carried
            axis.carried = [
                self.add(low, self.lanewise("smin", reach, long(0))),
                self.add(high, self.lanewise("smax", reach, long(0))),
            ]
        self.set_item(self._lows, self._index, axis.carried[0])
        self.set_item(self._highs, self._index, axis.carried[1])
        self._described(start)

    def _distances(self, count: Value) -> None:
        with self.loop(1, count) as later, self.loop(0, later.index) as earlier:
            i, j = earlier.index, later.index
            before = (
                self.compare("slt", self.item(self._lows, a), self.item(self._highs, b))
                for a, b in ((i, j), (j, i))
            )
            with self.when(self.binary("and", *before)):
                distance = self.sub(self.item(self._values, i), self.item(self._values, j))
                self._push(self.add(self.mul(i, MOST_ARGUMENTS), j), distance)

    def _interned_key(self) -> Value:
        """A recent key is given again as the same object, whose hash Python has kept."""
        length = self.load(I64, self._length)
        with self.loop(0, length, carried=[long(0)]) as each:
            rotated = self.lanewise("fshl", each.carried[0], each.carried[0], long(7))
            each.carried = [self.add(rotated, self.item(self._key, each.index))]
        place = self.binary("lshr", self.mul(each.carried[0], _FIBONACCI), 64 - _RECENT_BITS)
        slot = self.offset(self.offset(self._known, Known.recent.offset), place, PTR)
        old, size = self.load(PTR, slot), self.mul(length, 8)

        def differs() -> list[Value]:
            contents = self.external("PyBytes_AsString", PTR, old)
            return [self.compare("ne", self.external("memcmp", I32, contents, self._key, size), 0)]

        as_long = self.compare("eq", self.external("PyBytes_Size", I64, old), size)
        with self.when(self.choose(as_long, differs, lambda: [constant(I1, True)])[0]):
            new = self.external("PyBytes_FromStringAndSize", PTR, self._key, size)
            self.return_if(self.is_null(new), NULL)
            self.store(new, slot)
            self.external("Py_DecRef", VOID, old)
        self.external("Py_IncRef", VOID, key := self.load(PTR, slot))
        return key

    def _result(self, count: Value) -> Value:
        parts = (
            self._interned_key(),
            self.external("PyByteArray_FromStringAndSize", PTR, self._values, self.mul(count, 8)),
        )
        pair = self.external("PyTuple_New", PTR, long(2))
        for made in (*parts, pair):
            self.return_if(self.is_null(made), NULL)
        for place, part in enumerate(parts):
            self.external("PyTuple_SetItem", I32, pair, long(place), part)
        return pair
