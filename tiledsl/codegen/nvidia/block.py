"""A block's roles on NVIDIA's GPUs: their rings, their registers and their instructions."""

from __future__ import annotations

from tiledsl.capability import Family, Target
from tiledsl.codegen.backend import Captures
from tiledsl.codegen.gpu import lanes, operands
from tiledsl.codegen.gpu.block import PRODUCERS, WHOLE_BLOCK, BlockBuilder
from tiledsl.codegen.gpu.builder import TRUE, integer
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.codegen.gpu.lookahead import Commit, Drain, after_rings
from tiledsl.codegen.gpu.passes import Prepared
from tiledsl.codegen.gpu.schedule.choices import (
    GROUP_WARPS,
    GridSchedule,
    register_budget,
    thread_registers,
)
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
from tiledsl.codegen.nvidia.bit_fields import convert_fields
from tiledsl.codegen.nvidia.interleaving import interleaved
from tiledsl.codegen.nvidia.rings import SignalledSlots, Slots
from tiledsl.codegen.nvidia.stores import bulk_store
from tiledsl.codegen.nvidia.tables import shuffle_tables
from tiledsl.codegen.nvidia.tma import CopyEngine
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32
from tiledsl.ir.traversal import definitions, walk


class NvidiaBlock(BlockBuilder):
    def __init__(
        self,
        grid: Prepared,
        captures: Captures,
        schedule: GridSchedule,
        facts: Facts,
        target: Target,
    ) -> None:
        super().__init__(grid, captures, schedule, facts, target)
        self._engine = CopyEngine(facts, target)
        consumer = list(walk(grid.consumer))
        acquires = [op for op in consumer if isinstance(op, Acquire)]
        issues = [op for op in consumer if isinstance(op, Issue) and op.unit.family is Family.MMA]
        self._synchronous = {op.result for op in issues}
        fetched = {op.source for op in consumer if isinstance(op, Fetch)}
        fetched |= {factor for op in issues for factor in (op.a, op.b)}
        fetched |= {op.places for op in consumer if isinstance(op, Issue) and op.places}
        self._only_fetched = fetched - {
            v for op in consumer if isinstance(op, Issue) for v in op.inputs
        }
        self._fetched = {op.ring for op in acquires if fetched.intersection(op.results)}
        self._rings = {
            ring: SignalledSlots(self._b, ring, self._memory, self._engine)
            if grid.producer
            else Slots(self._b, ring, self._memory)
            for ring in dict.fromkeys(op.ring for op in acquires)
        }
        self._stored_in_bulk = False
        self._vacant = set() if self._engine.has_producer else after_rings(grid.consumer)

    def _roles(self, consumers: Threads) -> None:
        if self._grid.producer is None:
            self._consume(consumers)
            return
        b, size = self._b, consumers.warp_size
        warp = b.plus(consumers.warp, -self._schedule.warps)
        self._both_roles(
            consumers, Threads(b, GROUP_WARPS * size, size, consumers.lane, warp, PRODUCERS)
        )

    def _tuned(self, body: lanes.Body) -> lanes.Body:
        return interleaved(convert_fields(shuffle_tables(body)))

    def _tensor_maps(self) -> tuple[TensorMap, ...]:
        return tuple(self._engine.maps)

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
            self._produce(producers, all_bulk)
        with b.when(is_leader):
            for number in range(len(self._engine.maps)):
                b.add(nv.PrefetchTensorMap(number))
            for slots in self._rings.values():
                assert isinstance(slots, SignalledSlots)
                slots.initialize(producers.count, schedule.warps)
            b.add(self._engine.fence())
        b.add(lanes.Barrier(integer(WHOLE_BLOCK, i32), consumers.count + producers.count))
        is_consumer = b.compute(prim.LT, consumers.warp, schedule.warps)
        b.add(lanes.If(is_consumer, tuple(consuming), tuple(producing)))

    def _produce(self, threads: Threads, all_bulk: bool) -> None:
        b, region = self._b, self._grid.producer
        assert region is not None
        # One warp is enough to drive the copy engine.
        is_scalar = all_bulk and not any(value.shape for value in definitions(region))
        with b.when(b.compute(prim.EQ, threads.warp, 0) if is_scalar else TRUE):
            self._lower(region, threads)

    def _consume(self, threads: Threads) -> None:
        self._lower(self._grid.consumer, threads)
        if self._stored_in_bulk:
            self._b.add(nv.TmaStoreWait(0))

    def _extension(self, ctx: Context, op: ops.Op) -> bool:
        ctx.memory.vacant = op in self._vacant
        match op:
            case Commit():
                ctx.b.add(nv.CopyAsyncCommit())
            case Drain(pending):
                ctx.b.add(nv.CopyAsyncWait(pending))
                ctx.threads.barrier()
            case Fill(ring):
                self._rings[ring].fill(ctx, op)
            case Acquire(_, ring):
                self._rings[ring].acquire(ctx, op, not self._only_fetched.issuperset(op.results))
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
