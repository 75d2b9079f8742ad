"""What the simulator reports."""

from __future__ import annotations

from typing import Literal

from tiledsl.errors import CompilerError

Kind = Literal[
    "malformed", "address", "undefined", "race", "deadlock",
    "barrier", "proxy fence", "wgmma fence", "in flight", "tensor map",
]  # fmt: skip


class SimulationError(CompilerError):
    """Generated code broke a rule of the hardware. Only the compiler can be at fault."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.places: list[str] = []
        """Where it happened, innermost first."""

    def __str__(self) -> str:
        return "\n  in ".join([f"{self.kind}: {self.message}", *self.places])


def require(condition: object, message: str) -> None:
    """Refuses an instruction that no chip would take."""
    if not condition:
        raise SimulationError("malformed", message)
