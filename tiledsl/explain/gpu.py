"""Explains a plan for a GPU: each grid's schedule, resources and predicted time."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tiledsl.capability import Target
from tiledsl.codegen.backend import Plan, outermost_grids
from tiledsl.codegen.gpu.backend import Choices, GpuBackend, Lowered
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.schedule.timing import LAUNCH_SECONDS
from tiledsl.codegen.gpu.staged import Acquire, Fill, Issue, UnitDot, sizes
from tiledsl.errors import TargetError
from tiledsl.explain import wording
from tiledsl.explain.instructions import Describer
from tiledsl.explain.model import Forecast, GridReport, Picture, by_line
from tiledsl.explain.products import dense_fallbacks, widenings
from tiledsl.explain.timeline import sketch
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk
from tiledsl.runtime.backends import backend_for

_MOST_PICTURES = 6


def report(
    kernel: ops.Kernel, plan: Plan, target: Target
) -> tuple[dict[str, int], list[GridReport]]:
    choices, backend = plan.choices, backend_for(target)
    if not isinstance(backend, GpuBackend):
        raise TargetError(f"the backend of {target} does not explain its plans")
    assert isinstance(choices, Choices)
    pairs = zip(outermost_grids(plan.kernel.body), backend.lower_grids(plan, target), strict=True)
    grids = [_grid(kernel, grid, made, choices.facts, target) for grid, made in pairs]
    chosen = choices.schedule.blocks
    blocks = {b.name: chosen[b.size] for b in plan.kernel.blocks if b.size in chosen}
    if choices.structure.swapped:
        blocks["swapped"] = 1
    if choices.structure.parts:
        blocks["splits"] = choices.structure.parts[1]
    return blocks, grids


def _grid(
    kernel: ops.Kernel, grid: ops.Grid, made: Lowered, facts: Facts, target: Target
) -> GridReport:
    describer, forecast = Describer(grid, facts, target), _forecast(grid, made, target)
    loads_first = sorted(made.journal.entries, key=lambda entry: not isinstance(entry.op, Fill))
    remarks = [remark for entry in loads_first for remark in describer.remarks(entry)]
    return GridReport(
        grid.at,
        wording.forecast_facts(forecast) | _schedule(made, target) | _resources(made, target),
        by_line(
            [*remarks, *dense_fallbacks(kernel, grid, target), *widenings(kernel, grid, target)],
            grid.at,
        ),
        forecast,
        sketch(made.prepared.consumer, made.schedule.warps, target),
        tuple(_pictures(made, target))[:_MOST_PICTURES],
    )


def _forecast(grid: ops.Grid, made: Lowered, target: Target) -> Forecast:
    predicted, clocks = made.schedule.prediction, target.cores * target.clock
    rates = [op.unit.rate for op in walk(grid.body) if isinstance(op, UnitDot)]
    # Without products, each instruction on an element counts as one operation.
    elementwise = predicted.parts["arithmetic"] * clocks * target.vector_rate / 2
    return Forecast(
        predicted.seconds,
        {**predicted.parts, "launch": LAUNCH_SECONDS},
        predicted.operations or elementwise,
        predicted.moved_bytes,
        clocks * max(rates, default=target.vector_rate),
        target.bandwidth,
    )


def _schedule(made: Lowered, target: Target) -> dict[str, str]:
    schedule, launch = made.schedule, made.function.launch
    programs = f"{schedule.prediction.programs}, one for each block"
    if launch.persistent or launch.steps is None:
        count = "counted on the device" if launch.steps is None else schedule.prediction.programs
        programs = f"{count}, dealt to at most {target.cores * launch.blocks_per_core} blocks"
    if schedule.order.uneven:
        programs += ", long and short in pairs" if schedule.order.paired else ", longest first"
    loading = launch.threads // target.warp_size - schedule.warps
    facts = {"programs": programs, "warps": str(schedule.warps)}
    if loading:
        facts["warps"] += f" that compute, and {loading} that load"
    consumer = list(walk(made.prepared.consumer))
    rings = dict.fromkeys(op.ring for op in consumer if isinstance(op, Acquire))
    if rings:
        slots = ((ring.slots, sum(buffer.bytes for buffer in ring.buffers)) for ring in rings)
        facts["stages"] = ", ".join(f"{count} of {wording.size(size)}" for count, size in slots)
    if schedule.strip:
        facts["epilogue"] = f"in strips of {schedule.strip} columns"
    return facts


def _resources(made: Lowered, target: Target) -> dict[str, str]:
    launch, registers = made.function.launch, made.registers
    budget = f"up to {registers.consumer} for each thread"
    if registers.is_uneven:
        budget += f" that computes, and {registers.producer} for each that loads"
    resident = launch.threads * launch.blocks_per_core
    return {
        "registers": f"{budget}; about {made.schedule.registers} are needed",
        "shared memory": " of ".join(
            map(wording.size, (launch.shared_bytes, target.shared_memory))
        ),
        "occupancy": f"at least {wording.counted(launch.blocks_per_core, 'block')} on each core, "
        f"with {resident} of its {target.threads_per_core} threads",
    }


def _pictures(made: Lowered, target: Target) -> Iterator[Picture]:
    """One for each way in which a product or an access is laid out."""
    seen = set()
    for entry in made.journal.entries:
        match entry.op:
            case Issue(result) | ops.Dot(result):
                title, shape = "the sums of the dot", sizes(result.shape)
            case ops.Load(_, access) | ops.Store(access):
                verb = type(entry.op).__name__.lower()
                title, shape = f"the {verb} of {access.array.name}", sizes(access.shape)
            case _:
                continue
        if entry.layout and math.prod(shape) > 1 and (shape, entry.layout) not in seen:
            seen.add((shape, entry.layout))
            where = f" at line {entry.op.at.line}" if entry.op.at else ""
            yield Picture(title + where, shape, entry.layout, target.warp_size)
