"""Finds the fastest of all the schedules that the compiler considers for a call."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import KernelError

Maker = Callable[[], Case]
"""Builds a case whose contender is a `gpu.Call`. It must survive pickling."""
_FINALISTS = 3


@cache
def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def _call(make: Maker) -> gpu.Call:
    call = make().ours
    assert isinstance(call, gpu.Call)
    return call


def _compiles(make: Maker, options: Sequence[dict[str, int]]) -> list[dict[str, int]]:
    """Runs in a worker, to fill our cache and the driver's."""
    call, kept = _call(make), []
    for pins in options:
        try:
            call.pinned(pins)()
        except KernelError:
            continue
        kept.append(pins)
    gpu.torch.cuda.synchronize()
    return kept


def against_search(make: Maker) -> Case:
    """The case with the search's best few as its peers."""
    case, workers = make(), multiprocessing.cpu_count()
    call = case.ours
    assert isinstance(call, gpu.Call)
    options = call.schedules()
    shares = _pool().map(_compiles, [make] * workers, [options[i::workers] for i in range(workers)])
    calls = {str(pins): call.pinned(pins) for share in shares for pins in share}
    for each in calls.values():
        # The first two calls of a kernel load its code, and then its launcher.
        each(), each()
    seconds = {name: gpu.median_seconds(each, 2) for name, each in calls.items()}
    finalists = sorted(seconds, key=seconds.__getitem__)[:_FINALISTS]
    return replace(case, name=f"{case.name} ({len(calls)})", peers={n: calls[n] for n in finalists})
