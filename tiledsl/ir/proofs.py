"""What the checker found out about one kernel, in a form that the cache can keep."""

from __future__ import annotations

import itertools
import json
from dataclasses import asdict, replace
from typing import Any

from tiledsl.errors import Diagnostic, KernelError, Position
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.traversal import rewrite

FORMAT = 1

MemoryOp = ops.Load | ops.Store | ops.Atomic


@frozen()
class Waiver:
    """A reason given to `tile.unchecked`, with the first access that it covers."""

    reason: str
    position: Position | None

    def __str__(self) -> str:
        return f"unchecked at {self.position}: {self.reason}"


@frozen()
class Proofs:
    diagnostics: tuple[Diagnostic, ...]
    guards: tuple[tuple[int, ...], ...]
    """For each load, store and atomic, in source order, the axes that may leave the array."""
    uncovered: tuple[str, ...]
    """The `Out`s that are not proved to be written completely, so must be allocated as zeros."""
    waivers: tuple[Waiver, ...] = ()
    overwritten: tuple[str, ...] = ()
    """The scratch arrays whose zeros are never read, so need not be written."""

    @property
    def ok(self) -> bool:
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def apply(self, kernel: ops.Kernel) -> ops.Kernel:
        """The kernel that was proved, without its `Require`s and the guards that never act.

            load x[m.start + $0?, ids?]   ->   load x[m.start + $0, ids?]

        Raises `KernelError` if the kernel was refused.
        """
        if not self.ok:
            raise KernelError(d for d in self.diagnostics if d.severity == "error")
        places = itertools.count()

        def drop(op: ops.Op) -> list[ops.Op] | None:
            if isinstance(op, MemoryOp):
                return [replace(op, access=replace(op.access, guarded=self.guards[next(places)]))]
            if isinstance(op, ops.Scratch) and op.array.name in self.overwritten:
                return [replace(op, zeroed=False)]
            return [] if isinstance(op, ops.Require) else None

        return replace(kernel, body=rewrite(kernel.body, drop))

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    @staticmethod
    def from_json(text: str | bytes) -> Proofs:
        """Raises `ValueError` for text that this version's `to_json` did not write."""
        try:
            data = json.loads(text)
            if data["format"] != FORMAT:
                raise ValueError(f"these proofs have format {data['format']}, not {FORMAT}")
            return Proofs(
                tuple(Diagnostic(**_placed(item, "position")) for item in data["diagnostics"]),
                tuple(map(tuple, data["guards"])),
                tuple(data["uncovered"]),
                tuple(Waiver(**_placed(item, "position")) for item in data["waivers"]),
                tuple(data["overwritten"]),
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"these proofs are damaged: {error}") from error


def _placed(fields: dict[str, Any], key: str) -> dict[str, Any]:
    """`fields`, with the position under `key` rebuilt."""
    return {**fields, key: fields[key] and Position(**_placed(fields[key], "caller"))}
