"""The `tiledsl` command."""

from __future__ import annotations

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import tiledsl as tile
from tiledsl.cli import cache, check, compile, devices, explain, export, targets, test
from tiledsl.errors import ArgumentError, TargetError, TileError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A wrong call or table exits with 2, and any other error with 1."""
        try:
            return super().invoke(ctx)
        except (ArgumentError, TargetError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(2) from None
        except TileError as error:
            typer.echo(error, err=True)
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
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
        typer.echo(f"tiledsl {tile.__version__}")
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
