"""Builds one grid's function: its arguments, its barriers, and a branch for each role."""

from __future__ import annotations

from tiledsl.capability import Family, Target
from tiledsl.codegen.backend import Captures
from tiledsl.codegen.gpu import lanes, operands
from tiledsl.codegen.gpu.builder import TRUE, LaneBuilder, integer, without_dead_code
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.indices import Indices
from tiledsl.codegen.gpu.journal import Journal
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.launch import Launch
from tiledsl.codegen.gpu.lowering import Lowering
from tiledsl.codegen.gpu.memory import stride_symbol
from tiledsl.codegen.gpu.passes import Prepared
from tiledsl.codegen.gpu.programs import Dealer
from tiledsl.codegen.gpu.schedule.choices import (
    GROUP_WARPS,
    GridSchedule,
    Registers,
    register_budget,
    thread_registers,
)
from tiledsl.codegen.gpu.shared import Allocator
from tiledsl.codegen.gpu.staged import (
    Acquire,
    Await,
    Fetch,
    Fill,
    Filler,
    Issue,
    Pack,
    Release,
    Stage,
)
from tiledsl.codegen.gpu.threads import Threads
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia import mma, wgmma
from tiledsl.codegen.nvidia.rings import Slots
from tiledsl.codegen.nvidia.tma import CopyEngine, bulk_store
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType, i32, i64
from tiledsl.ir.expr import Atom
from tiledsl.ir.traversal import definitions, walk

_WHOLE_BLOCK, _CONSUMERS, _PRODUCERS = range(3)


class BlockBuilder:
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
        self._b = b = LaneBuilder()
        self._memory = Allocator()
        self._engine = CopyEngine(facts, target)
        consumer = list(walk(grid.consumer))
        acquires = [op for op in consumer if isinstance(op, Acquire)]
        issues = [op for op in consumer if isinstance(op, Issue) and op.unit.family is Family.MMA]
        self._synchronous = {op.result for op in issues}
        fetched = {op.source for op in consumer if isinstance(op, Fetch)}
        fetched |= {factor for op in issues for factor in (op.a, op.b)}
        self._fetched = {
            op.ring for op in acquires if fetched.intersection(op.results) or any(op.clips)
        }
        self._rings = {
            ring: Slots(b, ring, self._memory, self._engine)
            for ring in dict.fromkeys(op.ring for op in acquires)
        }
        self._warps = schedule.warps + (GROUP_WARPS if grid.producer else 0)
        self._stored_in_bulk = False
        self.journal = Journal()
        even = thread_registers(target, self._warps * schedule.blocks_per_core)
        self.registers = Registers(even, even)

    def function(self, name: str) -> lanes.Function:
        b, schedule, warp_size = self._b, self._schedule, self._target.warp_size
        thread = b.special(lanes.Special.THREAD, i32)
        warp, lane = b.divide(thread, warp_size)
        # A shuffle tells ptxas that the value is the same across the warp.
        warp = b.shuffle(warp, integer(0, i32))
        consumers = Threads(b, schedule.warps * warp_size, warp_size, lane, warp, _CONSUMERS)
        if self._grid.producer is None:
            self._consume(consumers)
        else:
            group = GROUP_WARPS * warp_size
            self._both_roles(
                consumers,
                Threads(b, group, warp_size, lane, b.plus(warp, -schedule.warps), _PRODUCERS),
            )
        scratch, shared_bytes = self._memory.finish()
        launch = Launch(
            name,
            self._captures.words,
            self._warps * warp_size,
            shared_bytes,
            self._grid.steps,
            persistent=schedule.persistent,
            blocks_per_core=schedule.blocks_per_core,
            tensor_maps=tuple(self._engine.maps),
        )
        return lanes.Function(launch, without_dead_code([scratch, *b.body]))

    def _both_roles(self, consumers: Threads, producers: Threads) -> None:
        b, schedule = self._b, self._schedule
        all_bulk = all(ring.filler is Filler.ENGINE for ring in self._rings)
        self.registers = budget = register_budget(
            self._target, schedule.warps, schedule.blocks_per_core, all_bulk, schedule.registers
        )
        is_leader = b.compute(prim.EQ, producers.index, 0)
        with b.nested() as consuming:
            if budget.is_uneven:
                b.add(nv.SetMaxRegisters(budget.consumer, increase=True))
            self._consume(consumers)
        with b.nested() as producing:
            if budget.is_uneven:
                b.add(nv.SetMaxRegisters(budget.producer, increase=False))
            assert self._grid.producer is not None
            # One warp is enough to drive the copy engine.
            is_scalar = all_bulk and not any(
                value.shape for value in definitions(self._grid.producer)
            )
            with b.when(b.compute(prim.EQ, producers.warp, 0) if is_scalar else TRUE):
                self._lower(self._grid.producer, producers)
        with b.when(is_leader):
            for number in range(len(self._engine.maps)):
                b.add(nv.PrefetchTensorMap(number))
            for slots in self._rings.values():
                slots.initialize(producers.count, schedule.warps)
            b.add(self._engine.fence())
        b.add(lanes.Barrier(integer(_WHOLE_BLOCK, i32), consumers.count + producers.count))
        is_consumer = b.compute(prim.LT, consumers.warp, schedule.warps)
        b.add(lanes.If(is_consumer, tuple(consuming), tuple(producing)))

    def _consume(self, threads: Threads) -> None:
        self._lower(self._grid.consumer, threads)
        if self._stored_in_bulk:
            self._b.add(nv.TmaStoreWait(0))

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

    def _extension(self, ctx: Context, op: ops.Op) -> bool:
        match op:
            case Fill(ring):
                self._rings[ring].fill(ctx, op)
            case Acquire(_, ring):
                self._rings[ring].acquire(ctx, op)
            case Release(ring):
                self._rings[ring].release(ctx, ring in self._fetched)
            case Stage():
                operands.stage(ctx, op, self._engine.fence())
            case Pack():
                operands.pack(ctx, op)
            case Issue(unit=unit) if unit.family is Family.MMA:
                mma.issue(ctx, op)
            case Issue():
                resident = self._warps * self._schedule.blocks_per_core
                wgmma.issue(ctx, op, thread_registers(self._target, resident))
            case Await(made, values) if self._synchronous.intersection(values):
                ctx[made[0]] = ctx[values[0]]
            case Await():
                wgmma.wait(ctx, op)
            case ops.Store(access) if access.array.memory not in self._grid.ordered:
                done = bulk_store(ctx, self._engine, op, self._schedule.store_buffers)
                self._stored_in_bulk |= done
                return done
            case _:
                return False
        return True
