"""The GPUs that have a table, and the most that can be shown of them without the chip."""

import shutil

from ptxas import assemble

from tiledsl.capability import shipped_targets
from tiledsl.runtime.processors import Simulator

GPUS = [target.name for target in shipped_targets() if target.backend in ("amd", "nvidia")]


def compile_what_is_simulated(monkeypatch):
    """Makes the simulator also take each kernel to machine code, NVIDIA's if there is a ptxas."""

    def compile_and_load(simulator, special, plan, load=Simulator._load):
        code = special.compile(plan)
        if special.target.backend == "amd":
            assert code.binary.startswith(b"\x7fELF")
        elif shutil.which("ptxas"):
            assemble(code.asm, special.target.llvm.cpu)
        return load(simulator, special, plan)

    monkeypatch.setattr(Simulator, "_load", compile_and_load)
