"""Compiles kernels in several processes, which leave what they make in the cache on disk."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from tiledsl import cache
from tiledsl.capability import Target
from tiledsl.capability.threads import usable_threads
from tiledsl.errors import TileError
from tiledsl.graph.sites import Site

_LEAST_SITES = _LEAST_CORES = 4
"""With fewer, starting the processes takes as long as they save."""


def compiled(sites: Sequence[Site], target: Target) -> Iterator[Site]:
    """Gives each site once it is in the cache, or at once if no other process compiles it."""
    fresh = {source for source in {site.source for site in sites} if _is_new(source, target)}
    waiting = [site for site in sites if site.source in fresh]
    count = min(len(waiting), usable_threads())
    if len(waiting) < _LEAST_SITES or count < _LEAST_CORES:
        yield from sites
        return
    with ThreadPoolExecutor(count) as threads:
        batches = [
            threads.submit(_delegate, waiting[first::count], target) for first in range(count)
        ]
        yield from (site for site in sites if site.source not in fresh)
        for batch in as_completed(batches):
            yield from batch.result()


def _is_new(source: str, target: Target) -> bool:
    """True the first time that it is asked, in any process."""
    asked: list[bool] = []

    def mark() -> bytes:
        asked.append(True)
        return b""

    cache.cached_bytes("seen", (source, target.fingerprint), mark)
    return bool(asked)


def _delegate(sites: Sequence[Site], target: Target) -> Sequence[Site]:
    """Whatever fails there is tried again by the caller, who then gets the error."""
    path = os.pathsep.join(entry for entry in sys.path if entry)
    environment = {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    with contextlib.suppress(OSError):
        subprocess.run(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            input=pickle.dumps((sites, target)),
            env=environment,
            capture_output=True,
            check=False,
        )
    return sites


def serve() -> None:
    sites, target = pickle.load(sys.stdin.buffer)
    for site in sites:
        with contextlib.suppress(TileError):
            site.compile(target)
