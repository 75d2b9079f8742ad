"""What a replay is, for those who make one and those who call it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

Replay = Callable[[bytearray, tuple[object, ...], Mapping[str, object]], Any]
"""Takes a word for each argument, and the arguments themselves. It gives what the call returns."""

MISS: Any = object()
"""What a replay gives if it turns out not to serve. It has done nothing then."""

MOST_WORDS = 512
"""Of one launch: as many as fit among the parameters of a CUDA kernel."""
