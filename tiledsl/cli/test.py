"""`tiledsl test`: holds each kernel to its own reference mode, on drawn arguments."""

from __future__ import annotations

import importlib
import traceback
from typing import Annotated

import typer

from tiledsl.capability import load_target
from tiledsl.cli.discovery import discover
from tiledsl.cli.options import assignments
from tiledsl.errors import KernelError, TileError
from tiledsl.runtime.kernel import Kernel


def test(
    sources: Annotated[list[str], typer.Argument(help="Files, folders or modules.")],
    target: Annotated[str, typer.Option("--target", "-t", help="Where the kernels run.")] = "cpu",
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Run a GPU's code on this CPU.")
    ] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--kernel", "-k", help="Test only this kernel. May be repeated."),
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option(help="Fix a dim, dtype, scalar or constant, as N=64. May be repeated."),
    ] = None,
    examples: Annotated[int, typer.Option(min=1, help="Calls for each kernel.")] = 40,
    seed: Annotated[int, typer.Option(help="Another seed draws other calls.")] = 0,
) -> None:
    """Run kernels on drawn arguments, and compare them with their reference mode.

    This imports the files, so it runs their top-level code. It exits with 1 if a kernel fails or
    none could be tested, and with 2 for a wrong call.
    """
    try:
        testing = importlib.import_module("tiledsl.testing")
    except ModuleNotFoundError as error:
        raise typer.BadParameter(str(error)) from None
    if load_target(target).backend == "cpu" and simulate:
        raise typer.BadParameter("only a GPU can be simulated: add --target sm_90")
    fixed, found = assignments(given or (), "--given"), discover(sources)
    kernels = [(name, kernel) for name, kernel in found.kernels if not names or name in names]
    if not found.failures:
        _must_be_known(set(names or ()), {name for name, _ in kernels}, "--kernel")
        _must_be_known(set(fixed), {n for _, k in kernels for n in _names(k)}, "--given")

    for failure in found.failures:
        typer.echo(f"{failure}\n")
    counts = {"passed": 0, "failed": len(found.failures), "skipped": 0}
    for name, kernel in kernels:
        own = {key: value for key, value in fixed.items() if key in _names(kernel)}
        try:
            testing.check(
                kernel, on=target, simulate=simulate, given=own, examples=examples, seed=seed
            )
            verdict, reason = "passed", ""
        except testing.Undrawable as error:
            verdict, reason = "skipped", f", since {error}"
        except Exception as error:
            verdict, reason = _verdict(error)
        counts[verdict] += 1
        typer.echo(f"{name}: {verdict}{reason}")
    typer.echo(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    raise typer.Exit(int(counts["failed"] > 0 or counts["passed"] == 0))


def _must_be_known(wanted: set[str], known: set[str], option: str) -> None:
    if unknown := wanted - known:
        raise typer.BadParameter(f"the sources have no `{min(unknown)}`", param_hint=option)


def _names(kernel: Kernel) -> frozenset[str]:
    """None for a kernel whose signature is at fault, which testing it will report."""
    try:
        return kernel.definition.signature.names
    except KernelError:
        return frozenset()


def _verdict(error: Exception) -> tuple[str, str]:
    if isinstance(error, KernelError) and {d.code for d in error.diagnostics} == {"capability"}:
        return "skipped", f", since {error.diagnostics[0].message}"
    if isinstance(error, TileError):
        return "failed", "\n".join(["", str(error), *getattr(error, "__notes__", ()), ""])
    return "failed", "\n" + "".join(traceback.format_exception(error))
