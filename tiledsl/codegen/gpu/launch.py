"""What it takes to launch one compiled grid. The driver and the simulator both read this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tiledsl.frozen import frozen

MOST_BLOCKS = 2**30


@frozen()
class TensorMap:
    """A tiled view of an array for the bulk copy engine. Elements outside it read as zero."""

    array: str
    axes: tuple[int, ...]
    """All of the array's axes, innermost first. The first has unit stride."""
    box: tuple[int, ...]
    """The elements that one copy moves along each of `axes`."""
    swizzle: int
    """In bytes: 32, 64 or 128, or 0 for none."""


@frozen()
class Launch:
    """The function takes its tensor maps, by value, and then `words` arguments of 8 bytes.

    Launch as many blocks as `blocks` says.
    """

    name: str
    words: int
    threads: int
    shared_bytes: int
    steps: tuple[int, ...] | None
    """The block size or step of each of the grid's ranges. None if only the device can count."""
    persistent: bool = False
    """Launch no more blocks than fit on the chip at once."""
    blocks_per_core: int = 1
    """How many must fit on one core, which bounds each thread's registers."""
    tensor_maps: tuple[TensorMap, ...] = ()

    @property
    def symbol(self) -> str:
        """The function's name in compiled code, where only ASCII is allowed."""
        plain = (
            c if c.isascii() and (c.isalnum() or c == "_") else f"_{ord(c):x}" for c in self.name
        )
        return "tiledsl_" + "".join(plain)

    def blocks(self, lengths: Sequence[int], cores: int) -> int:
        """How many blocks to launch, given `high - low` or `stop - start` of each of the ranges."""
        resident = cores * self.blocks_per_core
        if self.steps is None:
            return resident
        programs = 1
        for length, step in zip(lengths, self.steps, strict=True):
            programs *= max(-(-length // step), 0)
        return min(programs, resident if self.persistent else MOST_BLOCKS)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Launch:
        maps = tuple(
            TensorMap(m["array"], tuple(m["axes"]), tuple(m["box"]), m["swizzle"])
            for m in data["tensor_maps"]
        )
        steps = None if data["steps"] is None else tuple(data["steps"])
        return Launch(**{**data, "steps": steps, "tensor_maps": maps})
