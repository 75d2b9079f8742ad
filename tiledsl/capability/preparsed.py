"""The clauses that ship with tiledsl, already parsed.

Building lark's parser would take a third of a first call. A text that is not here is parsed as
usual, so the file only ever saves time. tests/capability/test_preparsed.py writes it.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from tiledsl.capability.syntax import Apply, Clause, Variable
from tiledsl.capability.vocabulary import Kind

FILE = Path(__file__).with_suffix(".json")


@functools.cache
def _entries() -> dict[str, Any]:
    return dict(json.loads(FILE.read_text(encoding="utf-8")))


def clause(text: str) -> Clause | None:
    if text not in _entries():
        return None
    kind, arguments, constraints = _entries()[text]
    return Clause(Kind(kind), tuple(map(_decoded, arguments)), tuple(map(_decoded, constraints)))


def _decoded(item: Any) -> Any:
    """A variable is `[name]`, and an operator `[sign, *operands]`."""
    match item:
        case [name]:
            return Variable(name)
        case [sign, *operands]:
            return Apply(sign, tuple(map(_decoded, operands)))
    return item
