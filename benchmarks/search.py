"""Finds the fastest of all the schedules that the compiler considers for a call."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import KernelError
from tiledsl.capability.threads import usable_threads

Maker = Callable[[], Case]
"""Builds a case whose contender is a `gpu.Call`. It must survive pickling."""
_FINALISTS = 3


_SPAWN = multiprocessing.get_context("spawn")
_WORKERS = min(usable_threads(), 16)
_meeting: list[Any] = []


@cache
def _pool() -> ProcessPoolExecutor:
    shared = _SPAWN.Barrier(_WORKERS), _SPAWN.Lock()
    return ProcessPoolExecutor(_WORKERS, _SPAWN, _meet, shared)


def _meet(*shared: Any) -> None:
    _meeting.extend(shared)


def _call(make: Maker) -> gpu.Call:
    call = make().ours
    assert isinstance(call, gpu.Call)
    return call


def _screen(make: Maker, share: int) -> list[tuple[float, dict[str, int]]]:
    """Runs in a worker. All compile their share at once, and then time it in turn."""
    (everyone, turn), ready = _meeting, []
    # A worker that fails must still come to the barrier, or the others would wait for ever.
    try:
        gpu.torch.cuda.empty_cache()
        call = _call(make)
        for pins in call.schedules()[share::_WORKERS]:
            with suppress(KernelError):
                # The first two calls of a kernel load its code, and then its launcher.
                (pinned := call.pinned(pins))(), pinned()
                ready.append((pinned, pins))
        gpu.median_seconds(call, 1)
    finally:
        everyone.wait()
    with turn:
        return [(gpu.median_seconds(pinned, 3), pins) for pinned, pins in ready]


def against_search(make: Maker) -> Case:
    """The case with the search's best few as its peers."""
    shares = _pool().map(_screen, [make] * _WORKERS, range(_WORKERS))
    timed, case = sorted(chain.from_iterable(shares), key=itemgetter(0)), make()
    assert isinstance(case.ours, gpu.Call)
    finalists = {str(pins): case.ours.pinned(pins) for _, pins in timed[:_FINALISTS]}
    return replace(case, name=f"{case.name} ({len(timed)})", peers=finalists)
