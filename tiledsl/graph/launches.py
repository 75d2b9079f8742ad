"""The launches of a graph at one set of sizes, laid out so that running them costs little."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tiledsl.graph import memory, workers
from tiledsl.graph.algebra import Node
from tiledsl.graph.capture import Captures
from tiledsl.graph.fusion import Fusion
from tiledsl.graph.sites import Site
from tiledsl.ir.dtypes import u8
from tiledsl.ir.expr import Expr
from tiledsl.runtime.arrays import Library, contents, view_of
from tiledsl.runtime.calls import Prepared
from tiledsl.runtime.host import Allocation, Launch
from tiledsl.runtime.processors import NvidiaGpu, Processor
from tiledsl.runtime.warm.recorder import fail, native_record
from tiledsl.runtime.warm.replays import is_repeatable, load_native

Step = Callable[[bytearray, int], int | None]
"""Takes the address of every argument of every kernel, and a stream. It gives a driver's status."""


class Launches:
    """The caller has the memory of `given` and of the outputs. All else shares an arena."""

    def __init__(
        self,
        fusion: Fusion,
        given: Sequence[Node],
        misaligned: Mapping[Node, int],
        value: Callable[[Expr], int],
        processor: Processor,
        library: Library,
    ) -> None:
        self._library = library
        self._kept: list[object] = []
        self._outputs = [(tuple(map(value, node.shape)), node.dtype) for node in fusion.outputs]
        sites = [Site.of(call, value, misaligned) for call in fusion.calls]
        ready = workers.compiled(list(dict.fromkeys(sites)), processor.target)
        prepared = {site: site.prepare(processor, library) for site in ready}

        # Each argument is a buffer and an offset in it. So is the scratch memory of a kernel.
        arguments: list[dict[str, tuple[object, int]]] = []
        sizes: dict[object, int] = {}
        bases: dict[object, int] = {
            node: base for base, node in enumerate([*given, *fusion.owners])
        }
        for number, (call, site) in enumerate(zip(fusion.calls, sites, strict=True)):
            arguments.append({})
            for name, argument in call.arrays.items():
                owner = argument.owner
                arguments[-1][name] = owner, value(argument.offset) * owner.dtype.itemsize
                if owner not in bases:
                    sizes[owner] = value(owner.size) * owner.dtype.itemsize
            for scratch in _scratch(prepared[site]):
                arguments[-1][scratch.name] = (number, scratch.name), 0
                sizes[number, scratch.name] = math.prod(scratch.shape) * scratch.dtype.itemsize
        uses = [[buffer for buffer, _ in each.values()] for each in arguments]
        starts, self._arena_bytes = memory.place(uses, sizes)

        slots: dict[tuple[int, int], int] = {}
        self._steps: list[Step] = []
        for site, each in zip(sites, arguments, strict=True):
            places = {
                name: (bases.get(buffer, len(bases)), starts.get(buffer, 0) + offset)
                for name, (buffer, offset) in each.items()
            }
            named = {name: slots.setdefault(place, len(slots)) for name, place in places.items()}
            self._steps += self._steps_of(prepared[site], named)
        self._bases, self._offsets = np.array(list(slots), np.int64).reshape(-1, 2).T
        can_capture = isinstance(processor, NvidiaGpu) and all(map(_is_native, prepared.values()))
        self._captures = Captures(processor) if can_capture and self._steps else None

    def _steps_of(self, prepared: Prepared, slots: Mapping[str, int]) -> list[Step]:
        if not _is_native(prepared):
            return [functools.partial(_run_script, prepared, slots)]
        native = load_native()
        found: list[Step] = []
        for step, launcher in prepared.script.steps:
            if isinstance(step, Launch):
                recorded, context = native_record(
                    prepared, native, step, launcher, slots, overlaps=True
                )
                self._kept += [context, prepared.script]
                found.append(functools.partial(native.launch, recorded))
        return found

    def run(self, given: list[int], replays: bool) -> list[Any]:
        """Takes the addresses of the given nodes, and gives the outputs."""
        made = [self._library.allocate(shape, dtype, False) for shape, dtype in self._outputs]
        _arena, start = self._library.allocate((self._arena_bytes + memory.ALIGNMENT,), u8, False)
        addresses = (*given, *(address for _, address in made), start + -start % memory.ALIGNMENT)
        enqueue, stream = functools.partial(self._enqueue, addresses), self._library.stream()
        if replays and self._captures:
            self._captures.run(addresses, enqueue, stream)
        else:
            enqueue(stream)
        return [array for array, _ in made]

    def _enqueue(self, addresses: tuple[int, ...], stream: int) -> None:
        values = bytearray((np.array(addresses, np.int64)[self._bases] + self._offsets).data)
        for step in self._steps:
            if status := step(values, stream):
                fail(status)


def _is_native(prepared: Prepared) -> bool:
    return is_repeatable(prepared) and not any(each.zeroed for each in _scratch(prepared))


def _scratch(prepared: Prepared) -> list[Allocation]:
    return [step for step, _ in prepared.script.steps if isinstance(step, Allocation)]


def _run_script(
    prepared: Prepared, slots: Mapping[str, int], values: bytearray, stream: int
) -> None:
    """The slower way, which also serves kernels that assert and devices without a native launch."""
    addresses, sites = memoryview(values).cast("q"), prepared.specialization.sites
    with prepared.processor.scope():
        inputs, hidden = prepared.allocate()
        inputs |= {name: addresses[slot] for name, slot in slots.items()}
        prepared.script.run(inputs, prepared.call.library, stream)
        views = {name: view_of(name, array) for name, array in hidden.items()}
        sites.report({name: contents(view, stream) for name, view in views.items() if view})
