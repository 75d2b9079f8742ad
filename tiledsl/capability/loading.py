"""Finds tables by name or path, and builds targets from them.

Files are read at every load, and all that is remembered is keyed by their bytes. So an edited
table is never stale.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
from pathlib import Path

from tiledsl.capability import host
from tiledsl.capability.named import DEFINITIONS
from tiledsl.capability.stored import stored
from tiledsl.capability.table import RECORDS, Heading, Table
from tiledsl.capability.target import Target
from tiledsl.capability.vocabulary import fold, suggestion
from tiledsl.errors import TargetError
from tiledsl.forks import delays_forks

MAX_BYTES = 256 << 10
MAX_EXTENDS = 16

FOLDER = Path(importlib.import_module("tiledsl.targets").__path__[0]).resolve()


@delays_forks
def load_target(name: str | os.PathLike[str] | Target) -> Target:
    """The target with this name or alias, or from the table at this path. `cpu` is this host."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str | os.PathLike):
        raise TargetError(f"a target is a name or the path of a table, not {name!r}")
    return _load(os.fspath(name), "target", ())


def named_table(name: str) -> Target:
    """As `load_target`, for a name in a capability expression."""
    return _load(name, "capability or target", tuple(DEFINITIONS))


def shipped_targets() -> list[Target]:
    """Every table that comes with tiledsl, by backend and then by name. Not `cpu`."""
    targets = [_target(_chain(path)) for path in _shipped_paths()]
    backends = ["nvidia", "amd", "cpu", None]
    return sorted(targets, key=lambda target: backends.index(target.backend))


def target_for_compute_capability(major: int, minor: int) -> Target:
    """The table of this NVIDIA chip, or else the newest one whose code the chip can run."""
    wanted = 10 * major + minor
    chips = (re.fullmatch(r"sm_(\d+)", path.stem) for path in _shipped_paths())
    numbers = [int(chip[1]) for chip in chips if chip]
    for number in reversed([number for number in numbers if number <= wanted]):
        target = load_target(f"sm_{number}")
        # Code for a chip with a letter, such as sm_90a, runs on no other.
        if number == wanted or target.llvm.cpu == target.name:
            return target
    raise TargetError(
        f"this GPU has compute capability {major}.{minor}, and the oldest table is sm_{numbers[0]}"
    )


def _load(name: str, what: str, other_names: tuple[str, ...]) -> Target:
    if fold(name) == host.NAME:
        return _host()
    if path := _find(name, Path()):
        return _target(_chain(path))
    if fold(name) in ("cuda", "gpu", "hip", "rocm"):
        raise TargetError(
            f"{name!r} is no {what}: name a chip, such as sm_90 or gfx942. A kernel that is "
            "called on a GPU's arrays runs there without one."
        )
    raise TargetError(f"unknown {what} {name!r}; {suggestion(name, (*other_names, *_names()))}")


def _host() -> Target:
    machine = host.this_host()
    features = set(machine.llvm.features.split(","))
    near = (each for each in _headings() if each.backend == "cpu" and each.features <= features)
    return _fitted(machine, tuple(_target(_chain(each.path)) for each in near))


@functools.lru_cache(maxsize=8)
def _fitted(machine: host.Host, tables: tuple[Target, ...]) -> Target:
    return machine.fitted(tables)


def _shipped_paths() -> list[Path]:
    def naturally(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(8), path.stem)

    return sorted(FOLDER.glob("*.yaml"), key=naturally)


def _headings() -> tuple[Heading, ...]:
    return _headings_of(tuple((path, _read(path)) for path in _shipped_paths()))


@functools.lru_cache(maxsize=2)
def _headings_of(files: tuple[tuple[Path, bytes], ...]) -> tuple[Heading, ...]:
    def build() -> tuple[Heading, ...]:
        from tiledsl.capability.reader import read_heading

        return tuple(read_heading(data, path) for path, data in files)

    parts = (part for path, data in files for part in (str(path), data))
    return stored(("headings", *parts), build, [Heading])


def _names() -> list[str]:
    headings = _headings()
    aliases = (alias for each in headings for alias in each.aliases)
    return [host.NAME, *(each.path.stem for each in headings), *aliases]


def _find(name: str, folder: Path) -> Path | None:
    """A shipped name never means a file, so no stray file changes what `sm_90` is."""
    for path in _shipped_paths():
        if fold(name) == fold(path.stem):
            return path
    if os.sep not in name and not name.lower().endswith((".yaml", ".yml", ".json")):
        for heading in _headings():
            if fold(name) in map(fold, heading.aliases):
                return heading.path
        if not os.path.isfile(folder / name):
            return None
    return folder / os.path.expanduser(name)


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise TargetError(f"cannot read the table {path}: it is not a file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise TargetError(f"cannot read the table {path}: {cause}") from None
    if len(data) > MAX_BYTES:
        line = data.count(b"\n") + 1
        raise TargetError(
            f"{path}:{line}: the table is too large: the limit is {MAX_BYTES >> 10} KiB"
        )
    return data


@functools.lru_cache(maxsize=256)
def _table(path: Path, data: bytes) -> Table:
    def build() -> Table:
        from tiledsl.capability.reader import read_table

        return read_table(data, path)

    return stored(("table", str(path), data), build, RECORDS)


def _chain(path: Path) -> tuple[Table | Target, ...]:
    """A table, then those that it extends. It ends in a target if that is `cpu`."""
    chain = [_table(path, _read(path))]
    while (name := (last := chain[-1]).extends) is not None:
        if fold(name) == host.NAME:
            return (*chain, _host())
        parent = _find(name, last.path.parent)
        if parent is None:
            raise last.error("extends", f"unknown target {name!r}; {suggestion(name, _names())}")
        try:
            data = _read(parent)
        except TargetError as error:
            raise last.error("extends", str(error)) from None
        if any(parent.samefile(table.path) for table in chain):
            cycle = " -> ".join(str(each) for each in (*(table.path for table in chain), parent))
            raise last.error("extends", f"a cycle of extends: {cycle}")
        if len(chain) > MAX_EXTENDS:
            raise last.error("extends", f"more than {MAX_EXTENDS} tables extend one another")
        chain.append(_table(parent, data))
    return tuple(chain)


@functools.lru_cache(maxsize=256)
def _target(chain: tuple[Table | Target, ...]) -> Target:
    if not chain:
        return Target("")
    table = chain[0]
    if isinstance(table, Target):
        return table
    base = _target(chain[1:])
    target = table.over(base)
    # The tests vouch for the shipped tables, which spares their users a second process.
    if table.path.parent != FOLDER and (target.llvm, target.backend) != (base.llvm, base.backend):
        from tiledsl.capability.chips import check_machine

        check_machine(table, target)
    return target
