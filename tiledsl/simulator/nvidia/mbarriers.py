"""Barriers in shared memory, which count threads and bytes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tiledsl.codegen.gpu.lanes import Space
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.forks import cached_property
from tiledsl.simulator.barriers import Phases
from tiledsl.simulator.block import Block, Group
from tiledsl.simulator.clocks import NEVER, Indices
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.program import File, Gate, Mask, Program, Step, decode

SIZE = 8
_MOST = 2**20 - 1
"""The greatest count of arrivals, and of bytes."""


class Mbarrier:
    """Its time is 1 once it is set up, and one more for each phase that is over."""

    def __init__(self, address: int, arrivals: int, block: Block) -> None:
        self.phases = Phases(f"the mbarrier at {address}", block.clocks)
        self.phases.complete()
        self._clocks, self._has_thread_copies = block.clocks, False
        self._arrivals = self._missing = arrivals
        self._expected_bytes = self._copied_bytes = 0
        self.copies: list[Callable[[], None]] = []
        """They land only when a thread waits for them."""

    def arrive(self, threads: Indices, expect_bytes: int) -> None:
        self.phases.arrive(threads)
        self._count(threads, expect_bytes)

    def arrive_after_copies(self, threads: Indices) -> tuple[int, int]:
        """Gives the agent and time of the `cp.async` copies that the open phase now waits for."""
        self.phases.arrive(threads, releases=False)
        self._count(threads, 0)
        self._has_thread_copies = True
        return self._copier, self.phases.time + 1

    @cached_property
    def _copier(self) -> int:
        return self._clocks.new_agent(f"a cp.async toward {self.phases.name}", needs_fence=True)

    def _count(self, threads: Indices, expect_bytes: int) -> None:
        self._missing -= len(threads)
        self._expected_bytes += expect_bytes * len(threads)
        if self._missing < 0:
            message = f"{self.phases.name} gets more than its {self._arrivals} arrivals in a phase"
            raise SimulationError("barrier", message)
        require(self._expected_bytes <= _MOST, "an mbarrier cannot count so many bytes")

    def signal(self, thread: Indices, size: int, land: Callable[[], None]) -> None:
        """Counts a copy of `size` bytes toward the open phase."""
        self.phases.arrive(thread)
        self._copied_bytes += size
        self.copies.append(land)

    def is_past(self, parity: int) -> bool:
        if self._missing == 0 and self._copied_bytes == self._expected_bytes:
            for land in self.copies:
                land()
            self.phases.complete()
            if self._has_thread_copies:
                self.phases.past[self._copier] = self.phases.time
            self._missing, self.copies = self._arrivals, []
            self._expected_bytes = self._copied_bytes = 0
        return self.phases.time % 2 == parity

    def __str__(self) -> str:
        return (
            f"{self.phases.name}, whose phase {self.phases.time - 1} lacks {self._missing} of "
            f"{self._arrivals} arrivals and has {self._copied_bytes} of "
            f"{self._expected_bytes} bytes"
        )


class Mbarriers:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._barriers: dict[int, Mbarrier] = {}
        self._setup = block.clocks.new_agent("the setup of an mbarrier")

    def set_up(self, address: int, arrivals: int, threads: Indices) -> None:
        block = self._block
        rows = block.shared.rows(np.array([address]), SIZE)
        knows = block.clocks.one(int(threads[0]))
        # No access to these bytes as data is ever in order.
        block.shared.shadow.write_later(knows, rows, SIZE, self._setup, NEVER, fenced=False)
        self._barriers[address] = barrier = Mbarrier(address, arrivals, block)
        block.clocks.learn(threads[:1], barrier.phases.agent, barrier.phases.time)

    def at(self, address: int) -> Mbarrier:
        if address not in self._barriers:
            raise SimulationError("barrier", f"no mbarrier has been set up at {address}")
        return self._barriers[address]

    def wait(self, address: int, parity: int, threads: Indices) -> bool:
        barrier, clocks = self.at(address), self._block.clocks
        if not barrier.is_past(parity):
            return False
        phases = barrier.phases
        known = clocks.least(threads, phases.agent)
        # A parity names a phase only for a thread that knows the one before it to be over.
        if known < max(phases.time - 1, 1):
            message = f"nothing orders this wait after the setup or last phase of {phases.name}"
            raise SimulationError("barrier", message)
        if known < phases.time:
            clocks.acquire(threads, phases.past)
        return True

    def finish(self) -> None:
        for barrier in self._barriers.values():
            if barrier.copies:
                message = f"the block ends before any thread has waited for the copies to {barrier}"
                raise SimulationError("in flight", message)


@decode.register
def _elect(op: ptx.Elect, program: Program) -> Step:
    warp = program.warp
    program.converge(warp)
    result = program.write(op.result)

    def step(file: File, group: Group) -> None:
        file[result] = group.threads % warp == warp - 1

    return step


@decode.register
def _init(op: ptx.MbarrierInit, program: Program) -> Step:
    require(1 <= op.arrivals <= _MOST, f"an mbarrier cannot count {op.arrivals} arrivals")
    address = program.address(op.barrier, Space.SHARED, SIZE)

    def step(file: File, group: Group) -> None:
        for place, threads in group.split(address(file)):
            group.block.unit(Mbarriers).set_up(place, op.arrivals, threads)

    return step


@decode.register
def _arrive(op: ptx.MbarrierArrive, program: Program) -> Step:
    address, when = program.address(op.barrier, Space.SHARED, SIZE), program.predicate(op.when)

    def step(file: File, group: Group) -> None:
        for place, threads in group.split(address(file), when):
            group.block.unit(Mbarriers).at(place).arrive(threads, op.expect_bytes)

    return step


@decode.register
def _wait(op: ptx.MbarrierWait, program: Program) -> None:
    def passing(file: File, group: Group) -> Mask:
        passed, barriers = np.zeros(group.width, np.bool_), group.block.unit(Mbarriers)
        require(not np.count_nonzero(file[parity][group.active()] >> 1), "a parity is 0 or 1")
        for key, threads in group.split(2 * address(file) + (file[parity] & 1)):
            if barriers.wait(key >> 1, key & 1, threads):
                passed[threads - group.first] = True
        return passed

    def reason(file: File, group: Group) -> str:
        place, wanted = (int(x[group.active()][0]) for x in (address(file), file[parity]))
        return f"for parity {wanted} of {group.block.unit(Mbarriers).at(place)}"

    program.wait(Gate(passing, reason))
    address, parity = program.address(op.barrier, Space.SHARED, SIZE), program.read(op.parity)
