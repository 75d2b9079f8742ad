"""`cp.async`: each thread's own copies from global to shared memory."""

from __future__ import annotations

import numpy as np

from tiledsl.codegen.gpu.lanes import Space
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.frozen import frozen
from tiledsl.simulator.block import Block, Group
from tiledsl.simulator.clocks import NEVER, Indices
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.nvidia import mbarriers
from tiledsl.simulator.program import File, Mask, Program, Step, decode


@frozen()
class _Copies:
    """One copy for each of `threads`."""

    size: int
    threads: Indices
    rows: Indices
    sources: Indices
    valid: Indices
    groups: Indices

    def only(self, chosen: Mask) -> _Copies:
        parts = self.threads, self.rows, self.sources, self.valid, self.groups
        return _Copies(self.size, *(part[chosen] for part in parts))


class _Queues:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._agent = block.clocks.new_agent("a cp.async that its thread has not waited for")
        self.committed = np.zeros(block.threads, np.intp)
        self._flying: list[_Copies] = []

    def start(self, copies: _Copies) -> None:
        if copies.valid.min() < 0 or copies.valid.max() > copies.size:
            raise SimulationError("undefined", "a cp.async has more valid bytes than it copies")
        block = self._block
        knows = block.clocks.each(copies.threads)
        block.shared.shadow.write_later(knows, copies.rows, copies.size, self._agent, NEVER, False)
        self._flying.append(copies)

    def wait(self, threads: Indices, pending: int) -> None:
        for copies in self._due(threads, self.committed[threads] - pending):
            self._land(copies, copies.threads, self._block.clocks.now)

    def arrive(self, threads: Indices, address: int) -> None:
        agent, time = self._block.unit(mbarriers.Mbarriers).at(address).arrive_after_copies(threads)
        for copies in self._due(threads, self.committed[threads] + 1):
            self._land(copies, agent, time)

    def _due(self, threads: Indices, groups: Indices) -> list[_Copies]:
        """Takes the copies that `threads` made before each one's group of this number."""
        limits = np.zeros_like(self.committed)
        limits[threads] = groups
        due, flying = [], []
        for copies in self._flying:
            chosen = copies.groups < limits[copies.threads]
            count = np.count_nonzero(chosen)
            if count:
                due.append(copies.only(chosen))
            if count < len(chosen):
                flying.append(copies.only(~chosen) if count else copies)
        self._flying = flying
        return due

    def _land(self, copies: _Copies, agents: Indices | int, time: int) -> None:
        block, size = self._block, copies.size
        if (copies.sources % size)[copies.valid > 0].any():
            raise SimulationError("address", f"the source of a cp.async is not aligned to {size}")
        data = np.zeros((len(copies.threads), size), np.uint8)
        wanted = np.arange(size) < copies.valid[:, None]
        if wanted.any():
            addresses = (copies.sources[:, None] + np.arange(size))[wanted]
            buffer, places = block.grid.memory.find(addresses, 1)
            data[wanted] = buffer.bytes[places]
        block.shared.shadow.stamp(copies.rows, size, agents, time)
        block.shared.put(copies.rows, data)

    def finish(self) -> None:
        """A block may end with these in flight, but their sources are read all the same."""
        for copies in self._flying:
            self._land(copies, self._agent, NEVER)


@decode.register
def _copy(op: ptx.CopyAsync, program: Program) -> Step:
    require(op.size in (4, 8, 16), f"cp.async cannot copy {op.size} bytes")
    destination = program.address(op.destination, Space.SHARED, op.size)
    source, valid = program.address(op.source, Space.GLOBAL, op.size), program.read(op.valid_bytes)

    def step(file: File, group: Group) -> None:
        active, queues = group.active(), group.block.unit(_Queues)
        threads = group.threads[active]
        rows = group.block.shared.rows(destination(file)[active], op.size)
        sources, groups = source(file)[active], queues.committed[threads]
        queues.start(_Copies(op.size, threads, rows, sources, file[valid][active], groups))

    return step


@decode.register
def _commit(op: ptx.CopyAsyncCommit, program: Program) -> Step:
    def step(file: File, group: Group) -> None:
        group.block.unit(_Queues).committed[group.threads[group.active()]] += 1

    return step


@decode.register
def _wait(op: ptx.CopyAsyncWait, program: Program) -> Step:
    def step(file: File, group: Group) -> None:
        group.block.unit(_Queues).wait(group.threads[group.active()], op.pending)

    return step


@decode.register
def _arrive(op: ptx.CopyAsyncArrive, program: Program) -> Step:
    barrier = program.address(op.barrier, Space.SHARED, mbarriers.SIZE)

    def step(file: File, group: Group) -> None:
        for address, threads in group.split(barrier(file)):
            group.block.unit(_Queues).arrive(threads, address)

    return step
