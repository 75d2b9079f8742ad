"""NVIDIA's assembler, which says without a GPU whether PTX is valid and how well it compiles."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Assembled:
    registers: int
    """The most that a thread of any of the kernels has."""
    spill_bytes: int
    """Spilled registers and stack frames, over all the kernels."""
    warnings: tuple[str, ...]
    """Also its numbered notes, such as "Potential Performance Loss" for a serialized wgmma."""


def assemble(ptx, chip="sm_90a"):
    if shutil.which("ptxas") is None:
        pytest.skip("ptxas, from the CUDA toolkit, is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = ["ptxas", "--verbose", "--gpu-name", chip, "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    log = done.stdout + done.stderr
    assert done.returncode == 0, log
    return Assembled(
        max(map(int, re.findall(r"Used (\d+) registers", log))),
        sum(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log))),
        tuple(re.findall(r"^.*(?:warning|Performance Loss|\(C\d+\)).*$", log, re.MULTILINE)),
    )
