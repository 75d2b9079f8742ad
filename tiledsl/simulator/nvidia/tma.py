"""The bulk copy engine, and the fence that shows ordinary stores to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from tiledsl.codegen.gpu.lanes import Address, Operand, Space
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.codegen.nvidia.tensor_maps import Geometry
from tiledsl.ir.dtypes import i32
from tiledsl.simulator.block import Block, Group
from tiledsl.simulator.clocks import Indices
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.memory import Buffer
from tiledsl.simulator.nvidia import mbarriers
from tiledsl.simulator.nvidia.layouts import CHUNK, swizzled
from tiledsl.simulator.program import File, Program, Step, decode
from tiledsl.simulator.races import Bytes

_SHARED_ALIGNMENT = 128


@lru_cache(maxsize=1024)
def _chunks(start: int, size: int, swizzle: int) -> Indices:
    return swizzled(np.arange(start, start + size, CHUNK), swizzle)


class _Tensor:
    """An array as a tensor map shows it. The engine sees only the geometry that the driver gets."""

    def __init__(self, description: TensorMap, buffer: Buffer) -> None:
        self.buffer, self._name = buffer, buffer.array.name
        self._geometry = geometry = Geometry.of(description, buffer.array.dtype, buffer.placement)
        if refusal := next(geometry.refusals(buffer.address), None):
            raise SimulationError("tensor map", f"the driver would refuse {self._name}: {refusal}")
        if geometry.swizzle not in (0, geometry.box[0] * geometry.itemsize):
            raise SimulationError("tensor map", "a swizzled box must be as wide as its swizzle")
        self.size = math.prod(geometry.box) * geometry.itemsize
        self._box = (*reversed(geometry.box), geometry.itemsize)

    def rows(self, block: Block, start: int) -> Indices:
        """The chunks of shared memory that hold a box, in the box's order."""
        if start % _SHARED_ALIGNMENT:
            message = f"a box at shared address {start} is not aligned to {_SHARED_ALIGNMENT}"
            raise SimulationError("address", message)
        return block.shared.rows(_chunks(start, self.size, self._geometry.swizzle), CHUNK)

    def check(self, corner: Sequence[int], store: bool) -> None:
        geometry = self._geometry
        if geometry.empty:
            raise SimulationError("tensor map", f"a bulk copy uses {self._name}, which is empty")
        if corner[0] * geometry.itemsize % CHUNK:
            message = f"the box at {corner} of {self._name} does not start on {CHUNK} bytes"
            raise SimulationError("address", message)
        if store and min(corner) < 0:
            raise SimulationError("address", f"a bulk store to {self._name} starts at {corner}")
        row = geometry.dims[0]
        if (
            store
            and row * geometry.itemsize % CHUNK
            and corner[0] < row < corner[0] + self._box[-2]
        ):
            message = f"a bulk store writes whole chunks, so it overruns the rows of {self._name}"
            raise SimulationError("address", message)

    def read(self, corner: Sequence[int]) -> Bytes:
        box = np.zeros(self._box, np.uint8)
        inside, part = self._overlap(corner)
        box[part] = inside
        return box.reshape(-1, CHUNK)

    def write(self, corner: Sequence[int], chunks: Bytes) -> None:
        inside, part = self._overlap(corner)
        inside[...] = chunks.reshape(self._box)[part]

    def _overlap(self, corner: Sequence[int]) -> tuple[Bytes, tuple[slice, ...]]:
        """The elements of the array that a box covers, and where they are in the box."""
        geometry, buffer = self._geometry, self.buffer
        shape = (*reversed(geometry.dims), geometry.itemsize)
        strides = (*reversed(geometry.strides), geometry.itemsize, 1)
        whole = np.ndarray(shape, np.uint8, buffer.bytes, buffer.address - buffer.origin, strides)
        covered, part = [], []
        for start, length, limit in zip(reversed(corner), self._box, shape, strict=False):
            low = max(start, 0)
            high = max(min(start + length, limit), low)
            covered.append(slice(low, high))
            part.append(slice(low - start, high - start))
        return whole[tuple(covered)], tuple(part)


class _Stores:
    """One thread's bulk stores. Their time is the number of the group that they belong to."""

    def __init__(self, block: Block, thread: int) -> None:
        self.agent = block.clocks.new_agent(f"a bulk store of thread {thread}")
        self.committed = self.awaited = self.latest = 0


