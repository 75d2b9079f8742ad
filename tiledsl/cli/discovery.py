"""Imports files, folders and modules, and finds the kernels in them."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import itertools
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import typer

from tiledsl.errors import Diagnostic, KernelError, Position
from tiledsl.runtime.kernel import Kernel

_ALIASES = (f"_tiledsl_source_{number}" for number in itertools.count())
"""Files are imported under these names, so that a `random.py` or a second `ops.py` does no harm."""


@dataclass
class Found:
    kernels: list[tuple[str, Kernel]] = field(default_factory=list)
    """Each with the name that its module gives it."""
    failures: list[Diagnostic] = field(default_factory=list)


def discover(sources: Iterable[str]) -> Found:
    """Raises `typer.BadParameter`, before importing any, for a source that does not exist."""
    files = {file.resolve(): file for source in sources for file in _files(source)}
    found = Found()
    for file in files:
        try:
            found.kernels += _kernels(_imported(file))
        except KernelError as error:
            found.failures += error.diagnostics
        except (Exception, SystemExit) as error:
            found.failures.append(_import_failure(file, error))
    found.failures = list({str(failure): failure for failure in found.failures}.values())
    return found


def _files(source: str) -> Iterator[Path]:
    if os.path.isdir(source):
        yield from _folder(Path(source))
    elif os.path.isfile(source):
        if not source.endswith(".py"):
            raise typer.BadParameter(f"{source} is not a Python file")
        yield Path(source)
    elif path := _module_path(source):
        yield from _files(path)
    else:
        raise typer.BadParameter(f"there is no file, folder or module named {source}")


def _folder(folder: Path) -> Iterator[Path]:
    """Leaves out what is hidden, virtual environments, and a package's `__main__`."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and not Path(parent, name, "pyvenv.cfg").exists()
        )
        for name in sorted(files):
            if name.endswith(".py") and not name.startswith(".") and name != "__main__.py":
                yield Path(parent, name)


def _module_path(name: str) -> str | None:
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        return None
    try:
        with _importing_from(Path.cwd()):
            spec = importlib.util.find_spec(name)
    except (Exception, SystemExit):
        # A package above it is missing, or is broken, which importing that one will show.
        parent = _module_path(name.rpartition(".")[0])
        return os.path.join(parent, "__init__.py") if parent and os.path.isdir(parent) else None
    if spec is None:
        return None
    return next(
        iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None
    )


@contextlib.contextmanager
def _importing_from(root: Path) -> Iterator[None]:
    """Lets a file import its neighbours, which are then forgotten. It prints to stderr."""
    path, argv, known = sys.path[:], sys.argv, set(sys.modules)
    sys.path.insert(0, str(root))
    sys.argv = argv[:1]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.path[:], sys.argv = path, argv
        if str(root) not in path:
            for name in set(sys.modules) - known:
                top = name.partition(".")[0]
                if top not in known and ((root / f"{top}.py").exists() or (root / top).is_dir()):
                    del sys.modules[name]


def _imported(file: Path) -> ModuleType:
    """A file of a package is imported as part of it, so that relative imports work."""
    top, parts = file, [] if file.name == "__init__.py" else [file.stem]
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        top, folder = folder / "__init__.py", folder.parent
        parts.insert(0, top.parent.name)
    spec = importlib.util.spec_from_file_location(next(_ALIASES), top)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    with _importing_from(folder):
        spec.loader.exec_module(module)
        return importlib.import_module(".".join([spec.name, *parts[1:]]))


def _kernels(module: ModuleType) -> Iterator[tuple[str, Kernel]]:
    """Those that the module makes, by a decorator, a factory or `schedule`, and not imports."""
    seen: set[int] = set()
    for name, value in vars(module).items():
        if isinstance(value, Kernel) and id(value) not in seen:
            seen.add(id(value))
            home = getattr(value.definition.fn, "__globals__", {})
            if home is vars(module) or home.get(value.definition.name) is not value:
                yield name, value


def _import_failure(file: Path, error: BaseException) -> Diagnostic:
    at, cause = Position(str(file), 1, 1, 1, "<module>"), str(error)
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(frame.filename) == file and frame.lineno:
            indent = len(linecache.getline(frame.filename, frame.lineno).rstrip()) - len(
                frame.line or ""
            )
            at = Position(str(file), frame.lineno, indent + 1, len(frame.line or ""), frame.name)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        at, cause = (
            Position(error.filename, error.lineno, max(error.offset or 1, 1), 1, "<module>"),
            error.msg,
        )
    reason = ": ".join(filter(None, (type(error).__name__, cause)))
    return Diagnostic("syntax", f"{file.name} cannot be imported: {reason}", at)
