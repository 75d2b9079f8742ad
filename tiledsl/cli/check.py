"""`tiledsl check`: proves kernels for all sizes, and tells which targets they run on."""

from __future__ import annotations

import inspect
from typing import Annotated

import typer

from tiledsl.capability import load_target, shipped_targets
from tiledsl.check import Checker
from tiledsl.cli.discovery import discover
from tiledsl.cli.findings import shortened, summarize
from tiledsl.cli.formats import RENDERERS, Format
from tiledsl.runtime.backends import backend_for


def check(
    sources: Annotated[list[str], typer.Argument(help="Files, folders or modules.")],
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            help="A target's name or the path of a table, which every kernel must run on. May be "
            "repeated. Without it, each kernel must run on at least one shipped target.",
        ),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    style: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.TEXT,
) -> None:
    """Prove kernels for all sizes, without a GPU or example arguments.

    This imports the files, so it runs their top-level code. It exits with 1 for errors, and with 2
    for a wrong call.
    """
    targets = list(dict.fromkeys(map(load_target, target or ()))) or shipped_targets()
    found = discover(sources)
    summaries = []
    for name, kernel in found.kernels:
        checker = Checker(kernel.definition, kernel._pins)
        assessments = [checker.assess(each, backend_for(each)) for each in targets]
        file = inspect.getfile(kernel.definition.fn)
        summaries.append(summarize(name, file, assessments, chosen=bool(target)))
    diagnostics = [*map(shortened, found.failures), *(d for s in summaries for d in s.diagnostics)]
    typer.echo(RENDERERS[style](diagnostics, summaries))
    failing = ("error", "warning") if strict else ("error",)
    raise typer.Exit(int(any(diagnostic.severity in failing for diagnostic in diagnostics)))
