"""The steps of one call, with a launcher ready for each grid."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from tiledsl.codegen.backend import Executor, Launcher
from tiledsl.runtime.arrays import Library
from tiledsl.runtime.host import Allocation, Launch, Step, Trace


class Script:
    """It serves every call with the same problem and the same `consulted` scalars."""

    def __init__(self, trace: Trace, executor: Callable[[], Executor], words: Mapping[str, int]):
        """`words` has the bits of each scalar argument. If nothing is launched, nothing loads."""
        self.consulted = {name: words[name] for name in trace.consulted}
        self.steps: list[tuple[Step, Launcher | None]] = []
        self._executor: Executor | None = None
        launchers: dict[Hashable, Launcher] = {}
        for step in trace.steps:
            launcher = None
            if isinstance(step, Launch):
                key = step.grid, tuple(step.placements.values()), step.lengths
                if key not in launchers:
                    self._executor = loaded = self._executor or executor()
                    launchers[key] = loaded.prepare(step.grid, step.placements, step.lengths)
                launcher = launchers[key]
            self.steps.append((step, launcher))

    def serves(self, words: Mapping[str, int]) -> bool:
        return self.consulted.items() <= words.items()

    def run(self, inputs: dict[str, int], library: Library, stream: int) -> None:
        """`inputs` has the address of each array and the bits of each scalar."""
        # An allocator that frees in stream order lets scratch go before the grids have finished.
        scratch = {}
        for step, launcher in self.steps:
            match step:
                case Launch() if launcher:
                    words = list(step.words)
                    for place, name in step.inputs:
                        words[place] = inputs[name]
                    launcher(words, stream)
                case Allocation(name, shape, dtype, zeroed):
                    scratch[name], inputs[name] = library.allocate(shape, dtype, zeroed=zeroed)
                case str():
                    print(step)
