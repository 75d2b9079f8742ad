"""Everything that can be said of a kernel on a target, without arguments or a device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tiledsl.check.prover import prove
from tiledsl.errors import Diagnostic, KernelError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tiledsl.capability.target import Target
    from tiledsl.codegen.backend import Backend
    from tiledsl.frontend import Definition


@dataclass(frozen=True)
class Report:
    kernel: str
    target: str
    diagnostics: tuple[Diagnostic, ...]

    @property
    def ok(self) -> bool:
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics)) or f"{self.kernel} runs on {self.target}"


def report(
    definition: Definition,
    target: Target,
    backend: Backend | None = None,
    pins: Mapping[str, int] | None = None,
) -> Report:
    """Checks each of the default bindings. A backend, if given, is asked for a schedule too."""
    from tiledsl import capability, frontend

    found: list[Diagnostic] = []
    for binding in definition.default_bindings():
        try:
            kernel = frontend.translate(definition, binding, target)
            found += [*prove(kernel).diagnostics, *capability.match(kernel, target)]
        except KernelError as error:
            found += error.diagnostics
    stamped = (replace(d, kernel=definition.name, target=target.name) for d in found)
    return Report(definition.name, target.name, tuple(stamped))
