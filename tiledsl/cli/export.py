"""`tiledsl export`: writes a kernel as an object file or a WebAssembly module, and a C header."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tiledsl.cli import selection
from tiledsl.cli.output import write_files
from tiledsl.errors import ArgumentError
from tiledsl.export import export
from tiledsl.export.interface import Interface
from tiledsl.schedule.sizes import shaping_symbols


def export_kernel(
    source: selection.Source,
    name: selection.Name = None,
    target: selection.TargetName = "cpu",
    choices: selection.Choices = None,
    pins: selection.Pins = None,
    symbol: Annotated[
        str | None, typer.Option("--symbol", help="The function's name. By default, tile_KERNEL.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The binary. The header goes beside it.")
    ] = None,
) -> None:
    """Compile a kernel into a C function that needs no Python. It needs no device."""
    if output and output.suffix not in (".o", ".wasm"):
        raise typer.BadParameter("it must end in .o or .wasm", param_hint="--output")
    chosen = selection.select(source, name, target, choices, pins)
    chosen = replace(chosen, binding=replace(chosen.binding, standalone=True))
    special, typical = chosen.sampled()
    for size in sorted(s.name for s in shaping_symbols(special.kernel)):
        if size not in chosen.sizes:
            raise ArgumentError(
                f"a tile's length depends on {size}, so give the largest that the code must "
                f"serve: --set {size}=128"
            )
    symbol = f"tile_{chosen.definition.name}" if symbol is None else symbol
    interface = Interface.of(symbol, chosen.definition.signature, special, typical)
    made = export(special, interface, typical, chosen.pins)
    output = output or Path(chosen.definition.name + made.suffix)
    if output.suffix != made.suffix:
        message = f"for {chosen.target} it must end in {made.suffix}"
        raise typer.BadParameter(message, param_hint="--output")
    files = {output: made.binary, output.with_suffix(".h"): made.header.encode()}
    write_files(files)
    typer.echo(f"wrote {' and '.join(map(str, files))}")
