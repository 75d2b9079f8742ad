"""Loads a code object, and launches its grids."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence

from tiledsl.codegen.backend import Code, Launcher, Placement
from tiledsl.codegen.gpu.launch import Launch
from tiledsl.errors import DeviceError
from tiledsl.runtime.hip import driver

_MOST_THREADS = 2**32 - 1
"""In a whole launch."""


class HipExecutor:
    """Belongs to the device that is current when it is made."""

    def __init__(self, code: Code, code_object: bytes) -> None:
        self._launches = [Launch.from_json(launch) for launch in code.launches]
        # HIP may read the image again later, so it is kept for as long as the module.
        self._image = code_object
        module = driver.call("hipModuleLoadData", code_object)
        self._functions = [
            driver.call("hipModuleGetFunction", module, launch.symbol.encode())
            for launch in self._launches
        ]
        self._cores = driver.current_device().cores

    def prepare(
        self, grid: int, placements: Mapping[str, Placement], lengths: tuple[int, ...]
    ) -> Launcher:
        launch, function = self._launches[grid], self._functions[grid]
        blocks = launch.blocks(lengths, self._cores)
        if blocks * launch.threads > _MOST_THREADS:
            raise DeviceError(
                f"HIP cannot launch {blocks} programs of {launch.threads} threads, which are 2**32 "
                "or more in all: pin larger blocks, or call the kernel on parts of the arrays"
            )

        def run(words: Sequence[int], stream: int) -> None:
            if blocks:
                arguments = tuple(map(ctypes.c_int64, (*words, blocks)))
                # The code object itself says how much shared memory a block gets.
                driver.call(
                    "hipModuleLaunchKernel", function, blocks, 1, 1, launch.threads, 1, 1,
                    0, stream, None, arguments,
                )  # fmt: skip

        return run
