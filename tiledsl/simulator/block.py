"""Runs one block: groups of lanes take turns, in a seeded random order."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tiledsl.codegen.gpu.lanes import Space
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import bool_
from tiledsl.simulator.clocks import Clocks, Indices
from tiledsl.simulator.faults import SimulationError
from tiledsl.simulator.memory import GlobalMemory, GlobalView, SharedMemory
from tiledsl.simulator.program import Mask, Program, Segment, describe, poison

GROUP = 128
"""The lanes that run as one vector."""
_LONGEST_TURN = 24
"""In segments."""
_ALL = slice(None)


@frozen()
class Grid:
    """What the blocks of one launch have in common."""

    program: Program
    blocks: int
    words: Sequence[int]
    memory: GlobalMemory
    random: random.Random


class Unit(Protocol):
    """A piece of hardware that holds state between the instructions of a block."""

    def finish(self) -> None:
        """Completes what is left when all threads have ended, or reports it."""


UnitT = TypeVar("UnitT", bound=Unit)


class Block:
    def __init__(self, grid: Grid, number: int) -> None:
        self.grid, self.number = grid, number
        self.threads = grid.program.launch.threads
        self.clocks = Clocks(self.threads, grid.program.warp, grid.program.fences)
        self._units: dict[object, Any] = {}

    @cached_property
    def shared(self) -> SharedMemory:
        program = self.grid.program
        granule = program.granules[Space.SHARED]
        return SharedMemory(program.launch.shared_bytes, granule, self.clocks)

    @cached_property
    def arrays(self) -> GlobalView:
        return GlobalView(self.grid.memory, self.grid.program.granules[Space.GLOBAL], self.clocks)

    def unit(self, kind: Callable[[Block], UnitT]) -> UnitT:
        """This block's one unit of a kind."""
        if kind not in self._units:
            self._units[kind] = kind(self)
        unit: UnitT = self._units[kind]
        return unit

    def run(self) -> None:
        groups = [Group(self, first) for first in range(0, self.threads, GROUP)]
        chance = self.grid.random
        while groups:
            chance.shuffle(groups)
            turn = chance.randint(1, _LONGEST_TURN)
            if not any(g.advance(turn) for g in groups) and not any(g.overtake() for g in groups):
                groups.sort(key=lambda group: group.first)
                waits = [f"\n  {wait}" for group in groups for wait in group.waits()]
                raise SimulationError("deadlock", "no thread can go on" + "".join(waits))
            groups = [group for group in groups if group.positions]
        self.clocks.settle()
        for unit in self._units.values():
            unit.finish()


class Group:
    """Consecutive threads with one register file.

    Lanes that diverge stand at different segments. The hindmost run first, so that they meet the
    others again as soon as they can.
    """

    def __init__(self, block: Block, first: int) -> None:
        self.block, self.first = block, first
        self.width = min(GROUP, block.threads - first)
        self.threads = np.arange(first, first + self.width)
        self.mask: Mask | None = None
        """The lanes that are running. None stands for all."""
        self.positions: dict[int, Mask | None] = {0: None}
        self._segments = block.grid.program.segments
        self._file = block.grid.program.fresh_file(self.width)

    def active(self, when: int | None = None) -> slice | Indices:
        """The running lanes for which the register `when` holds, as an index."""
        mask = self.mask
        if when is not None:
            mask = self._file[when] if mask is None else mask & self._file[when]
        if mask is None:
            return _ALL
        lanes = mask.nonzero()[0]
        return _ALL if len(lanes) == self.width else lanes

    def split(self, keys: Indices, when: int | None = None) -> Iterator[tuple[int, Indices]]:
        """Each value of `keys` among the active lanes, with the threads that have it."""
        lanes = self.active(when)
        keys, threads = keys[lanes], self.threads[lanes]
        while len(keys):
            other = keys != keys[0]
            if not np.count_nonzero(other):
                yield int(keys[0]), threads
                return
            yield int(keys[0]), threads[~other]
            keys, threads = keys[other], threads[other]

    def advance(self, turn: int) -> bool:
        """Runs the hindmost lanes for a turn, and says whether they moved at all."""
        for done in range(turn):
            if not self.positions or not self._run(min(self.positions)):
                return done > 0
        return True

    def overtake(self) -> bool:
        """Moves lanes that are ahead of waiting ones, which may be waiting for just that."""
        return any(self._run(position) for position in sorted(self.positions)[1:])

    def waits(self) -> Iterator[str]:
        for position, mask in sorted(self.positions.items()):
            self.mask = mask
            segment, threads = self._segments[position], self.threads[self.active()]
            if segment.gate is not None:
                who = f"{len(threads)} threads from {threads[0]} on"
                yield f"{who} wait {segment.gate.reason(self._file, self)} ({segment.gate_place})"

    def _run(self, position: int) -> bool:
        segment = self._segments[position]
        self.mask = self.positions[position]
        waiting = None
        if segment.gate is not None:
            try:
                passing = segment.gate.passing(self._file, self)
            except SimulationError as error:
                error.places = error.places or [segment.gate_place]
                raise
            if passing is False:
                return False
            if passing is not True:
                going, waiting = self._divide(passing)
                if going is False:
                    return False
                self.mask = going
        del self.positions[position]
        if waiting is not None:
            self._move(waiting, position)
        self._execute(segment)
        self._leave(segment)
        return True

    def _execute(self, segment: Segment) -> None:
        file, mask = self._file, self.mask
        kept = () if mask is None else [(slot, file[slot]) for slot in segment.escaping]
        try:
            for step in segment.steps:
                step(file, self)
        except SimulationError as error:
            place = describe(*segment.places[segment.steps.index(step)])
            # An access that was checked late has already said where it was.
            error.places = error.places or [f"{place}, run by the threads from {self.first} on"]
            raise
        for slot, old in kept:
            if old is not None and mask is not None:
                file[slot] = np.where(mask, file[slot], old)

    def _leave(self, segment: Segment) -> None:
        if segment.condition is None:
            self._move(self.mask, segment.following)
            return
        condition = self._file[segment.condition]
        if condition is poison(bool_, self.width):
            raise SimulationError("undefined", "a branch on a variable that was never written")
        taken, rest = self._divide(condition)
        if taken is not False:
            self._move(taken, segment.following)
        if taken is False or rest is not None:
            self._move(self.mask if rest is None else rest, segment.otherwise)

    def _divide(self, condition: NDArray[Any]) -> tuple[Any, Mask | None]:
        """The running lanes where `condition` holds, or False; and the others, if both exist."""
        mask = self.mask
        chosen = condition if mask is None else condition & mask
        count = np.count_nonzero(chosen)
        if count == 0:
            return False, None
        if count == (self.width if mask is None else np.count_nonzero(mask)):
            return mask, None
        return chosen, ~chosen if mask is None else mask & ~chosen

    def _move(self, mask: Mask | None, position: int) -> None:
        if position == len(self._segments):
            return
        present = self.positions.get(position)
        if present is not None and mask is not None:
            mask = mask | present
            if mask.all():
                mask = None
        self.positions[position] = mask
