"""`tiledsl targets`: lists, shows, compares and searches the tables."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from tiledsl import capability
from tiledsl.capability import MatrixUnit, Target, schema
from tiledsl.capability.named import DEFINITIONS
from tiledsl.capability.vocabulary import PROMISES
from tiledsl.cli.output import UNWRAPPED, Format, Formatted, table

app = typer.Typer(help="List, show, compare and search the tables of what each chip provides.")


Name = Annotated[str, typer.Argument(help="A target's name or alias, or the path of a table.")]
Expression = Annotated[str, typer.Argument(help='A capability, such as "FP8 & (WGMMA | MFMA)".')]

_FIGURES = tuple(schema.FIGURES)


@app.callback(invoke_without_command=True)
def targets(context: typer.Context, style: Formatted = Format.TEXT) -> None:
    if context.invoked_subcommand is None:
        list_(style)
    elif style is not Format.TEXT:
        raise typer.BadParameter(
            f"it goes after `{context.invoked_subcommand}`", param_hint="--format"
        )


@app.command("list")
def list_(style: Formatted = Format.TEXT) -> None:
    """List this host and the shipped tables. This is also what no command does."""
    _print_targets(_all_targets(), style)


@app.command()
def find(expression: Expression, style: Formatted = Format.TEXT) -> None:
    """List the targets that have a capability. Exits with 1 if there are none."""
    capability.validate(expression)
    found = [target for target in _all_targets() if target.has(expression)]
    if found or style is Format.JSON:
        _print_targets(found, style)
    if not found:
        typer.echo(f"no target has {expression}", err=True)
        raise typer.Exit(1)


@app.command()
def show(
    name: Name,
    sources: Annotated[bool, typer.Option("--sources", help="Say where figures are from.")] = False,
    style: Formatted = Format.TEXT,
) -> None:
    """Validate a table, and show it with all that it inherits."""
    target = capability.load_target(name)
    if style is Format.JSON:
        typer.echo(json.dumps(_as_json(target), indent=2))
        return
    typer.echo(f"{target.name}: {target.description}" if target.description else target.name)
    cited = dict(target.sources) if sources else {}
    _print_rows((), ((key, text, cited.get(key, "")) for key, text in _summary(target).items()))
    if rows := _instructions(target, sources):
        typer.echo()
        _print_rows(("provides", "family", "instruction", "ops/clock/core"), rows)


@app.command()
def compare(first: Name, second: Name, style: Formatted = Format.TEXT) -> None:
    """Show how two tables differ."""
    left, right = capability.load_target(first), capability.load_target(second)
    if style is Format.JSON:
        ours, theirs = _as_json(left), _as_json(right)
        different = {
            key: [value, theirs[key]] for key, value in ours.items() if value != theirs[key]
        }
        typer.echo(json.dumps(different, indent=2))
        return
    ours, theirs = (_summary(each) | _rates(each) for each in (left, right))
    rows = [(key, ours.get(key, "-"), theirs.get(key, "-")) for key in ours | theirs]
    if rows := [row for row in rows if row[1] != row[2]]:
        _print_rows(("", left.name, right.name), rows)
    else:
        typer.echo(f"{left} and {right} have the same figures and capabilities")


@app.command()
def entails(premise: Expression, conclusion: Expression) -> None:
    """Tell whether any target with one capability must have another. Exits with 1 if not."""
    follows = capability.entails(premise, conclusion)
    typer.echo(f"{premise} {'entails' if follows else 'does not entail'} {conclusion}")
    raise typer.Exit(0 if follows else 1)


@app.command("schema")
def print_schema() -> None:
    """Print the JSON Schema of a table, for editors."""
    typer.echo(json.dumps(schema.json_schema(), indent=2))


def _all_targets() -> list[Target]:
    return [capability.load_target("cpu"), *capability.shipped_targets()]


def _named(target: Target) -> list[str]:
    return [name for name in DEFINITIONS if target.has(name)]


def _hardware(target: Target) -> str:
    """Every target keeps the promises, so they would only be noise in a list."""
    promises = (str(capability.DETERMINISTIC), str(capability.REPRODUCIBLE))
    return " ".join(name for name in _named(target) if name not in promises)


def _print_targets(found: Sequence[Target], style: Format) -> None:
    if style is Format.JSON:
        typer.echo(json.dumps([_as_json(target) for target in found], indent=2))
        return
    rows = ((t.name, t.backend or "none", " ".join(t.aliases), _hardware(t)) for t in found)
    _print_rows(("target", "backend", "aliases", "capabilities"), rows)


def _print_rows(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else UNWRAPPED
    typer.echo(table(headings, rows, width))


def _summary(target: Target) -> dict[str, str]:
    figures = {key: getattr(target, key) for key in _FIGURES}
    shown = {
        "backend": target.backend or "none",
        "llvm": f"{target.llvm.triple} {target.llvm.cpu}".strip(),
        **{key: schema.spelled(key, value) for key, value in figures.items() if value},
        "capabilities": _hardware(target),
    }
    return {key: text for key, text in shown.items() if text}


def _clause(unit: MatrixUnit) -> str:
    """With its widths abridged, as `8..256`."""
    fact = unit.facts(unit.ns[0])[0]
    m, n, *rest = fact.arguments
    widths = f"{n}..{unit.ns[-1]}" if len(unit.ns) > 1 else n
    return str(fact._replace(arguments=(m, widths, *rest)))


def _features(target: Target) -> list[str]:
    return [str(fact) for fact in target.features if fact not in PROMISES]


def _instructions(target: Target, sources: bool) -> list[tuple[str, ...]]:
    cited = dict(target.sources)
    rows = [(feature, "", "", "", cited.get(feature, "")) for feature in _features(target)] + [
        (_clause(unit), unit.family or "", unit.instruction, f"{unit.rate:g}", unit.source)
        for unit in sorted(target.matrix_units, key=lambda unit: unit.family or "")
    ]
    return [row if sources else row[:-1] for row in rows]


def _rates(target: Target) -> dict[str, str]:
    units = {_clause(unit): f"{unit.rate:g} ops/clock/core" for unit in target.matrix_units}
    return dict.fromkeys(_features(target), "yes") | units


def _as_json(target: Target) -> dict[str, Any]:
    units = (
        {
            "capability": [str(unit.facts(n)[0]) for n in unit.ns],
            "family": unit.family,
            "instruction": unit.instruction,
            "rate": unit.rate,
            "source": unit.source,
        }
        for unit in target.matrix_units
    )
    return {
        "name": target.name,
        "aliases": target.aliases,
        "description": target.description,
        "backend": target.backend,
        "llvm": {key: getattr(target.llvm, key) for key in ("triple", "cpu", "features")},
        **{key: getattr(target, key) for key in _FIGURES},
        "dtypes": target.dtypes and [dtype.name for dtype in target.dtypes],
        "capabilities": _named(target),
        "features": _features(target),
        "matrix_units": list(units),
        "sources": dict(target.sources),
    }