class _Engine:
    def __init__(self, block: Block) -> None:
        self._block = block
        buffers = block.grid.memory.buffers
        maps = block.grid.program.launch.tensor_maps
        self.tensors = [_Tensor(description, buffers[description.array]) for description in maps]
        self.stores: dict[int, _Stores] = {}
        self._writes: list[tuple[_Tensor, Sequence[int], Bytes]] = []

    def load(self, tensor: _Tensor, corner: list[int], start: int, thread: int, at: int) -> None:
        block = self._block
        tensor.check(corner, store=False)
        rows, barrier = tensor.rows(block, start), block.unit(mbarriers.Mbarriers).at(at)
        agent, time = barrier.phases.agent, barrier.phases.time + 1
        knows = block.clocks.one(thread)
        block.shared.shadow.write_later(knows, rows, CHUNK, agent, time, fenced=True)

        def land() -> None:
            block.shared.put(rows, tensor.read(corner))

        barrier.signal(np.array([thread]), tensor.size, land)

    def store(self, tensor: _Tensor, corner: list[int], start: int, thread: int) -> None:
        block = self._block
        tensor.check(corner, store=True)
        block.grid.memory.note_write(tensor.buffer.array)
        if thread not in self.stores:
            self.stores[thread] = _Stores(block, thread)
        queue, rows = self.stores[thread], tensor.rows(block, start)
        queue.latest = queue.committed + 1
        knows = block.clocks.one(thread)
        block.shared.shadow.read_later(knows, rows, CHUNK, queue.agent, queue.latest)
        self._writes.append((tensor, corner, block.shared.get(rows, CHUNK)))

    def queues(self, group: Group) -> Iterator[tuple[int, _Stores]]:
        """Those of the running threads."""
        for thread, queue in self.stores.items():
            lane = thread - group.first
            if 0 <= lane < group.width and (group.mask is None or group.mask[lane]):
                yield thread, queue

    def finish(self) -> None:
        for thread, queue in self.stores.items():
            if queue.awaited < queue.latest:
                message = f"the block ends while a bulk store of thread {thread} reads its memory"
                raise SimulationError("in flight", message)
        # A wait covers only the reading of shared memory, and stores have no order of their own.
        for tensor, corner, chunks in reversed(self._writes):
            tensor.write(corner, chunks)


def _boxes(
    program: Program, tensor_map: int, shared: Address, corner: Sequence[Operand]
) -> Callable[[File, Group], Iterator[tuple[_Tensor, list[int], int, int]]]:
    """Gives, for each running thread, its tensor, corner, shared address and own number."""
    maps = program.launch.tensor_maps
    require(0 <= tensor_map < len(maps), f"the launch has no tensor map {tensor_map}")
    require(len(corner) == len(maps[tensor_map].axes), "a corner needs an index for each axis")
    program.fences = True
    address = program.address(shared, Space.SHARED, CHUNK)
    indices = [program.read(index, i32) for index in corner]

    def boxes(file: File, group: Group) -> Iterator[tuple[_Tensor, list[int], int, int]]:
        tensor, starts = group.block.unit(_Engine).tensors[tensor_map], address(file)
        for thread in group.threads[group.active()].tolist():
            lane = thread - group.first
            yield tensor, [int(file[i][lane]) for i in indices], int(starts[lane]), thread

    return boxes


@decode.register
def _load(op: ptx.TmaLoad, program: Program) -> Step:
    boxes = _boxes(program, op.tensor_map, op.destination, op.corner)
    barrier = program.address(op.barrier, Space.SHARED, mbarriers.SIZE)

    def step(file: File, group: Group) -> None:
        for tensor, corner, start, thread in boxes(file, group):
            at = int(barrier(file)[thread - group.first])
            group.block.unit(_Engine).load(tensor, corner, start, thread, at)

    return step


@decode.register
def _store(op: ptx.TmaStore, program: Program) -> Step:
    boxes = _boxes(program, op.tensor_map, op.source, op.corner)

    def step(file: File, group: Group) -> None:
        for box in boxes(file, group):
            group.block.unit(_Engine).store(*box)

    return step


@decode.register
def _commit(op: ptx.TmaStoreCommit, program: Program) -> Step:
    def step(file: File, group: Group) -> None:
        for _, queue in group.block.unit(_Engine).queues(group):
            queue.committed += 1

    return step


@decode.register
def _wait(op: ptx.TmaStoreWait, program: Program) -> Step:
    def step(file: File, group: Group) -> None:
        for thread, queue in group.block.unit(_Engine).queues(group):
            queue.awaited = max(queue.awaited, queue.committed - op.pending)
            group.block.clocks.learn(np.array([thread]), queue.agent, queue.awaited)

    return step


@decode.register
def _prefetch(op: ptx.PrefetchTensorMap, program: Program) -> None:
    require(0 <= op.tensor_map < len(program.launch.tensor_maps), "there is no such tensor map")


@decode.register
def _fence(op: ptx.FenceAsyncProxy, program: Program) -> Step:
    program.fences = True
    return lambda file, group: group.block.clocks.fence(group.threads[group.active()])
