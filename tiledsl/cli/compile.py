"""`tiledsl compile`: prints one stage of a kernel's compilation, without example arguments."""

from __future__ import annotations

import pprint
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tiledsl import capability, check, frontend
from tiledsl.cli import selection
from tiledsl.cli.output import write_files
from tiledsl.errors import KernelError
from tiledsl.faults import owning_faults
from tiledsl.ir import ops
from tiledsl.ir.printer import to_text


class Stage(StrEnum):
    TRACED = "traced"
    IR = "ir"
    SCHEDULE = "schedule"
    LLVM = "llvm"
    ASM = "asm"
    BINARY = "binary"


def compile_kernel(
    source: selection.Source,
    name: selection.Name = None,
    target: selection.TargetName = "cpu",
    stage: Annotated[Stage, typer.Option("--stage", help="What to print.")] = Stage.ASM,
    choices: selection.Choices = None,
    pins: selection.Pins = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to a file.")] = None,
) -> None:
    """Print a stage of a kernel's compilation, for any target. It needs no device."""
    if stage is Stage.BINARY and output is None:
        raise typer.BadParameter("a binary needs --output", param_hint="--stage")
    made = _stage(selection.select(source, name, target, choices, pins), stage)
    if output is None:
        typer.echo(made, nl=False)
    else:
        write_files({output: made.encode() if isinstance(made, str) else made})


def _stage(chosen: selection.Selection, stage: Stage) -> str | bytes:
    if stage in (Stage.TRACED, Stage.IR):
        return to_text(_tile_ir(chosen, proved=stage is Stage.IR))
    special, _, plan = chosen.planned()
    if stage is Stage.SCHEDULE:
        return f"{pprint.pformat(plan.choices, width=100)}\n\n{to_text(plan.kernel)}"
    code = special.compile(plan)
    if stage is Stage.ASM:
        return special.backend.assembly(code, chosen.target)
    return code.llvm if stage is Stage.LLVM else special.backend.loadable(code)


def _tile_ir(chosen: selection.Selection, proved: bool) -> ops.Kernel:
    """It needs no backend, and a kernel whose proofs fail keeps its guards."""
    definition, binding, target = chosen.definition, chosen.binding, chosen.target
    evidence = {**definition.evidence, "Binding": binding}
    with owning_faults(f"checking {definition.name} for {target}", evidence):
        kernel = frontend.translate(definition, binding, target)
        if not proved:
            return kernel
        if errors := [d for d in capability.match(kernel, target) if d.severity == "error"]:
            raise KernelError(errors)
        return check.prove(kernel).apply(kernel)
