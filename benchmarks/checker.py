"""How long the checker takes: `python -m benchmarks.checker`.

Times are this process's CPU time, with the modules loaded and nothing proved before.
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable, Sequence

import tiledsl as tile
from tiledsl import capability, kernels
from tiledsl.capability import Target
from tiledsl.check import Checker
from tiledsl.runtime.backends import backend_for
from tiledsl.runtime.kernel import Kernel

ROUNDS = 3
SHORT, LONG = 10, 100

_HEADER = """
import tiledsl as tile
from tiledsl import In, Out, f32
M, N = tile.dims("M N")

@tile.kernel
def long(x: In[f32, M, {count} * N], y: Out[f32, M, {columns}]):
"""
_GRID = "    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):\n"


def _repeated(line: str, count: int) -> str:
    return "".join(line.format(i=i) for i in range(count))


LONG_KERNELS: dict[str, Callable[[int], str]] = {
    "loads": lambda count: (
        _HEADER.format(count=count, columns="N")
        + _GRID
        + "        y[m, n] = 0\n"
        + _repeated("        y[m, n] += x[m, n + {i} * N]\n", count)
    ),
    "stores": lambda count: (
        _HEADER.format(count=count, columns=f"{count} * N")
        + _GRID
        + _repeated("        y[m, n + {i} * N] = x[m, n + {i} * N]\n", count)
    ),
    "grids": lambda count: (
        _HEADER.format(count=count, columns="N")
        + _repeated(_GRID + "        y[m, n] = x[m, n + {i} * N]\n", count)
    ),
}


def milliseconds(kernel: Kernel, targets: Sequence[Target]) -> float:
    """To translate, prove and match it for each choice of dtypes and optional arguments."""
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        checker = Checker(kernel.definition, {})
        reports = [checker.assess(target, backend_for(target)).report for target in targets]
        times.append(time.process_time() - start)
        if not reports[0].ok:
            raise RuntimeError(reports[0])
    return 1000 * statistics.median(times)


def main() -> None:
    one = [capability.load_target("sm_90")]
    library = {name: k for name, k in vars(kernels).items() if isinstance(k, Kernel)}
    figures: dict[str, object] = {}
    for label, targets in (
        ("one target", one),
        ("all targets", one + capability.shipped_targets()),
    ):
        times = {name: round(milliseconds(kernel, targets)) for name, kernel in library.items()}
        median, most = statistics.median(times.values()), max(times.values())
        figures[label] = {"median ms": median, "most ms": most, "kernels": times}
    for label, source in LONG_KERNELS.items():
        short, long = (milliseconds(tile.from_source(source(n)).long, one) for n in (SHORT, LONG))
        figures[f"{LONG} {label} over {SHORT}"] = {
            "ratio": round(long / short, 1),
            "ms": round(long),
        }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
