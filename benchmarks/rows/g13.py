"""The host's time for a launch, beside Triton's."""

import time
from collections.abc import Iterator

from benchmarks import gpu
from benchmarks.harness import Case, Contender, Row
from benchmarks.rows.c6 import add

_CALLS = 500
"""Too few to fill the driver's queue, so the host never waits for the device."""


def host_seconds(contender: Contender) -> float:
    def run() -> float:
        gpu.torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            contender()
        return (time.perf_counter() - start) / _CALLS

    run()
    return run()


def cases() -> Iterator[Case]:
    from benchmarks.triton_kernels import add_kernel

    x, y, z = (gpu.normal(1024, dtype="float32") for _ in range(3))
    yield Case(
        "add over three tensors",
        lambda: add(x, y, z),
        {"Triton": lambda: add_kernel[(1,)](x, y, z, 1024, BLOCK=1024)},
        gpu.agrees(lambda: x + y, 1e-6),
    )


ROW = Row("launch, host time", 1.8, 2.6, cases, host_seconds, unavailable=gpu.unavailable)
