"""Keeps what lark, YAML and Z3 worked out, so that a warm call imports none of them."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable
from typing import TypeVar

from tiledsl import cache
from tiledsl.capability import preparsed
from tiledsl.capability.syntax import Expression

T = TypeVar("T")


def stored(parts: Iterable[str | bytes], build: Callable[[], T]) -> T:
    """What `build` gives. The cache is trusted with machine code, and so with pickles too."""
    value: T = pickle.loads(cache.cached_bytes("capability", parts, lambda: pickle.dumps(build())))
    return value


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Expression:
    def build() -> Expression:
        from tiledsl.capability.parser import parse

        return parse(text)

    return preparsed.clause(text) or stored(("expression", text), build)
