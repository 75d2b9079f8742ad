"""Builds one grid's function. A family of GPUs adds its roles and its own instructions."""

from __future__ import annotations

from abc import ABC, abstractmethod

from tiledsl.capability import Target
from tiledsl.codegen.backend import Captures
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.builder import LaneBuilder, integer, without_dead_code
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.indices import Indices
from tiledsl.codegen.gpu.journal import Journal
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.launch import Launch, TensorMap
from tiledsl.codegen.gpu.lowering import Lowering
from tiledsl.codegen.gpu.memory import stride_symbol
from tiledsl.codegen.gpu.passes import Prepared
from tiledsl.codegen.gpu.programs import Dealer
from tiledsl.codegen.gpu.schedule.choices import (
    GROUP_WARPS,
    GridSchedule,
    Registers,
    thread_registers,
)
from tiledsl.codegen.gpu.shared import Allocator
from tiledsl.codegen.gpu.threads import Threads
from tiledsl.ir import ops
from tiledsl.ir.dtypes import DType, i32, i64
from tiledsl.ir.expr import Atom

WHOLE_BLOCK, CONSUMERS, PRODUCERS = range(3)
"""The numbers of the barriers."""


class BlockBuilder(ABC):
    def __init__(
        self,
        grid: Prepared,
        captures: Captures,
        schedule: GridSchedule,
        facts: Facts,
        target: Target,
    ) -> None:
        self._grid, self._captures, self._schedule = grid, captures, schedule
        self._facts, self._target = facts, target
        self._b = LaneBuilder()
        self._memory = Allocator()
        self._warps = schedule.warps + (GROUP_WARPS if grid.producer else 0)
        self.journal = Journal()
        even = thread_registers(target, self._warps * schedule.blocks_per_core)
        self.registers = Registers(even, even)

    def function(self, name: str, room: float) -> lanes.Function:
        """Shared memory that is only wanted, not needed, is taken while it fits in `room`."""
        self._memory.room = room
        b, schedule, warp_size = self._b, self._schedule, self._target.warp_size
        thread = b.special(lanes.Special.THREAD, i32)
        warp, lane = b.divide(thread, warp_size)
        # A shuffle tells the chip's compiler that the value is the same across the warp.
        warp = b.shuffle(warp, integer(0, i32))
        consumers = Threads(b, schedule.warps * warp_size, warp_size, lane, warp, CONSUMERS)
        self._roles(consumers)
        scratch, shared_bytes = self._memory.finish()
        launch = Launch(
            name,
            self._captures.words,
            self._warps * warp_size,
            shared_bytes,
            self._grid.steps,
            persistent=schedule.persistent,
            blocks_per_core=schedule.blocks_per_core,
            tensor_maps=self._tensor_maps(),
        )
        return lanes.Function(launch, without_dead_code(self._tuned((scratch, *b.body))))

    def _roles(self, consumers: Threads) -> None:
        self._lower(self._grid.consumer, consumers)

    def _tuned(self, body: lanes.Body) -> lanes.Body:
        """The chip's own passes over the lane IR."""
        return body

    def _tensor_maps(self) -> tuple[TensorMap, ...]:
        return ()

    @abstractmethod
    def _extension(self, ctx: Context, op: ops.Op) -> bool:
        """Lowers an operation with the chip's own instructions, or gives False."""

    def _lower(self, region: ops.Region, threads: Threads) -> None:
        b, captures, grid = self._b, self._captures, self._grid

        def word(place: int, dtype: DType = i64) -> Operand:
            b.add(lanes.ReadWord(result := Register(dtype), place))
            return result

        self._memory.begin_role()
        bounds = self._facts.bounds()
        symbols: dict[Atom, Operand] = {
            symbol: word(captures.word(symbol), i32 if bounds.exact(symbol, bits=32) else i64)
            for symbol in captures.symbols
        }
        for array in captures.arrays:
            symbols |= {
                stride_symbol(array, a): word(captures.word(array) + 1 + a)
                for a in range(array.rank)
            }
        addresses = {array.name: word(captures.word(array)) for array in captures.arrays}
        indices = Indices(b, bounds, symbols)
        ctx = Context(b, threads, indices, self._facts, self._memory, addresses, self.journal)
        for value in captures.values:
            ctx.set_scalar(value, word(captures.word(value), value.dtype))
        few = self._facts.few_programs
        one_each = few and grid.steps is not None and not self._schedule.persistent
        dealer = Dealer(b, self._schedule.order, few, one_each)
        Lowering(ctx, region, dealer, self._extension, grid.written, grid.ordered).run(region)
