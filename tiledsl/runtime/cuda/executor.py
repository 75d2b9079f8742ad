"""Loads compiled PTX, and launches its grids."""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tiledsl.codegen.backend import Captures, Code, Placement, Plan, outermost_grids
from tiledsl.codegen.gpu.launch import Launch
from tiledsl.codegen.nvidia.tensor_maps import Geometry
from tiledsl.frozen import frozen
from tiledsl.runtime.cuda import driver, tensor_maps

if TYPE_CHECKING:
    from tiledsl.capability.target import Target

_REMEMBERED_ADDRESSES = 256


def load(ptx: str, launches: Sequence[Launch]) -> list[Any]:
    """The function of each launch, for any context of the current device."""
    cuda = driver.bindings()
    # The library is never unloaded, since a captured graph may still launch its kernels.
    library = driver.call("cuLibraryLoadData", ptx.encode() + b"\0", [], [], 0, [], [], 0)
    limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    device, functions = driver.call("cuCtxGetDevice"), []
    for launch in launches:
        kernel = driver.call("cuLibraryGetKernel", library, launch.symbol.encode())
        driver.call("cuKernelSetAttribute", limit, launch.shared_bytes, kernel, device)
        functions.append(cuda.CUfunction(int(kernel)))
    return functions


@frozen()
class MappedArray:
    """What a tensor map is made from."""

    geometry: Geometry
    word: int
    """The argument word that holds the array's address."""


class Launcher:
    """One grid at one size. Calling it enqueues the grid, and never waits."""

    def __init__(
        self, function: Any, launch: Launch, blocks: int, maps: Sequence[MappedArray]
    ) -> None:
        self.function, self.blocks, self.maps = function, blocks, tuple(maps)
        self.threads, self.shared_bytes = launch.threads, launch.shared_bytes
        remember = functools.lru_cache(_REMEMBERED_ADDRESSES)
        self._encoders = [
            (remember(functools.partial(tensor_maps.encode, each.geometry)), each.word)
            for each in maps
        ]
        layout = struct.Struct("=" + f"{tensor_maps.SIZE}s" * len(maps) + "q" * launch.words)
        self._pack = layout.pack_into
        self._values = ctypes.create_string_buffer(layout.size)
        # The driver is given a pointer to each value, since only it knows the padding between them.
        first = ctypes.addressof(self._values)
        first_word = first + tensor_maps.SIZE * len(maps)
        places = [
            *range(first, first_word, tensor_maps.SIZE),
            *range(first_word, first + layout.size, 8),
        ]
        self._pointers = (ctypes.c_void_p * len(places))(*places)
        self._parameters = ctypes.addressof(self._pointers)
        self._lock = threading.Lock()
        self._launch = driver.bindings().cuLaunchKernel

    def __call__(self, words: Sequence[int], stream: int) -> None:
        if not self.blocks:
            return
        maps = [encode(words[word]) for encode, word in self._encoders]
        # The driver copies the values before it returns, but lets other threads run meanwhile.
        with self._lock:
            self._pack(self._values, 0, *maps, *words)
            (status,) = self._launch(
                self.function, self.blocks, 1, 1, self.threads, 1, 1,
                self.shared_bytes, stream, self._parameters, 0,
            )  # fmt: skip
        if status:
            raise driver.failure("cuLaunchKernel", status)


class CudaExecutor:
    """Belongs to the device whose context is current when it is made."""

    def __init__(self, code: Code, plan: Plan, target: Target) -> None:
        self._launches = [Launch.from_json(launch) for launch in code.launches]
        self._captures = [Captures.of(g, plan.kernel) for g in outermost_grids(plan.kernel.body)]
        self._functions = load(code.asm, self._launches)
        self._cores = driver.current_device().cores

    def prepare(
        self, grid: int, placements: Mapping[str, Placement], lengths: tuple[int, ...]
    ) -> Launcher:
        launch, captures = self._launches[grid], self._captures[grid]
        arrays = {array.name: array for array in captures.arrays}
        maps = []
        for description in launch.tensor_maps:
            array = arrays[description.array]
            geometry = Geometry.of(description, array.dtype, placements[array.name])
            maps.append(MappedArray(geometry, captures.word(array)))
        return Launcher(self._functions[grid], launch, launch.blocks(lengths, self._cores), maps)
