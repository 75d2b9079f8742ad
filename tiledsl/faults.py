"""Turns whatever a stage of the compiler did not expect into a `CompilerError` with a report."""

from __future__ import annotations

import platform
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tiledsl import cache
from tiledsl.errors import CompilerError, TileError

_PACKAGES = "tiledsl", "llvmlite", "z3-solver", "numpy", "ml_dtypes"


class ReportedFault(CompilerError):
    pass


@contextmanager
def owning_faults(doing: str, evidence: Mapping[str, object]) -> Iterator[None]:
    """`doing` is like "planning add for sm_90". The report has `evidence` under its headings."""
    try:
        yield
    except Exception as error:
        if not _is_ours(error):
            raise
        cause = str(error) if isinstance(error, CompilerError) else repr(error)
        trace = "".join(traceback.format_exception(error))
        sections = {"Fault": doing, "Versions": _versions(), **evidence, "Traceback": trace}
        raise ReportedFault(
            f"tiledsl failed while {doing}. This is a fault in tiledsl, not in your kernel.\n"
            f"  {cause}\n  {_saved(sections)}"
        ) from error


def _is_ours(error: Exception) -> bool:
    if isinstance(error, TileError):
        return isinstance(error, CompilerError) and not isinstance(error, ReportedFault)
    # A warning is raised only because the user's filters ask for that.
    return not isinstance(error, MemoryError | TimeoutError | Warning)


def _versions() -> str:
    from importlib import metadata

    packages = (f"{d.name} {d.version}" for p in _PACKAGES for d in metadata.distributions(name=p))
    source = f"source {cache.source_fingerprint()[:12]}"
    return ", ".join(
        [*packages, source, f"Python {platform.python_version()}", platform.platform()]
    )


def _saved(sections: Mapping[str, object]) -> str:
    text = "".join(
        f"## {heading}\n\n{str(body).rstrip()}\n\n" for heading, body in sections.items()
    )
    try:
        path = cache.save("fault", text.encode(errors="backslashreplace"))
    except OSError as error:
        return f"A report could not be saved: {error}"
    return f"To reproduce it we need {path}, which holds the source of the kernel's file."
