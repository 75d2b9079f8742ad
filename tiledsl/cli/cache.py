"""`tiledsl cache`: shows and clears the disk cache."""

from __future__ import annotations

import collections

import typer

from tiledsl import cache
from tiledsl.errors import TileError

app = typer.Typer()


@app.callback(invoke_without_command=True)
def show(context: typer.Context) -> None:
    """Show where the cache is and what it holds, or clear it."""
    if context.invoked_subcommand is not None:
        return
    limit, entries = cache.limit(), _entries()
    typer.echo(f"{cache.folder()}: {_amount(entries)} of {limit // cache.MIB} MiB")
    by_kind = collections.defaultdict(list)
    for entry in entries:
        by_kind[entry.kind].append(entry)
    for kind in sorted(by_kind):
        typer.echo(f"  {kind:<12}{_amount(by_kind[kind])}")


@app.command()
def clear() -> None:
    """Delete the cached proofs, code and reports of faults. The winners of tuning stay."""
    for entry in (entries := _entries()):
        try:
            entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise TileError(f"cannot delete {entry.path}: {error.strerror}") from None
    typer.echo(f"{cache.folder()}: deleted {_amount(entries)}")


def _entries() -> list[cache.Entry]:
    try:
        return cache.entries()
    except OSError as error:
        raise TileError(f"cannot read {cache.folder()}: {error.strerror}") from None


def _amount(entries: list[cache.Entry]) -> str:
    count, size = len(entries), sum(entry.size for entry in entries)
    return f"{count} {'entry' if count == 1 else 'entries'}, {size / cache.MIB:.1f} MiB"
