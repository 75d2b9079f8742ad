"""What a GPU schedule consists of, and the limits that it must keep to."""

from __future__ import annotations

from dataclasses import field, replace

from tiledsl.capability import WGMMA, Target
from tiledsl.codegen.gpu.programs import Order
from tiledsl.frozen import frozen
from tiledsl.ir.expr import Sym

GROUP_WARPS = 4
"""The warps that share one product, and the unit in which registers are handed over."""
_REGISTER_STEP = 8
_BLOCK_OVERHEAD = 1024
"""The shared memory that the driver keeps for each block."""


@frozen()
class Prediction:
    seconds: float = 0
    parts: dict[str, float] = field(default_factory=dict)
    """How long each resource is busy, in seconds. The longest bounds the time."""
    programs: int = 0
    operations: float = 0
    """Those of its products."""
    moved_bytes: float = 0


@frozen()
class GridSchedule:
    warps: int
    """Without those of the producer."""
    blocks_per_core: int = 1
    stages: int = 1
    outer_stages: int = 1
    store_buffers: int = 0
    registers: int = 0
    """What a consumer's thread is expected to need."""
    persistent: bool = False
    order: Order = field(default_factory=Order)
    rotates: bool = False
    """A product that feeds only an accumulator is put off by one iteration."""
    strip: int = 0
    """How many columns the epilogue takes at a time, if not all."""
    frugal: bool = False
    """Scratch memory that is only wanted, not needed, must fit in what the rings leave."""
    prediction: Prediction = field(default_factory=Prediction, repr=False, compare=False)

    def leaner(self) -> GridSchedule | None:
        """The next schedule to try if this one needs too much shared memory."""
        options = (
            replace(self, outer_stages=1),
            replace(self, stages=self.stages - (self.stages > 2)),
            replace(self, store_buffers=max(self.store_buffers - 1, 0)),
            replace(self, frugal=True),
            replace(self, blocks_per_core=max(self.blocks_per_core - 1, 1)),
            replace(self, stages=1),
        )
        return next((option for option in options if option != self), None)


@frozen()
class Schedule:
    blocks: dict[Sym, int]
    grids: tuple[GridSchedule, ...]


@frozen()
class Registers:
    """How many each thread has."""

    consumer: int
    producer: int

    @property
    def is_uneven(self) -> bool:
        return self.consumer != self.producer


def thread_registers(target: Target, warps: int) -> int:
    """What each thread can have, with this many warps on a core."""
    share = target.registers_per_core // (warps * target.warp_size)
    return min(share // _REGISTER_STEP * _REGISTER_STEP, target.registers_per_thread)


def register_budget(
    target: Target, warps: int, blocks_per_core: int, in_bulk: bool, wanted: int
) -> Registers:
    """The producer gives up what the consumers want. It needs more if it copies tiles itself."""
    even, groups = (
        thread_registers(target, (warps + GROUP_WARPS) * blocks_per_core),
        warps // GROUP_WARPS,
    )
    options = [Registers(even, even)]
    # Handing registers over came with the warpgroups.
    for kept in () if not target.has(WGMMA) else (40, 24) if in_bulk else (72, 56):
        share = (even * (groups + 1) - kept) // groups // _REGISTER_STEP * _REGISTER_STEP
        if kept < even < share <= target.registers_per_thread:
            options.append(Registers(share, even * (groups + 1) - share * groups))
    # The estimate is rough, so a little more than it is worth having.
    return next((option for option in options if option.consumer >= wanted + 32), options[-1])


def shared_budget(target: Target, blocks_per_core: int) -> int:
    return min(
        target.shared_memory, target.shared_memory_per_core // blocks_per_core - _BLOCK_OVERHEAD
    )
