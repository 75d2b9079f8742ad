"""Keeps what lark, YAML and Z3 worked out, so that a warm call imports none of them."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from tiledsl import cache
from tiledsl.capability.records import decoded, encoded
from tiledsl.capability.syntax import Apply, Clause, Expression, Junction, Like, Variable
from tiledsl.capability.vocabulary import Kind

T = TypeVar("T")

SYNTAX = Apply, Clause, Junction, Kind, Like, Variable
PREPARSED = Path(__file__).with_name("preparsed.json")
"""The expressions that ship with tiledsl, since building lark's parser would take a third of a
first call. It only ever saves time. tests/capability/test_preparsed.py writes it."""


def stored(parts: Iterable[str | bytes], build: Callable[[], T], classes: Iterable[type] = ()) -> T:
    """What `build` gives, which may hold records of `classes`."""
    value: T = decoded(cache.cached_json("capability", parts, lambda: encoded(build())), classes)
    return value


@functools.cache
def _preparsed() -> dict[str, Any]:
    return dict(json.loads(PREPARSED.read_bytes()))


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Expression:
    def build() -> Expression:
        from tiledsl.capability.parser import parse

        return parse(text)

    known: Expression | None = decoded(_preparsed().get(text), SYNTAX)
    return known or stored(("expression", text), build, SYNTAX)
