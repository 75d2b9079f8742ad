"""Tells how to install what an optional feature needs."""

from __future__ import annotations

import shlex
import sys
from importlib.util import find_spec


def advice(extra: str) -> str:
    """A command that names the extra's packages, so that it works however tiledsl was installed."""
    from importlib import metadata

    listed = (entry.partition(";") for entry in metadata.requires("tiledsl") or ())
    packages = [package.strip() for package, _, marker in listed if f'"{extra}"' in marker]
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])


def require(module: str, feature: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(f"{feature} needs {module}: {advice(extra)}", name=module)
