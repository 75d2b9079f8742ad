"""Shared memory, and global memory, which is the host's own."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.codegen.backend import Placement
from tiledsl.forks import cached_property
from tiledsl.ir.types import Array, Role
from tiledsl.simulator.clocks import Clocks, Indices
from tiledsl.simulator.faults import SimulationError
from tiledsl.simulator.races import Access, Bytes, Shadow, Write

WIDEST = 16
"""The most bytes that one lane moves at once."""
POISON = 0xFF
"""A byte that makes a NaN of every common float."""


def check_alignment(addresses: Indices, size: int, space: str) -> int:
    """Gives the union of their bits: no less than any of them, and negative if any is."""
    union = int(np.bitwise_or.reduce(addresses))
    if union % size:
        address = addresses[(addresses % size).argmax()]
        raise SimulationError("address", f"{space} address {address} is not aligned to {size}")
    return union


def _pieces(data: Bytes, size: int) -> NDArray[np.void]:
    """NumPy scatters these several times as fast as rows of bytes."""
    return data.view(f"V{size}").reshape(-1)


class SharedMemory:
    def __init__(self, length: int, granule: int, clocks: Clocks) -> None:
        self._length = length
        self._bytes = np.full(-(-length // WIDEST) * WIDEST, POISON, np.uint8)
        self.shadow = Shadow("shared memory", self._bytes, granule, clocks)

    def rows(self, addresses: Indices, size: int) -> Indices:
        """Numbers the pieces of `size` bytes at `addresses`."""
        union, last = check_alignment(addresses, size, "shared"), self._length - size
        if union < 0 or (union > last and addresses.max() > last):
            address = addresses.min() if union < 0 else addresses.max()
            message = f"shared address {address} is outside the block's {self._length} bytes"
            raise SimulationError("address", message)
        return addresses // size

    def get(self, rows: Indices, size: int) -> Bytes:
        return self._bytes.reshape(-1, size).take(rows, axis=0)

    def put(self, rows: Indices, data: Bytes) -> None:
        _pieces(self._bytes, data.shape[1])[rows] = _pieces(data, data.shape[1])

    def load(self, threads: Indices, addresses: Indices, size: int, place: str) -> Bytes:
        rows = self.rows(addresses, size)
        self.shadow.read(Access(threads, rows, size, place))
        return self.get(rows, size)

    def store(self, threads: Indices, addresses: Indices, data: Bytes, place: str) -> None:
        size = data.shape[1]
        rows = self.rows(addresses, size)
        old = self.get(rows, size)
        self.put(rows, data)
        self.shadow.write(Write(Access(threads, rows, size, place), old, data))

    def update(
        self, threads: Indices, addresses: Indices, size: int, place: str
    ) -> tuple[Bytes, Indices]:
        """As `GlobalView.update`."""
        rows = self.rows(addresses, size)
        self.shadow.read(Access(threads, rows, size, place))
        return self._bytes, rows


class Buffer:
    """The bytes from an array's lowest element to its highest."""

    def __init__(self, array: Array, placement: Placement, address: int) -> None:
        self.array, self.placement, self.address = array, placement, address
        itemsize = array.dtype.itemsize
        self._strides = tuple(stride * itemsize for stride in placement.strides)
        reaches = [(n - 1) * step for n, step in zip(placement.shape, self._strides, strict=True)]
        self.low = self.high = address
        if all(placement.shape):
            self.low += sum(reach for reach in reaches if reach < 0)
            self.high += sum(reach for reach in reaches if reach > 0) + itemsize
        self.origin = self.low - self.low % WIDEST
        self.length = -(-(self.high - self.origin) // WIDEST) * WIDEST

    @cached_property
    def bytes(self) -> Bytes:
        return np.asarray((ctypes.c_uint8 * self.length).from_address(self.origin))

    def elements(self, data: NDArray[Any]) -> NDArray[Any]:
        """The array, laid over `data` in place of its own bytes. The last axis counts bytes."""
        shape = (*self.placement.shape, self.array.dtype.itemsize)
        return np.ndarray(shape, data.dtype, data, self.address - self.origin, (*self._strides, 1))

    @cached_property
    def _owned(self) -> NDArray[np.bool_] | None:
        """Which bytes belong to an element, or None if there are no gaps."""
        reach = self.array.dtype.itemsize
        for step, count in sorted(zip(map(abs, self._strides), self.placement.shape, strict=True)):
            if count > 1 and step > reach:
                owned = np.zeros(self.length, np.bool_)
                self.elements(owned)[...] = True
                return owned
            reach += (count - 1) * step
        return None

    def owns(self, rows: Indices, size: int) -> bool:
        owned = self._owned
        return owned is None or bool(owned.reshape(-1, size).take(rows, axis=0).all())

    def distance(self, address: int) -> float:
        if self.low == self.high:
            return math.inf
        return max(self.low - address, address - self.high + 1, 0)


class GlobalMemory:
    """The arrays of one launch. All lanes of an access must stay within one of them."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        # Of an input and an output that are the very same array, the output is always found.
        writable_first = sorted(buffers, key=lambda buffer: buffer.array.role is Role.IN)
        self.buffers = {buffer.array.name: buffer for buffer in writable_first}
        self._written: set[str] = set()
        self._assumed_constant: set[str] = set()

    def find(self, addresses: Indices, size: int) -> tuple[Buffer, Indices]:
        """The array that holds these pieces, and their numbers within its bytes."""
        check_alignment(addresses, size, "global")
        low, high = int(addresses.min()), int(addresses.max()) + size
        for buffer in self.buffers.values():
            if buffer.low <= low and high <= buffer.high:
                rows = (addresses - buffer.origin) // size
                if buffer.owns(rows, size):
                    return buffer, rows
        raise SimulationError("address", self._describe_stray(low, high))

    def note_write(self, array: Array) -> None:
        if array.role is Role.IN:
            raise SimulationError("address", f"a store to {array.name}, which is only to be read")
        self._written.add(array.memory)
        self._check_constant(array)

    def note_read_only(self, array: Array) -> None:
        self._assumed_constant.add(array.memory)
        self._check_constant(array)

    def _check_constant(self, array: Array) -> None:
        if array.memory in self._written and array.memory in self._assumed_constant:
            raise SimulationError("race", f"{array.name} is loaded as read-only, and is written")

    def _describe_stray(self, low: int, high: int) -> str:
        if not self.buffers:
            return f"global address {low} is used by a grid that has no arrays"
        near = min(self.buffers.values(), key=lambda buffer: buffer.distance(low))
        return (
            f"lanes reach bytes {low - near.address} to {high - near.address} from the start of "
            f"{near.array.name}, not all of them in its elements ({near.array.dtype}, shape "
            f"{near.placement.shape}, strides {near.placement.strides})"
        )


class GlobalView:
    """Global memory as one block sees it.

    The checker has ruled on races between programs. Within a block, a load and a store must be
    ordered, and of two stores that are not, the earlier stays: a scatter may repeat an index, but
    a missing barrier must not pass for right.
    """

    def __init__(self, memory: GlobalMemory, granule: int, clocks: Clocks) -> None:
        self._memory, self._granule, self._clocks = memory, granule, clocks
        self._shadows: dict[Buffer, Shadow] = {}

    def load(
        self, threads: Indices, addresses: Indices, size: int, place: str, read_only: bool
    ) -> Bytes:
        buffer, rows = self._memory.find(addresses, size)
        if read_only:
            self._memory.note_read_only(buffer.array)
        elif buffer.array.role is not Role.IN:
            self._shadow(buffer).read(Access(threads, rows, size, place))
        return buffer.bytes.reshape(-1, size).take(rows, axis=0)

    def store(self, threads: Indices, addresses: Indices, data: Bytes, place: str) -> None:
        size = data.shape[1]
        buffer, rows = self._memory.find(addresses, size)
        self._memory.note_write(buffer.array)
        late = self._shadow(buffer).write_in_any_order(Access(threads, rows, size, place))
        if np.count_nonzero(late):
            rows, data = rows[~late], data[~late]
        _pieces(buffer.bytes, size)[rows] = _pieces(data, size)

    def update(
        self, threads: Indices, addresses: Indices, size: int, place: str
    ) -> tuple[Bytes, Indices]:
        """An array's bytes, and the numbers of the pieces that atomics are about to change."""
        buffer, rows = self._memory.find(addresses, size)
        self._memory.note_write(buffer.array)
        # Like reads, atomics race with stores but not with one another.
        self._shadow(buffer).read(Access(threads, rows, size, place))
        return buffer.bytes, rows

    def _shadow(self, buffer: Buffer) -> Shadow:
        if buffer not in self._shadows:
            name = buffer.array.name
            self._shadows[buffer] = Shadow(name, buffer.bytes, self._granule, self._clocks)
        return self._shadows[buffer]
