"""Barriers of a block and of a warp."""

from __future__ import annotations

import numpy as np

from tiledsl.codegen.gpu import lanes
from tiledsl.simulator.block import Block, Group
from tiledsl.simulator.clocks import Clocks, Indices, Times
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.program import File, Gate, Mask, Program, Step, decode

BARRIERS = 16


class Phases:
    """The rounds of one barrier. Its time is the number of the round that is open."""

    def __init__(self, name: str, clocks: Clocks) -> None:
        self.name, self._clocks = name, clocks
        self.agent = clocks.new_agent(name)
        self.time = 0
        self.past = clocks.join([])
        """All that came before the last round ended."""
        self._arrived: list[Times] = []

    def arrive(self, threads: Indices, releases: bool = True) -> None:
        """An arrival that `releases` no ordinary access still passes on the waits before it."""
        # A thread that cannot know that the last round is over might as well have fallen into it.
        if self._clocks.least(threads, self.agent) < self.time:
            message = f"nothing orders this use of {self.name} after its last phase or its setup"
            raise SimulationError("barrier", message)
        past = self._clocks.release(threads)
        if not releases:
            past[: self._clocks.first_warp] = 0
        self._arrived.append(past)

    def complete(self) -> None:
        self.time += 1
        self.past = self._clocks.join(self._arrived)
        self.past[self.agent] = self.time
        self._arrived = []


class _Barrier:
    def __init__(self, number: int, clocks: Clocks) -> None:
        self.phases = Phases(f"barrier {number}", clocks)
        self.expected = self.arrived = 0
        self.waiting: list[Indices] = []


class _Barriers:
    def __init__(self, block: Block) -> None:
        self._clocks = block.clocks
        self._barriers: dict[int, _Barrier] = {}
        self.free = np.ones(block.threads, np.bool_)

    def arrive(self, number: int, threads: Indices, op: lanes.Barrier) -> None:
        require(0 <= number < BARRIERS, f"there is no barrier {number}")
        require(len(threads) % self._clocks.warp == 0, "a warp's lanes name different barriers")
        if number not in self._barriers:
            self._barriers[number] = _Barrier(number, self._clocks)
        barrier = self._barriers[number]
        if barrier.arrived and barrier.expected != op.threads:
            message = f"barrier {number} is for {barrier.expected} threads and for {op.threads}"
            raise SimulationError("barrier", message)
        barrier.expected = op.threads
        barrier.arrived += len(threads)
        if barrier.arrived > op.threads:
            message = f"{barrier.arrived} threads come to barrier {number}, made for {op.threads}"
            raise SimulationError("barrier", message)
        barrier.phases.arrive(threads)
        if op.wait:
            barrier.waiting.append(threads)
            self.free[threads] = False
        if barrier.arrived == op.threads:
            barrier.phases.complete()
            for waiting in barrier.waiting:
                self._clocks.acquire(waiting, barrier.phases.past)
                self.free[waiting] = True
            barrier.arrived, barrier.waiting = 0, []

    def describe(self, number: int) -> str:
        barrier = self._barriers[number]
        return f"at barrier {number}, which {barrier.arrived} of {barrier.expected} have reached"

    def finish(self) -> None:
        """Arrivals that nobody waits for do no harm."""


@decode.register
def _barrier(op: lanes.Barrier, program: Program) -> None:
    require(op.threads > 0 and op.threads % program.warp == 0, "a barrier counts whole warps")
    program.converge(program.warp)
    number = program.read(op.number)

    def arrive(file: File, group: Group) -> None:
        for which, threads in group.split(file[number]):
            group.block.unit(_Barriers).arrive(which, threads, op)

    def passing(file: File, group: Group) -> Mask:
        return group.block.unit(_Barriers).free[group.threads]

    def reason(file: File, group: Group) -> str:
        return group.block.unit(_Barriers).describe(int(file[number][group.active()][0]))

    program.add(arrive)
    if op.wait:
        program.wait(Gate(passing, reason))
        program.read(op.number)


@decode.register
def _warp_barrier(op: lanes.WarpBarrier, program: Program) -> Step:
    program.converge(program.warp)

    def step(file: File, group: Group) -> None:
        clocks = group.block.clocks
        for warp in group.threads[group.active()].reshape(-1, clocks.warp):
            clocks.acquire(warp, clocks.join([clocks.release(warp)]))

    return step
