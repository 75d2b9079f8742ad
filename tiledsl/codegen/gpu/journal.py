"""What the lowering made of each tile operation, kept so that it can be explained."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.indices import Indices
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.layout import Layout


@dataclass
class Entry:
    op: ops.Op
    bounds: Bounds
    layout: Layout | None
    """That of its result, or of what it stores."""
    instructions: list[lanes.Instruction] = field(default_factory=list)
    exchanged: list[tuple[int, ...]] = field(default_factory=list)
    """The shape of each tile that had to change layout for it."""
    refusal: str | None = None
    """Why it did not get a better instruction."""


class Journal:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._open: list[Entry] = []

    @property
    def current(self) -> Entry:
        return self._open[-1]

    @contextmanager
    def recording(self, op: ops.Op, indices: Indices, layout: Layout | None) -> Iterator[None]:
        entry, body = Entry(op, indices.bounds, layout), indices.b.body
        start = len(body)
        self.entries.append(entry)
        self._open.append(entry)
        yield
        self._open.pop().instructions = body[start:]
