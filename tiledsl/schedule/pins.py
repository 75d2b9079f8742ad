"""The choices that a user pinned with `kernel.schedule(...)`."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.errors import Diagnostic, KernelError
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym

OPTIONS = ("stages", "warps", "resident", "splits", "swapped")
"""What can be pinned besides block sizes. A target that has no use for one ignores it."""


def resource_error(kernel: ops.Kernel, target: str, message: str, advice: str) -> KernelError:
    found = Diagnostic(
        "resource", message, kernel.at, kernel=kernel.name, target=target, help=advice
    )
    return KernelError([found])


def pinned_blocks(kernel: ops.Kernel, target: str, pins: Mapping[str, int]) -> dict[Sym, int]:
    """The block sizes that `pins` fixes. A pin that names nothing, or cannot hold, is refused."""
    names = [*dict.fromkeys(block.name for block in kernel.blocks), *OPTIONS]
    for name, size in pins.items():
        if name not in names:
            message = f"`{name}` is not a choice in the schedule of {kernel.name}"
            raise resource_error(kernel, target, message, f"pin any of {', '.join(names)}")
        if size < 1 and (name, size) != ("swapped", 0):
            raise resource_error(kernel, target, f"{name}={size} is not positive", "pin 1 or more")
    sizes = {block.size: pins[block.name] for block in kernel.blocks if block.name in pins}
    for block in kernel.blocks:
        if sizes.get(block.size, 0) % block.multiple_of:
            message = (
                f"{block.name}={pins[block.name]} would cut through a group of {block.multiple_of}"
            )
            raise resource_error(kernel, target, message, f"pin a multiple of {block.multiple_of}")
    return sizes
