"""`tiledsl explain`: what the compiler chooses for a kernel, without example arguments."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tiledsl.cli import selection
from tiledsl.cli.output import write_files
from tiledsl.explain import explain


def explain_kernel(
    source: selection.Source,
    name: selection.Name = None,
    target: selection.TargetName = "cpu",
    choices: selection.Choices = None,
    pins: selection.Pins = None,
    html: Annotated[
        Path | None, typer.Option("--html", help="Write a page with pictures to this file.")
    ] = None,
) -> None:
    """Show a kernel's schedule, instructions, fallbacks and predicted time. It needs no device."""
    chosen = selection.select(source, name, target, choices, pins)
    special, problem, plan = chosen.planned()
    with special.owning_faults("explaining", Problem=problem, Schedule=plan.key):
        explanation = explain(special.kernel, plan, problem, special.target)
    if html is None:
        typer.echo(explanation)
    else:
        write_files({html: explanation.html().encode()})
