"""How many threads this process should run at once."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tiledsl.errors import TargetError

VARIABLE = "TILEDSL_NUM_THREADS"
MAX_THREADS = 1024


def usable_threads(root: Path = Path("/")) -> int:
    """What the user asks for, or else what the affinity mask and a container's quota allow."""
    if text := os.environ.get(VARIABLE, "").strip():
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
            raise TargetError(f"{VARIABLE} must be from 1 to {MAX_THREADS}, but is {text!r}")
        return int(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, MAX_THREADS, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """Those of this process's control groups and of all above them, in either version's files."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / group
            # A container sees only its own group, mounted as the topmost.
            with contextlib.suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))
