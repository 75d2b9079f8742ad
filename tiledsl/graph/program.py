"""A graph as something to call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from tiledsl.capability import load_target
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.errors import ArgumentError
from tiledsl.frontend import Binding
from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Constant, Graph, Node, walk
from tiledsl.graph.fusion import Fusion, fuse
from tiledsl.graph.launches import Launches
from tiledsl.graph.report import Report, report
from tiledsl.ir.expr import Sym
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.arrays import NUMPY, Library, View, view_of
from tiledsl.runtime.kernel import TargetName
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.processors import Host, Processor, choose_processor

_MOST_SIZES = 256


@frozen()
class _Device:
    """What a program keeps for one library and device."""

    processor: Processor
    fusion: Fusion
    constants: dict[Node, tuple[Any, int]]


class Program:
    """It is fused and compiled at its first call, for the device that the arrays are on.

    With `simulate`, the code for that GPU runs on arrays of the host.
    """

    def __init__(self, graph: Graph, simulate: TargetName | None = None) -> None:
        self.graph = graph
        self._simulated = None if simulate is None else load_target(simulate)
        shapes = (size for node in graph.inputs for size in node.shape)
        named = (symbol for size in shapes for symbol in sorted(size.symbols, key=str))
        self.symbols = tuple(dict.fromkeys([*graph.hints, *named]))
        self._devices: Memo[Library, _Device] = Memo(None)
        self._launches: Memo[Hashable, Launches] = Memo(_MOST_SIZES)

    def __call__(self, *arrays: object) -> tuple[Any, ...]:
        """Tests the arrays against the graph's inputs, and gives its outputs."""
        if len(arrays) != len(self.graph.inputs):
            raise ArgumentError(f"it takes {len(self.graph.inputs)} arrays, but got {len(arrays)}")
        views = [_view(number, array) for number, array in enumerate(arrays)]
        library = views[0].library if views else NUMPY
        return tuple(self.run(library, self._sizes(views), [view.address for view in views]))

    def run(
        self, library: Library, sizes: tuple[int, ...], addresses: list[int], replays: bool = False
    ) -> list[Any]:
        """For inputs that are known to fit. `sizes` has the value of each of `symbols`.

        With `replays`, launches on an NVIDIA GPU go as one CUDA graph.
        """
        device = self._devices.get(library, lambda: self._device(library))
        addresses = addresses + [address for _, address in device.constants.values()]
        misaligned = None
        if functools.reduce(operator.or_, addresses, 0) % ALIGNMENT:
            misaligned = tuple(address % ALIGNMENT for address in addresses)

        def build() -> Launches:
            given = [*self.graph.inputs, *device.constants]
            values = dict(zip(self.symbols, sizes, strict=True))
            value = functools.cache(lambda expr: expr.evaluate(values))
            offsets = dict(zip(given, misaligned or (), strict=False))
            if isinstance(device.processor, Host):
                # Weights that are mapped from a file may start at any byte. A CPU's code reads
                # those as it does any array that is aligned only to its elements.
                offsets = {node: node.dtype.itemsize for node, n in offsets.items() if n}
            return Launches(device.fusion, given, offsets, value, device.processor, library)

        return self._launches.get((library, sizes, misaligned), build).run(addresses, replays)

    def report(self, target: TargetName = "cpu") -> Report:
        """For the sizes that the graph hints at. The target need not be present."""
        return report(self.graph, load_target(target))

    def _device(self, library: Library) -> _Device:
        call = Call(Binding(), {}, {}, {}, {}, {}, (), (), library)
        processor = choose_processor(call, self._simulated, self._simulated is not None)
        found = (node for node in walk(self.graph.roots) if isinstance(node, Constant))
        with processor.scope():
            constants: dict[Node, Any] = {node: _uploaded(node, library) for node in found}
        return _Device(processor, fuse(self.graph, processor.target), constants)

    def _sizes(self, views: Sequence[View]) -> tuple[int, ...]:
        pairs = list(zip(self.graph.inputs, views, strict=True))
        sizes: dict[Sym, int] = {}
        for node, view in pairs:
            for size, length in zip(node.shape, view.shape, strict=False):
                if isinstance(size, Sym):
                    sizes.setdefault(size, length)
        if unknown := [symbol for symbol in self.symbols if symbol not in sizes]:
            raise ArgumentError(f"no axis of an input tells the size {unknown[0]}")
        for number, (node, view) in enumerate(pairs):
            shape = tuple(size.evaluate(sizes) for size in node.shape)
            if (view.dtype, view.shape) != (node.dtype, shape):
                given = f"{view.dtype}{list(view.shape)}"
                raise ArgumentError(f"input {number} must be {node}, but is {given}")
            strides = tuple(stride.evaluate(sizes) * view.itemsize for stride in node.strides)
            axes = zip(shape, strides, view.strides, strict=True)
            if not view.empty and any(n > 1 and wanted != actual for n, wanted, actual in axes):
                raise ArgumentError(
                    f"input {number} must have strides of {strides} bytes, but has {view.strides}"
                )
            if view.library.device != views[0].library.device:
                raise ArgumentError(f"input {number} must be on the same device as input 0")
            if not view.writable and any(node is target for target, _ in self.graph.updates):
                raise ArgumentError(f"input {number} must be writable, but is read-only")
        return tuple(sizes[symbol] for symbol in self.symbols)


def _view(number: int, array: object) -> View:
    if (view := view_of(f"input {number}", array)) is None:
        raise ArgumentError(f"input {number} must be an array, but is a {type(array).__name__}")
    return view


def _uploaded(node: Constant, library: Library) -> tuple[Any, int]:
    if library.device is None:
        return node.array, node.array.ctypes.data
    array, address = library.allocate(node.array.shape, node.dtype, False)
    library.api.copy(address, node.array.ctypes.data, node.array.nbytes, library.stream())
    library.api.synchronize(library.stream())
    return array, address
