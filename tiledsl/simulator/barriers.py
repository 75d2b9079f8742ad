"""Barriers of a block and of a warp."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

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
        # A thread that cannot know the last round to be over might as well have fallen into it.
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


class Meeting:
    """A barrier that counts threads."""

    def __init__(self, name: str, clocks: Clocks) -> None:
        self._phases, self._clocks = Phases(name, clocks), clocks
        self._expected = self._arrived = 0
        self._waiting: list[Indices] = []
        self.free = np.ones(clocks.threads, np.bool_)
        """The threads that are not waiting here."""

    def arrive(self, threads: Indices, expected: int, wait: bool) -> None:
        name = self._phases.name
        if self._arrived and self._expected != expected:
            message = f"{name} is for {self._expected} threads and for {expected}"
            raise SimulationError("barrier", message)
        self._expected = expected
        self._arrived += len(threads)
        if self._arrived > expected:
            message = f"{self._arrived} threads come to {name}, which is for {expected}"
            raise SimulationError("barrier", message)
        self._phases.arrive(threads)
        if wait:
            self._waiting.append(threads)
            self.free[threads] = False
        if self._arrived == expected:
            self._phases.complete()
            for waiting in self._waiting:
                self._clocks.acquire(waiting, self._phases.past)
                self.free[waiting] = True
            self._arrived, self._waiting = 0, []

    def __str__(self) -> str:
        return f"{self._phases.name}, which {self._arrived} of {self._expected} have reached"


class Meetings:
    def __init__(self, block: Block) -> None:
        self._clocks = block.clocks
        self._meetings: dict[str, Meeting] = {}

    def __getitem__(self, name: str) -> Meeting:
        if name not in self._meetings:
            self._meetings[name] = Meeting(name, self._clocks)
        return self._meetings[name]

    def finish(self) -> None:
        """Arrivals that nobody waits for do no harm."""


def meet(
    program: Program,
    find: Callable[[File, Group], Iterable[tuple[Meeting, Indices]]],
    expected: int,
    wait: bool,
) -> None:
    """Decodes a barrier. `find` says which the running threads come to."""

    def arrive(file: File, group: Group) -> None:
        for meeting, threads in find(file, group):
            meeting.arrive(threads, expected, wait)

    def passing(file: File, group: Group) -> Mask:
        passed = np.zeros(group.width, np.bool_)
        for meeting, threads in find(file, group):
            passed[threads - group.first] = meeting.free[threads]
        return passed

    program.add(arrive)
    if wait:
        program.wait(Gate(passing, lambda *state: f"at {next(iter(find(*state)))[0]}"))


@decode.register
def _barrier(op: lanes.Barrier, program: Program) -> None:
    warp = program.warp
    require(op.threads > 0 and op.threads % warp == 0, "a barrier counts whole warps")
    program.converge(warp)
    number = program.read(op.number)

    def find(file: File, group: Group) -> Iterator[tuple[Meeting, Indices]]:
        for which, threads in group.split(file[number]):
            require(0 <= which < BARRIERS, "a block has only 16 barriers")
            require(len(threads) % warp == 0, "a warp's lanes name different barriers")
            yield group.block.unit(Meetings)[f"barrier {which}"], threads

    meet(program, find, op.threads, op.wait)
    # The wait is in the next segment, and reads the number again.
    program.read(op.number)


@decode.register
def _warp_barrier(op: lanes.WarpBarrier, program: Program) -> Step:
    program.converge(program.warp)

    def step(file: File, group: Group) -> None:
        clocks = group.block.clocks
        for warp in group.threads[group.active()].reshape(-1, clocks.warp):
            clocks.acquire(warp, clocks.join([clocks.release(warp)]))

    return step
