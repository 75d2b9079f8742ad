"""Launches a plan's grids in the simulator."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tiledsl.codegen.backend import Captures, Placement, Plan, outermost_grids
from tiledsl.codegen.gpu import lanes
from tiledsl.simulator import accesses, amd, arithmetic, barriers, nvidia
from tiledsl.simulator.block import Block, Grid
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.memory import Buffer, GlobalMemory
from tiledsl.simulator.program import Program

if TYPE_CHECKING:
    from tiledsl.capability.target import Target

RULES = (accesses, amd, arithmetic, barriers, nvidia)
"""The modules that give instructions their meaning."""
RESIDENT_BLOCKS = 3
"""So few that the blocks of a small persistent grid run several programs each, and rings wrap."""
MOST_THREADS = 1024


class Lowering(Protocol):
    """A backend whose code is lane IR."""

    def lower(self, plan: Plan, target: Target) -> list[lanes.Function]: ...


class Simulation:
    """One function, ready to be launched any number of times."""

    def __init__(self, function: lanes.Function, warp: int = 32) -> None:
        self.launch = launch = function.launch
        whole = 0 < launch.threads <= MOST_THREADS and launch.threads % warp == 0
        require(whole, f"a block cannot have {launch.threads} threads")
        self._program = Program(function, warp)

    def run(self, blocks: int, words: Sequence[int], buffers: Sequence[Buffer], seed: int) -> None:
        """Runs the blocks one by one, in an order that `seed` decides like all others."""
        require(len(words) == self.launch.words, f"the launch takes {self.launch.words} words")
        grid = Grid(self._program, blocks, words, GlobalMemory(buffers), random.Random(seed))
        with np.errstate(all="ignore"):
            for number in grid.random.sample(range(blocks), blocks):
                try:
                    Block(grid, number).run()
                except SimulationError as error:
                    error.places.append(f"block {number} of {blocks} of {self.launch.name}")
                    raise


class SimulatedExecutor:
    """Runs what `backend` makes of a plan, on arrays in the host's memory."""

    def __init__(self, plan: Plan, target: Target, backend: Lowering, seed: int = 0) -> None:
        self._seed = seed
        self._captures = [Captures.of(g, plan.kernel) for g in outermost_grids(plan.kernel.body)]
        self._simulations = [Simulation(f, target.warp_size) for f in backend.lower(plan, target)]

    def prepare(
        self, grid: int, placements: Mapping[str, Placement], lengths: tuple[int, ...]
    ) -> Callable[[Sequence[int], int], None]:
        simulation, captures = self._simulations[grid], self._captures[grid]
        launch = simulation.launch
        blocks = launch.blocks(lengths, cores=RESIDENT_BLOCKS)
        if launch.persistent or launch.steps is None:
            blocks = min(blocks, RESIDENT_BLOCKS)

        def run(words: Sequence[int], stream: int) -> None:
            buffers = [
                Buffer(array, placements[array.name], words[captures.word(array)])
                for array in captures.arrays
            ]
            simulation.run(blocks, words, buffers, self._seed)

        return run
