"""The tile-level passes that take one grid from the checked IR to the two roles of a block."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl import numerics
from tiledsl.codegen.gpu.atomics import in_vectors
from tiledsl.codegen.gpu.batching import batch_loads
from tiledsl.codegen.gpu.coarse import Approximations, coarsen
from tiledsl.codegen.gpu.counting import count_from_zero
from tiledsl.codegen.gpu.deferral import defer_sums
from tiledsl.codegen.gpu.facts import Facts, host_scalars
from tiledsl.codegen.gpu.masks import drop_proved_masks, skip_idle_masks, specialize_interiors
from tiledsl.codegen.gpu.ordering import ordered_memory
from tiledsl.codegen.gpu.overlap import overlap_products
from tiledsl.codegen.gpu.padding import capacities, pad
from tiledsl.codegen.gpu.pipeline import Copies, split_roles
from tiledsl.codegen.gpu.prefetch import prefetch, prefetch_operands, stage_misfits, transposing
from tiledsl.codegen.gpu.rows import back_and_forth
from tiledsl.codegen.gpu.schedule.choices import GROUP_WARPS, GridSchedule
from tiledsl.codegen.gpu.staged import verify_waits
from tiledsl.codegen.gpu.strips import in_strips
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym
from tiledsl.ir.simplify import simplify, written_memory
from tiledsl.ir.traversal import clone, free_symbols, free_values, walk
from tiledsl.ir.verifier import verify_region


@frozen()
class Chip:
    """What the passes need to know of a family of GPUs."""

    native: numerics.Native
    approximations: Approximations
    copies: Copies
    warp_size: int
    prefetches: bool = False
    """Factors come to shared memory through registers, which are loaded one iteration ahead."""
    atomic_bits: int = 0


@frozen()
class Prepared:
    producer: ops.Region | None
    consumer: ops.Region
    steps: tuple[int, ...] | None
    written: set[str]
    ordered: set[str]
    """The arrays whose accesses may need a barrier between them."""


def prepare(
    grid: ops.Grid,
    kernel: ops.Kernel,
    blocks: Mapping[Sym, int],
    schedule: GridSchedule,
    facts: Facts,
    chip: Chip,
) -> Prepared:
    bounds, sizes = facts.bounds(), {**facts.exact, **blocks}
    positive = [host_scalars(kernel)[place] for place in facts.positive]
    region = simplify(clone(ops.Region((grid,)), {}, sizes))
    steps = _steps(region)
    region = simplify(coarsen(region, positive, chip.approximations))
    limits = {extent.substitute(sizes): limit for extent, limit in facts.extents.items()}
    region = count_from_zero(pad(region, capacities(region, bounds, limits)), bounds)
    threads = schedule.warps * chip.warp_size
    region = defer_sums(simplify(drop_proved_masks(region, bounds)), facts, threads, chip.warp_size)
    region = simplify(numerics.legalize(region, chip.native))
    verify_region(region, free_values(grid), free_symbols(grid))

    written, ordered = written_memory(region), ordered_memory(region)
    # Strips never meet, so their stores need no order.
    region = in_strips(region, schedule.strip) if schedule.strip else region
    roles = split_roles(back_and_forth(region, ordered), bounds, facts, chip.copies, schedule)
    consumer = overlap_products(roles.consumer, schedule.rotates, schedule.warps == GROUP_WARPS)
    if chip.prefetches:
        consumer = transposing(stage_misfits(consumer), facts, threads)
        consumer = prefetch(consumer, written)
    consumer = prefetch_operands(consumer, written)
    if not any(isinstance(op, ops.Dot) for op in walk(region)):
        consumer = batch_loads(consumer, written, facts, threads)
    consumer = simplify(specialize_interiors(consumer, bounds))
    consumer = in_vectors(skip_idle_masks(consumer, bounds), bounds, facts, chip.atomic_bits)
    verify_waits(consumer)
    return Prepared(roles.producer, consumer, steps, written, ordered)


def _steps(region: ops.Region) -> tuple[int, ...] | None:
    """By what the host divides each range's length to count the programs, if it can."""
    grids = [op for op in walk(region) if isinstance(op, ops.Grid)]
    if len(grids) != 1:
        return None
    return tuple(over.size.offset if isinstance(over, ops.Spans) else 1 for over in grids[0].ranges)
