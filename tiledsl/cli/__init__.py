"""The `tiledsl` command."""

from __future__ import annotations

from importlib import metadata
from typing import Annotated

import typer

from tiledsl.cli import cache, check, compile, devices, explain, export, targets, test

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("check")(check.check)
app.command("compile")(compile.compile_kernel)
app.command("devices")(devices.devices)
app.command("explain")(explain.explain_kernel)
app.command("export")(export.export_kernel)
app.command("test")(test.test)
app.add_typer(cache.app, name="cache")
app.add_typer(targets.app, name="targets")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"tiledsl {metadata.version('tiledsl')}")
        raise typer.Exit


@app.callback()
def tiledsl(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Check, compile, export and test tile kernels."""


def main() -> None:
    app(prog_name="tiledsl")
