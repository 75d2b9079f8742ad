"""Finds unordered accesses to one stretch of memory."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tiledsl.simulator.clocks import Clocks, Indices, Knowledge, Times
from tiledsl.simulator.faults import Kind, SimulationError

Flags = NDArray[np.bool_]


class Shadow:
    """For each cell of `granule` bytes: its last write, and the last read by each warp or queue.

    An access is a list of `rows`, each the number of an aligned piece of `size` bytes.
    """

    def __init__(self, name: str, length: int, granule: int, clocks: Clocks) -> None:
        self._name, self._granule, self._clocks = name, granule, clocks
        self._cells = length // granule
        warps = clocks.threads // clocks.warp
        self._writer = np.zeros(self._cells, np.int16)
        self._written = np.zeros(self._cells, np.int32)
        self._reader = np.zeros((warps, self._cells), np.int16)
        self._read = np.zeros((warps, self._cells), np.int32)
        self._last_read = np.zeros(warps, np.int32)
        self._queues: dict[int, Times] = {}

    def read(self, threads: Indices, rows: Indices, size: int) -> None:
        """Each of `threads` reads one row."""
        clocks = self._clocks
        knows = clocks.each(threads)
        self._after_writes(knows, rows, size, "read")
        warps = threads // clocks.warp
        places = rows + warps * (self._cells * self._granule // size)
        reader, read = self._pieces(self._reader, size), self._pieces(self._read, size)
        # A read takes the place of its warp's last one. Unless it follows that one, and no other
        # lane makes it too, the whole warp stands for them.
        follows = knows.of(reader.take(places, axis=0)) >= read.take(places, axis=0)
        reader[places] = threads[:, None]
        shared = ~follows | (reader.take(places, axis=0) != threads[:, None])
        if shared.any():
            lanes, cells = shared.nonzero()
            reader[places[lanes], cells] = clocks.first_warp + warps[lanes]
        read[places] = clocks.now
        self._last_read[warps] = clocks.now

    def write(self, threads: Indices, rows: Indices, size: int, changes: Flags | None) -> None:
        """Each of `threads` writes one row.

        Threads that hold copies of an element may all store it, so a row may meet an unordered
        write by another thread if it `changes` nothing.
        """
        knows = self._clocks.each(threads)
        self._after_writes(knows, rows, size, "written", changes)
        self._after_reads(knows, rows, size)
        self.stamp(rows, size, threads[:, None], self._clocks.now)

    def write_in_any_order(self, threads: Indices, rows: Indices, size: int) -> Flags:
        """As `write`, where unordered writes are allowed. Says which rows meet one."""
        knows = self._clocks.each(threads)
        self._after_reads(knows, rows, size)
        writers, times = self._last_writes(rows, size)
        self.stamp(rows, size, threads[:, None], self._clocks.now)
        return np.asarray((knows.of(writers) < times).all(axis=1))

    def read_later(self, knows: Knowledge, rows: Indices, size: int, agent: int, time: int) -> None:
        """An engine behind a fence starts a read, which lasts until `agent` reaches `time`."""
        self._after_fenced_writes(knows, rows, size, "read")
        if agent not in self._queues:
            self._queues[agent] = np.zeros(self._cells, np.int32)
        self._pieces(self._queues[agent], size)[rows] = time

    def write_later(
        self, knows: Knowledge, rows: Indices, size: int, agent: int, time: int, fenced: bool
    ) -> None:
        """A write starts, and lasts until `agent` reaches `time`."""
        check = self._after_fenced_writes if fenced else self._after_writes
        check(knows, rows, size, "written")
        self._after_reads(knows, rows, size)
        self.stamp(rows, size, agent, time)

    def stamp(self, rows: Indices, size: int, agents: Indices | int, time: int) -> None:
        self._pieces(self._writer, size)[rows] = agents
        self._pieces(self._written, size)[rows] = time

    def _pieces(self, cells: NDArray[Any], size: int) -> NDArray[Any]:
        return cells.reshape(-1, size // self._granule)

    def _last_writes(self, rows: Indices, size: int) -> tuple[NDArray[np.int16], Times]:
        writer, written = self._pieces(self._writer, size), self._pieces(self._written, size)
        return writer.take(rows, axis=0), written.take(rows, axis=0)

    def _after_writes(
        self, knows: Knowledge, rows: Indices, size: int, verb: str, changes: Flags | None = None
    ) -> None:
        writers, times = self._last_writes(rows, size)
        unordered = knows.of(writers) < times
        if changes is not None:
            unordered &= changes[:, None] | (writers >= self._clocks.threads)
        if unordered.any():
            self._report("race", unordered, rows, size, writers, f"{verb} with no order to a write")

    def _after_fenced_writes(self, knows: Knowledge, rows: Indices, size: int, verb: str) -> None:
        writers, times = self._last_writes(rows, size)
        unfenced = knows.of(self._clocks.fenced(writers)) < times
        if unfenced.any():
            self._after_writes(knows, rows, size, verb)
            what = f"{verb} through the async proxy, with no fence after a write"
            self._report("proxy fence", unfenced, rows, size, writers, what)

    def _after_reads(self, knows: Knowledge, rows: Indices, size: int) -> None:
        what = "written with no order to a read"
        warps = np.arange(len(self._last_read))
        behind = knows.of(self._clocks.first_warp + warps[None, :]) < self._last_read
        for warp in np.flatnonzero(behind.any(axis=0)):
            readers = self._pieces(self._reader[warp], size).take(rows, axis=0)
            unordered = knows.of(readers) < self._pieces(self._read[warp], size).take(rows, axis=0)
            if unordered.any():
                self._report("race", unordered, rows, size, readers, what)
        for agent, read in self._queues.items():
            unordered = knows.of(agent) < self._pieces(read, size).take(rows, axis=0)
            if unordered.any():
                self._report("race", unordered, rows, size, np.full(unordered.shape, agent), what)

    def _report(
        self, kind: Kind, wrong: Flags, rows: Indices, size: int, agents: NDArray[Any], what: str
    ) -> NoReturn:
        row, cell = np.argwhere(wrong)[0]
        byte = rows[row] * size + cell * self._granule
        other = self._clocks.name(int(agents[row, cell]))
        raise SimulationError(kind, f"byte {byte} of {self._name} is {what} by {other}")
