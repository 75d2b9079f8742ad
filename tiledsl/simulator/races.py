"""Finds unordered accesses to one stretch of memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tiledsl.simulator.clocks import Clocks, Indices, Knowledge, Times
from tiledsl.simulator.faults import Kind, SimulationError

Flags = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
_LONGEST_BATCH = 128


class Access(NamedTuple):
    """Each of `threads` touches one aligned piece of `size` bytes. `rows` number the pieces."""

    threads: Indices
    rows: Indices
    size: int
    place: str


class Write(NamedTuple):
    access: Access
    old: Bytes
    new: Bytes


def _cells(rows: Indices, size: int, unit: int) -> Indices:
    """The pieces of `unit` bytes that those of `size` overlap, with a column for each of `rows`."""
    if size <= unit:
        return (rows if size == unit else rows // (unit // size))[None]
    return rows * (size // unit) + np.arange(size // unit)[:, None]


def _joined(accesses: list[Access]) -> tuple[Indices, Indices]:
    return np.concatenate([a.threads for a in accesses]), np.concatenate([a.rows for a in accesses])


class _Reads:
    """The last read of each piece of one size, by each warp."""

    def __init__(self, pieces: int, warps: int) -> None:
        self.agents = np.zeros((warps, pieces), np.int16)
        self.times = np.zeros((warps, pieces), np.int32)
        self.latest = np.zeros(warps, np.int32)


class Shadow:
    """The last write to each cell of `granule` bytes, and the last read by each warp or queue.

    Until a clock changes, the order of ordinary accesses decides nothing. So they are put off, and
    checked many at a time.
    """

    def __init__(self, name: str, memory: Bytes, granule: int, clocks: Clocks) -> None:
        self._name, self._memory, self._granule, self._clocks = name, memory, granule, clocks
        self._writer = np.zeros(len(memory) // granule, np.int16)
        self._written = np.zeros(len(memory) // granule, np.int32)
        self._reads: dict[int, _Reads] = {}
        self._queues: dict[tuple[int, int], Times] = {}
        self._new_reads: dict[int, list[Access]] = {}
        self._new_writes: dict[int, list[Write]] = {}

    def read(self, access: Access) -> None:
        self._put_off(self._new_reads.setdefault(access.size, []), access)

    def write(self, write: Write) -> None:
        """Threads that hold copies of an element may all store it, as long as they agree."""
        self._put_off(self._new_writes.setdefault(write.access.size, []), write)

    def write_in_any_order(self, access: Access) -> Flags:
        """Notes a write that may meet unordered ones, and says which of its rows do."""
        self._settle()
        threads, rows, size, _ = access
        knows, cells = self._clocks.each(threads), _cells(rows, size, self._granule)
        self._after_reads(knows, rows, size)
        met = knows.of(self._writer.take(cells)) < self._written.take(cells)
        self._writer[cells], self._written[cells] = threads, self._clocks.now
        return np.asarray(met[0] if len(met) == 1 else met.all(axis=0))

    def read_later(self, knows: Knowledge, rows: Indices, size: int, agent: int, time: int) -> None:
        """An engine behind a fence starts a read, which lasts until `agent` reaches `time`."""
        self._settle()
        self._after_writes(knows, rows, size, "read", fenced=True)
        if (agent, size) not in self._queues:
            self._queues[agent, size] = np.zeros(len(self._memory) // size, np.int32)
        self._queues[agent, size][rows] = time

    def write_later(
        self, knows: Knowledge, rows: Indices, size: int, agent: int, time: int, fenced: bool
    ) -> None:
        """A write starts, and lasts until `agent` reaches `time`."""
        self._settle()
        self._after_writes(knows, rows, size, "written", fenced)
        self._after_reads(knows, rows, size)
        if fenced:
            self._after_fenced_reads(knows, rows, size)
        self.stamp(rows, size, agent, time)

    def stamp(self, rows: Indices, size: int, agents: Indices | int, time: int) -> None:
        self._settle()
        cells = _cells(rows, size, self._granule)
        self._writer[cells], self._written[cells] = agents, time

    def _put_off(self, batch: list[Any], item: Access | Write) -> None:
        batch.append(item)
        if len(batch) == 1:
            self._clocks.before_change(self._settle)
        elif len(batch) == _LONGEST_BATCH:
            self._settle()

    def _settle(self) -> None:
        while self._new_reads:
            _, reads = self._new_reads.popitem()
            self._check(self._note_reads, reads, reads)
        while self._new_writes:
            _, writes = self._new_writes.popitem()
            self._check(self._note_writes, writes, [write.access for write in writes])

    def _check(self, note: Callable[[Any], None], batch: list[Any], accesses: list[Access]) -> None:
        try:
            note(batch)
        except _Conflict as error:
            ends = np.cumsum([len(access.rows) for access in accesses])
            access = accesses[int(np.searchsorted(ends, error.column, side="right"))]
            thread = _joined(accesses)[0][error.column]
            error.places.append(f"{access.place}, run by thread {thread}")
            raise

    def _note_reads(self, batch: list[Access]) -> None:
        clocks, size = self._clocks, batch[0].size
        threads, rows = _joined(batch)
        knows, pieces = clocks.each(threads), len(self._memory) // size
        self._after_writes(knows, rows, size, "read")
        if size not in self._reads:
            self._reads[size] = _Reads(pieces, clocks.threads // clocks.warp)
        reads, warps = self._reads[size], threads // clocks.warp
        agents, times = reads.agents.reshape(-1), reads.times.reshape(-1)
        places = warps * pieces + rows
        # A read takes the place of its warp's last one. Unless it follows that one, and no other
        # lane makes it too, the whole warp stands for them.
        several = knows.of(agents.take(places)) < times.take(places)
        agents[places] = threads
        several |= agents.take(places) != threads
        agents[places[several]] = clocks.first_warp + warps[several]
        times[places] = reads.latest[warps] = clocks.now

    def _note_writes(self, batch: list[Write]) -> None:
        clocks, size = self._clocks, batch[0].access.size
        threads, rows = _joined([write.access for write in batch])
        knows, cells = clocks.each(threads), _cells(rows, size, self._granule)
        self._after_reads(knows, rows, size)

        def differ(which: Flags, others: Callable[[], Bytes]) -> Flags:
            if not which.any():
                return which
            new = np.concatenate([write.new for write in batch])
            return np.asarray(which & (new != others()).any(axis=1))

        writers = self._writer.take(cells)
        unordered = knows.of(writers) < self._written.take(cells)
        wrong = differ(unordered, lambda: np.concatenate([write.old for write in batch]))
        wrong |= unordered & (writers >= clocks.threads)
        if not wrong.any():
            self._writer[cells], self._written[cells] = threads, clocks.now
            writers = self._writer.take(cells)
            wrong = differ(writers != threads, lambda: self._memory.reshape(-1, size)[rows])
        if wrong.any():
            self._report("race", wrong, rows, size, writers, "written with no order to a write")

    def _after_writes(
        self, knows: Knowledge, rows: Indices, size: int, verb: str, fenced: bool = False
    ) -> None:
        cells = _cells(rows, size, self._granule)
        writers = self._writer.take(cells)
        agents = self._clocks.fenced(writers) if fenced else writers
        wrong = knows.of(agents) < self._written.take(cells)
        if not np.count_nonzero(wrong):
            return
        if not fenced:
            self._report("race", wrong, rows, size, writers, f"{verb} with no order to a write")
        self._after_writes(knows, rows, size, verb)
        what = f"{verb} through the async proxy, with no fence after a write"
        self._report("proxy fence", wrong, rows, size, writers, what)

    def _after_reads(self, knows: Knowledge, rows: Indices, size: int) -> None:
        what = "written with no order to a read"
        for unit, reads in self._reads.items():
            warps, cells = np.flatnonzero(reads.latest), _cells(rows, size, unit)
            known = knows.of(self._clocks.first_warp + warps[:, None]).min(axis=1)
            for warp in warps[known < reads.latest[warps]]:
                readers = reads.agents[warp].take(cells)
                wrong = knows.of(readers) < reads.times[warp].take(cells)
                if np.count_nonzero(wrong):
                    self._report("race", wrong, rows, size, readers, what)
        for (agent, unit), times in self._queues.items():
            wrong = knows.of(agent) < times.take(_cells(rows, size, unit))
            if np.count_nonzero(wrong):
                self._report("race", wrong, rows, size, np.full(wrong.shape, agent), what)

    def _after_fenced_reads(self, knows: Knowledge, rows: Indices, size: int) -> None:
        """A load may still be reading after its warp has signalled, unless that has fenced it."""
        for unit, reads in self._reads.items():
            cells = _cells(rows, size, unit)
            for warp in np.flatnonzero(reads.latest).tolist():
                if (times := reads.times[warp].take(cells)).any():
                    readers = reads.agents[warp].take(cells)
                    wrong = knows.of(readers) < self._clocks.next_fence(warp, times)
                    if np.count_nonzero(wrong):
                        what = "written through the async proxy, with no fence after a read"
                        self._report("proxy fence", wrong, rows, size, readers, what)

    def _report(
        self, kind: Kind, wrong: Flags, rows: Indices, size: int, agents: NDArray[Any], what: str
    ) -> NoReturn:
        cell, column = np.argwhere(wrong)[0]
        byte = rows[column] * size + cell * size // len(wrong)
        other = self._clocks.name(int(agents[cell, column]))
        error = _Conflict(kind, f"byte {byte} of {self._name} is {what} by {other}")
        error.column = int(column)
        raise error


class _Conflict(SimulationError):
    column: int
    """Which of the rows that were checked together it is in."""
