"""The CPU that this process runs on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path

from tiledsl.capability.target import Machine, Target
from tiledsl.capability.threads import usable_threads
from tiledsl.errors import TargetError
from tiledsl.frozen import frozen

NAME = "cpu"


@frozen()
class Host:
    llvm: Machine
    threads: int
    caches: tuple[int, ...]
    """Empty where the system does not tell."""

    def fitted(self, tables: Iterable[Target]) -> Target:
        """The table that uses the most of this chip's features and no others, as this host."""
        # A virtual machine may hide features of a chip, so its name alone is not enough.
        fitting = [
            table
            for table in tables
            if table.llvm.architecture == self.llvm.architecture
            and table.llvm.enabled <= self.llvm.enabled
        ]
        if not fitting:
            raise TargetError(f"no table fits this host, which is {self.llvm.triple}")
        table = max(fitting, key=lambda t: (t.llvm.cpu == self.llvm.cpu, len(t.llvm.enabled)))
        own = {"cores": self.threads, "caches": self.caches}
        return dataclasses.replace(
            table,
            name=NAME,
            aliases=(),
            description=f"This host: {self.llvm.cpu}, with the table {table.name}",
            llvm=self.llvm,
            cores=self.threads,
            caches=self.caches or table.caches,
            sources=tuple(
                (key, "This host" if own.get(key) else old) for key, old in table.sources
            ),
        )


@functools.cache
def this_host() -> Host:
    return Host(_machine(), usable_threads(), _caches())


def _machine() -> Machine:
    import llvmlite.binding as llvm

    bare = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name())
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        # On some systems LLVM cannot ask. Every 64-bit Arm chip has NEON.
        features = "+neon" if bare.architecture == "aarch64" else ""
    return dataclasses.replace(bare, features=",".join(sorted(features.split(","))))


def _caches(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> tuple[int, ...]:
    """Linux gives each size in KiB, as `32K`. A virtual machine may give 0, or nothing."""
    try:
        sizes = tuple(
            int(size.read_text().strip().removesuffix("K")) << 10
            for size in sorted(folder.glob("index*/size"))
            if size.with_name("type").read_text().strip() != "Instruction"
        )
    except (OSError, ValueError):
        return ()
    return sizes if all(sizes) else ()
