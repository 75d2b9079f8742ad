"""Happens-before, as one vector clock for each thread.

An agent is whatever touches memory or completes in order: a thread, a barrier, a queue of
asynchronous work. An access is stamped with its agent and that agent's time. It is ordered before
whatever a thread does once the thread's clock for that agent has reached the stamp. So a race shows
in every interleaving, and the lanes of a group can run in lockstep without hiding one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Times = NDArray[np.int32]
NEVER = np.iinfo(np.int32).max
_SPARE_AGENTS = 32


@dataclass(frozen=True, slots=True)
class Knowledge:
    """The clocks of those who make an access: one for each of its rows, or one for all."""

    times: Times
    starts: Indices | int
    """Where each clock begins in `times`."""

    def of(self, agents: NDArray[np.integer] | int) -> Times:
        return self.times.take(agents + self.starts)


class Clocks:
    """Agents are numbered: threads, their fenced accesses if any, whole warps, then the rest."""

    def __init__(self, threads: int, warp: int, fences: bool) -> None:
        self.threads, self.warp = threads, warp
        self.now = 1
        """The time of all threads."""
        self.first_warp = 2 * threads if fences else threads
        self._names = [f"several lanes of warp {number}" for number in range(threads // warp)]
        self._known = np.zeros((threads, self.first_warp + len(self._names)), np.int32)
        np.fill_diagonal(self._known, NEVER)
        self._twins = np.arange(self._known.shape[1])
        """For each agent, the one that stands for its writes once they are fenced."""
        self._twins[:threads] += threads * fences
        self._fences: list[list[int]] = [[] for _ in self._names]
        """For each warp, the times at which all its lanes ran a fence."""
        self._common: dict[int, Knowledge] = {}
        self._unsettled: dict[Callable[[], None], None] = {}

    def before_change(self, check: Callable[[], None]) -> None:
        """Has `check` called, once, while all clocks still read as they do now."""
        self._unsettled[check] = None

    def settle(self) -> None:
        while self._unsettled:
            self._unsettled.popitem()[0]()

    def new_agent(self, name: str, needs_fence: bool = False) -> int:
        agent = self.first_warp + len(self._names)
        self._names.append(name)
        if agent == self._known.shape[1]:
            self._known = np.pad(self._known, ((0, 0), (0, _SPARE_AGENTS)))
            self._twins = np.append(self._twins, np.arange(agent, agent + _SPARE_AGENTS))
            self._common.clear()
        if needs_fence:
            twin = self.new_agent(name)
            self._twins[agent] = twin
        return agent

    def name(self, agent: int) -> str:
        return f"thread {agent}" if agent < self.threads else self._names[agent - self.first_warp]

    def each(self, threads: Indices) -> Knowledge:
        return Knowledge(self._known.reshape(-1), threads * self._known.shape[1])

    def one(self, thread: int) -> Knowledge:
        return Knowledge(self._known[thread], 0)

    def common(self, group: Indices) -> Knowledge:
        """What all the threads of a group know."""
        first = int(group[0])
        if first not in self._common:
            self._common[first] = Knowledge(self._known[_rows(group)].min(axis=0), 0)
        return self._common[first]

    def least(self, threads: Indices, agent: int) -> int:
        """The time of `agent` that all of `threads` know."""
        return int(self._known[_rows(threads), agent].min())

    def release(self, threads: Indices) -> Times:
        """All that `threads` have done or know of."""
        self.settle()
        past: Times = self._known[_rows(threads)].max(axis=0)
        past[threads] = self.now
        self.now += 1
        return past

    def join(self, pasts: Sequence[Times]) -> Times:
        joined = np.zeros(self._known.shape[1], np.int32)
        for past in pasts:
            np.maximum(joined[: len(past)], past, out=joined[: len(past)])
        warps = joined[: self.threads].reshape(-1, self.warp).min(axis=1)
        joined[self.first_warp : self.first_warp + len(warps)] = warps
        return joined

    def acquire(self, threads: Indices, past: Times) -> None:
        self.settle()
        rows = _rows(threads)
        known = self._known[rows, : len(past)]
        np.maximum(known, past, out=known)
        if not isinstance(rows, slice):
            self._known[rows, : len(past)] = known
        self._common.clear()

    def learn(self, threads: Indices, agent: int, time: int) -> None:
        """`threads` have seen `agent` reach `time`."""
        self.settle()
        rows = _rows(threads)
        self._known[rows, agent] = np.maximum(self._known[rows, agent], time)
        self._common.clear()

    def fence(self, threads: Indices) -> None:
        """Shows the writes that `threads` know of to the engines that need a fence."""
        self.settle()
        rows, count = _rows(threads), self.threads
        self._known[rows, count : 2 * count] = self._known[rows, :count]
        self._known[threads, count + threads] = self.now
        for warp in np.flatnonzero(np.bincount(threads // self.warp) == self.warp):
            self._fences[warp].append(self.now)
        for agent in np.flatnonzero(self._twins != np.arange(len(self._twins)))[count:]:
            self._known[rows, self._twins[agent]] = self._known[rows, agent]
        self.now += 1
        self._common.clear()

    def next_fence(self, warp: int, times: Times) -> Times:
        """When a warp first ran a fence after each of these accesses. Time 0 is no access."""
        fences = np.array([0, *self._fences[warp], NEVER], np.int32)
        return fences.take(np.searchsorted(fences, times))

    def fenced(self, agents: NDArray[np.int16]) -> Indices:
        return self._twins.take(agents)


def _rows(threads: Indices) -> slice | Indices:
    """A slice, which NumPy need not copy, if the ascending `threads` are consecutive."""
    first, last = int(threads[0]), int(threads[-1])
    return slice(first, last + 1) if last - first + 1 == len(threads) else threads
