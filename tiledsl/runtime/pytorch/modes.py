"""The states of torch in which a tensor that looks plain may not be, and no call is replayed."""

from __future__ import annotations

import sys

from tiledsl.frozen import frozen


@frozen()
class Mode:
    """It is a global of one of torch's modules, which machine code can read in nanoseconds."""

    module: str
    variable: str
    idle: object

    def namespace(self) -> dict[str, object]:
        return getattr(sys.modules.get(self.module), "__dict__", {})

    def is_active(self) -> bool:
        return self.namespace().get(self.variable, self.idle) != self.idle


MODES = (
    Mode("torch.autograd.forward_ad", "_current_level", -1),
    Mode("torch.fx._symbolic_trace", "_is_fx_tracing_flag", False),
)


def any_active() -> bool:
    return any(mode.is_active() for mode in MODES)
