"""Whether LLVM knows a table's chip. Compiling for one that it does not would abort."""

from __future__ import annotations

import re
import subprocess
import sys

from tiledsl import cache
from tiledsl.capability.table import Table
from tiledsl.capability.target import Target
from tiledsl.capability.vocabulary import suggestion

_ARCHITECTURES = {
    "nvidia": ("nvptx64",),
    "amd": ("amdgcn",),
    "cpu": ("x86_64", "aarch64", "wasm32"),
}

# LLVM lists what it knows only on the standard error stream, and only once in a process.
_LISTING = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.Target.from_triple(sys.argv[1]).create_target_machine(cpu="help")
"""


def check_machine(table: Table, target: Target) -> None:
    if target.backend not in _ARCHITECTURES:
        return
    architecture = target.llvm.architecture
    if architecture not in _ARCHITECTURES[target.backend]:
        raise table.error(
            "triple" if "triple" in table.llvm else "backend",
            f"the {target.backend} backend compiles for "
            f"{', '.join(_ARCHITECTURES[target.backend])}, not for {target.llvm.triple}",
        )
    chips, features = _known(architecture)
    if target.llvm.cpu not in chips:
        known = suggestion(target.llvm.cpu, chips)
        raise table.error("cpu", f"LLVM knows no {architecture} chip {target.llvm.cpu}; {known}")
    for flag in filter(None, target.llvm.features.split(",")):
        if flag[1:] not in features:
            raise table.error("features", f"LLVM knows no {architecture} feature {flag[1:]}")


def _known(architecture: str) -> tuple[list[str], list[str]]:
    from llvmlite import __version__

    def ask() -> tuple[list[str], list[str]]:
        command = [sys.executable, "-P", "-c", _LISTING, architecture]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        chips, features = listing.split("Available features")[:2]
        name = re.compile(r"^  (\S+) +- ", re.MULTILINE)
        return name.findall(chips), name.findall(features)

    chips, features = cache.cached_json("capability", ("chips", __version__, architecture), ask)
    return chips, features
