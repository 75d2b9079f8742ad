"""Times a kernel's most promising schedules, on copies of whatever it writes."""

from __future__ import annotations

import ctypes
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.progress import track

from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.errors import KernelError
from tiledsl.ir.dtypes import u8
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.calls import Planner, Prepared, Specializations, problem_of
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.processors import Gpu, Processor
from tiledsl.runtime.winners import Pins, read_winners, save_winner

MOST_CANDIDATES = 12
ROUNDS = 7
MARGIN = 0.02
"""How much faster than the compiler's own choice a schedule must be, so that noise does not win."""
_FLUSH_CACHES = 8


def tune(specializations: Specializations, call: Call, processor: Processor, pins: Pins) -> Pins:
    """Gives the pins of the fastest schedule, and saves them."""
    read_winners()
    special = specializations.get(call.binding, processor.target, checked=False)
    problem = problem_of(call, special)
    offered = special.backend.candidates(special.kernel, special.target, problem, pins)
    options = [pins, *offered[:MOST_CANDIDATES]]
    console = Console(stderr=True)
    title = f"Tuning {special.kernel.name}"
    with processor.scope():
        bench = _Bench(call, processor)
        runs: dict[int, Callable[[], float]] = {}
        for number in track(
            range(len(options)), title, console=console, disable=not console.is_terminal
        ):
            planner = Planner(specializations, options[number], use_winners=False)
            try:
                runs[number] = bench.timer(planner.prepare(call, processor))
            except KernelError:
                # The model may offer a schedule that turns out not to fit.
                if number == 0:
                    raise
        # The candidates take turns, so that a drifting clock favours none.
        rounds = [{number: run() for number, run in runs.items()} for _ in range(ROUNDS)]
    seconds = {number: statistics.median(each[number] for each in rounds) for number in runs}
    seconds[0] *= 1 - MARGIN
    winner = options[min(seconds, key=seconds.__getitem__)]
    save_winner(special, problem, pins, winner)
    return winner


class _Bench:
    """The copies lie in memory as the originals do, and are restored before each run."""

    def __init__(self, call: Call, processor: Processor) -> None:
        self._library, self._on_gpu = call.library, isinstance(processor, Gpu)
        self._stream = call.stream()
        self._kept: list[Any] = []
        self._restores: list[tuple[int, int, int]] = []
        self._inputs: dict[str, int] = {}
        aliases = call.binding.aliases
        for name in dict.fromkeys(aliases.get(name, name) for name in call.written):
            low, high = call.views[name].span()
            copy = self._allocate(high - low + ALIGNMENT) + low % ALIGNMENT
            self._restores.append((copy, low, high - low))
            self._inputs[name] = copy + call.views[name].address - low
        self._inputs |= {n: self._inputs[a] for n, a in aliases.items() if a in self._inputs}
        for name, output in call.missing.items():
            self._inputs[name] = self._allocate(math.prod(output.shape) * output.dtype.itemsize)
        self._flush_bytes = _FLUSH_CACHES * max(processor.target.caches, default=0) * self._on_gpu
        self._ballast = self._allocate(self._flush_bytes)

    def timer(self, prepared: Prepared) -> Callable[[], float]:
        prepared = replace(prepared, call=replace(prepared.call, missing={}))
        inputs, arrays = prepared.allocate()
        inputs |= self._inputs
        self._kept.append(arrays)

        def run() -> None:
            prepared.script.run(inputs, self._library, self._stream)

        timed = self._on_device if self._on_gpu else self._on_host
        timed(run)
        return lambda: timed(run)

    def _allocate(self, size: int) -> int:
        array, address = self._library.allocate((size,), u8, zeroed=True)
        self._kept.append(array)
        return address

    def _on_host(self, run: Callable[[], None]) -> float:
        for restore in self._restores:
            ctypes.memmove(*restore)
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def _on_device(self, run: Callable[[], None]) -> float:
        for restore in self._restores:
            driver.copy(*restore, self._stream)
        start, stop = driver.call("cuEventCreate", 0), driver.call("cuEventCreate", 0)
        try:
            # This empties the cache, and keeps the device busy while the host launches.
            driver.zero(self._ballast, self._flush_bytes, self._stream)
            driver.call("cuEventRecord", start, self._stream)
            run()
            driver.call("cuEventRecord", stop, self._stream)
            driver.synchronize(self._stream)
            return float(driver.call("cuEventElapsedTime", start, stop)) / 1e3
        finally:
            driver.call("cuEventDestroy", start)
            driver.call("cuEventDestroy", stop)
