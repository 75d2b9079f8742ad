"""Finds the other errors of a kernel that the frontend refused, so that all come at once."""

from __future__ import annotations

from tiledsl import capability
from tiledsl.capability import Target
from tiledsl.check.prover import prove
from tiledsl.errors import Diagnostic, KernelError
from tiledsl.frontend import Refused


class Rejection:
    def __init__(self, error: KernelError) -> None:
        self._rest = error.rest if isinstance(error, Refused) else None
        proved = prove(self._rest).diagnostics if self._rest else ()
        # Nothing can be said of coverage, since a statement that is missing may be a store.
        others = (d for d in proved if d.severity == "error" and d.code != "coverage")
        self._errors = *error.diagnostics, *others

    def on(self, target: Target) -> tuple[Diagnostic, ...]:
        matched = capability.match(self._rest, target) if self._rest else []
        return *self._errors, *(d for d in matched if d.severity == "error")
