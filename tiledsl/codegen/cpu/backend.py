"""The backend for CPUs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from tiledsl.capability.target import Target
from tiledsl.codegen.backend import Backend, Captures, Code, Plan, Problem, outermost_grids
from tiledsl.codegen.cpu.amx import CONFIGURE
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.choices import Choices
from tiledsl.codegen.cpu.grids import GridLowering, function_names
from tiledsl.codegen.cpu.planning import make_plan
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.worker import Compiled, compile_module
from tiledsl.ir import ops


class CpuBackend(Backend):
    def plan(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> Plan:
        return make_plan(kernel, Chip(target), problem, pins)

    def candidates(
        self, kernel: ops.Kernel, target: Target, problem: Problem, pins: Mapping[str, int]
    ) -> list[dict[str, int]]:
        """The neighbours of the planned schedule: each block size halved, and doubled."""
        choices = self.plan(kernel, target, problem, pins).choices
        assert isinstance(choices, Choices)
        steps = {block.name: block.multiple_of for block in kernel.blocks if block.name not in pins}
        return [
            {**choices.sizes, **pins, name: size}
            for name, step in steps.items()
            for size in (choices.sizes[name] // (2 * step) * step, 2 * choices.sizes[name])
            if size
        ]

    def compile(self, plan: Plan, target: Target) -> Code:
        assert isinstance(plan.choices, Choices)
        module = Module(target.llvm.triple)
        launches: list[dict[str, Any]] = []
        for number, grid in enumerate(outermost_grids(plan.kernel.body)):
            captures = Captures.of(grid, plan.kernel)
            GridLowering(module, number, grid, captures, plan.choices, Chip(target)).lower()
            measure, run = function_names(number)
            amx = module.find(f"llvm.{CONFIGURE}") is not None
            launches.append({"measure": measure, "run": run, "amx": amx})
        text = str(module)
        return Code(text, "", _compiled(text, target, readable=False).binary, launches)

    def assembly(self, code: Code, target: Target) -> str:
        """It is made on request, since it takes as long again as the object file."""
        return _compiled(code.llvm, target, readable=True).asm


def _compiled(text: str, target: Target, *, readable: bool) -> Compiled:
    reloc: Literal["static", "pic"] = "static" if target.llvm.architecture == "wasm32" else "pic"
    return compile_module(
        text, target.llvm, asm=readable, binary=not readable, quick=True, reloc=reloc
    )
