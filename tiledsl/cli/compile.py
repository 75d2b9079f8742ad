"""`tiledsl compile`: prints one stage of a kernel's compilation, without example arguments."""

from __future__ import annotations

import pprint
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tiledsl import capability, check, frontend
from tiledsl.cli import selection
from tiledsl.cli.output import reporting_errors, writing
from tiledsl.errors import KernelError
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
    with reporting_errors():
        made = _stage(selection.select(source, name, target, choices, pins), stage)
    if output is None:
        typer.echo(made, nl=False)
    else:
        with writing(output):
            output.write_bytes(made if isinstance(made, bytes) else made.encode())


def _stage(chosen: selection.Selection, stage: Stage) -> str | bytes:
    definition, binding, target = chosen.definition, chosen.binding, chosen.target
    if stage is Stage.TRACED:
        return to_text(frontend.translate(definition, binding, target))
    if stage is Stage.IR:
        kernel = frontend.translate(definition, binding, target)
        if errors := [d for d in capability.match(kernel, target) if d.severity == "error"]:
            raise KernelError(errors)
        return to_text(check.prove(kernel).apply(kernel))
    special, _, plan = chosen.planned()
    if stage is Stage.SCHEDULE:
        return f"{pprint.pformat(plan.choices, width=100)}\n\n{to_text(plan.kernel)}"
    code = special.compile(plan)
    if stage is Stage.ASM:
        return special.backend.assembly(code, target)
    return code.llvm if stage is Stage.LLVM else special.backend.loadable(code)
