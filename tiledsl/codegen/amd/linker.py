"""Links LLVM's object file into a code object, which is what HIP loads."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

from tiledsl.errors import DeviceError

_NAMES = (*(f"ld.lld-{version}" for version in range(24, 14, -1)), "ld.lld")
_ROCM = "/opt/rocm/llvm/bin"
_ADVICE = "install lld 15 or later (apt install lld-19, or conda install lld), or ROCm"


def link(object_file: bytes) -> bytes:
    linker = shutil.which("ld.lld", path=_ROCM) or next(
        filter(None, map(shutil.which, _NAMES)), None
    )
    if linker is None:
        raise DeviceError(f"code for AMD's GPUs needs the linker ld.lld: {_ADVICE}")
    with tempfile.TemporaryDirectory() as folder:
        source, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
        source.write_bytes(object_file)
        command = [linker, "-shared", "--no-undefined", str(source), "-o", str(linked)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise DeviceError(f"{linker} failed: {done.stderr.strip()}\nIf it is old, {_ADVICE}")
        return linked.read_bytes()
