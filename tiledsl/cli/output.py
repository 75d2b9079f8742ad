"""How the commands print tables and write files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import rich.console
import rich.table
import typer
from rich.text import Text

from tiledsl.files import replacing

UNWRAPPED = 1000
"""A width at which each row of a table stays on one line."""


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Formatted = Annotated[Format, typer.Option("--format", help="For people, or for programs.")]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], width: int = UNWRAPPED) -> str:
    made = rich.table.Table(box=None, pad_edge=False, show_header=bool(headings))
    for heading in headings:
        made.add_column(Text(heading))
    for row in rows:
        made.add_row(*map(Text, row))
    for column in made.columns:
        column.overflow = "fold"
    console = rich.console.Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(made)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def write_files(files: Mapping[Path, bytes]) -> None:
    """None replaces an old file until all are written."""
    os.umask(mask := os.umask(0o077))
    with ExitStack() as stack:
        for path, data in files.items():
            stack.enter_context(_writing(path))
            if path.exists() and not path.is_file():
                # What is like /dev/stdout must not be replaced.
                path.write_bytes(data)
            else:
                stack.enter_context(replacing(Path(os.path.realpath(path)), data, 0o666 & ~mask))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise typer.BadParameter(f"cannot write {path}: {error.strerror}") from None
