"""How a row is measured.

Every figure is a speed ratio: the fastest peer's time over ours. A case's result is checked first.
Its contenders then take turns for several rounds in one process, and each one's median counts. A
row's figure is the geometric mean over its cases.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

Contender = Callable[[], object]
Timer = Callable[[Contender], float]
"""Gives the seconds that one call takes, in one round."""

OURS = "tiledsl"
LEAST_SHARE = 0.8
"""No case may fall under this share of its row's required figure."""


@dataclass(frozen=True)
class Case:
    name: str
    ours: Contender
    peers: Mapping[str, Contender]
    check: Callable[[Any], None]
    """Raises unless what `ours` returned agrees with a more precise reference."""
    flops: float = 0
    notes: Mapping[str, float] = field(default_factory=dict)
    """Other figures, which are shown beside its times."""


@dataclass(frozen=True)
class HostTimer:
    """Times by the wall clock, for work that is done when the call returns."""

    seconds: float = 0.04
    """How long each round repeats a call for."""

    def __call__(self, contender: Contender) -> float:
        self._rest()
        calls = 1
        # The shorter runs warm up the threads, the caches and the core's clock.
        while (spent := self._time(contender, calls)) < self.seconds / 2:
            calls *= 2
        return self._time(contender, calls) / calls if spent < 2 * self.seconds else spent / calls

    @staticmethod
    def _rest() -> None:
        """Waits, for half a second at most, until the threads of the contender before sleep."""
        nap = 0.02
        for _ in range(25):
            before = time.process_time()
            time.sleep(nap)
            if time.process_time() - before < 0.75 * nap:
                return

    @staticmethod
    def _time(contender: Contender, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            contender()
        return time.perf_counter() - start


@dataclass(frozen=True)
class Row:
    title: str
    must: float
    goal: float
    cases: Callable[[], Iterable[Case]]
    timer: Timer = HostTimer()
    threaded: bool = False
    """Whether it is measured with one thread and again with all cores."""
    unavailable: Callable[[], str | None] = lambda: None
    """Why this machine cannot run it, if it cannot."""


@dataclass(frozen=True)
class Timing:
    case: str
    seconds: Mapping[str, float]
    flops: float
    predicted: float | None = None
    """What the compiler expected of ours, if the contender can say."""
    notes: Mapping[str, float] = field(default_factory=dict)

    @property
    def peer(self) -> str:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.peer] / self.seconds[OURS]


def measure(case: Case, timer: Timer, rounds: int) -> Timing:
    case.check(case.ours())
    for peer in case.peers.values():
        peer()
    contenders = {OURS: case.ours, **case.peers}
    samples = [{name: timer(call) for name, call in contenders.items()} for _ in range(rounds)]
    medians = {name: statistics.median(sample[name] for sample in samples) for name in contenders}
    predicted = getattr(case.ours, "predicted_seconds", lambda: None)()
    return Timing(case.name, medians, case.flops, predicted, case.notes)


def summary(row: Row, timings: Iterable[Timing]) -> dict[str, Any]:
    """A row's results, as JSON."""
    cases = [{**asdict(timing), "ratio": timing.ratio, "peer": timing.peer} for timing in timings]
    ratios: list[Any] = [case["ratio"] for case in cases]
    figure = statistics.geometric_mean(ratios)
    met = figure >= row.must and min(ratios) >= LEAST_SHARE * row.must
    targets = {"must": row.must, "goal": row.goal}
    return {"title": row.title, "figure": figure, **targets, "met": met, "cases": cases}
