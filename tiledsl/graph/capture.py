"""Replays a graph's launches as a CUDA graph.

A capture holds addresses, so there is one for each set of them. A caching allocator repeats itself
in a steady loop, so few are needed; nothing is copied, and no call overwrites an earlier result.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from tiledsl.runtime.cuda import driver
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.processors import Processor

_MOST_CAPTURES = 64


class _Capture:
    def __init__(self, enqueue: Callable[[int], None]) -> None:
        cuda = driver.bindings()
        # The default stream cannot be captured.
        stream = driver.call("cuStreamCreate", int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        driver.call("cuStreamBeginCapture", stream, mode)
        try:
            enqueue(int(stream))
        finally:
            graph = driver.call("cuStreamEndCapture", stream)
            driver.call("cuStreamDestroy", stream)
        self.executable: Any = driver.call("cuGraphInstantiate", graph, 0)
        driver.call("cuGraphDestroy", graph)
        weakref.finalize(self, cuda.cuGraphExecDestroy, self.executable).atexit = False


class Captures:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._seen: Memo[Hashable, bool] = Memo(_MOST_CAPTURES)
        self._captures: Memo[Hashable, _Capture] = Memo(_MOST_CAPTURES)

    def run(self, addresses: Hashable, enqueue: Callable[[int], None], stream: int) -> None:
        """Captures only what it has seen before, and nothing inside a capture of the caller's."""
        with self._processor.scope():
            if addresses not in self._seen.items or int(driver.call("cuStreamIsCapturing", stream)):
                self._seen.put(addresses, True)
                enqueue(stream)
            else:
                capture = self._captures.get(addresses, functools.partial(_Capture, enqueue))
                driver.call("cuGraphLaunch", capture.executable, stream)
