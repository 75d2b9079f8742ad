"""A call of a generated kernel, with known sizes and strides but no memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tiledsl.capability import Target
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.frontend.source import from_source
from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Node
from tiledsl.graph.source import Call
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import Expr
from tiledsl.runtime.arguments import bind
from tiledsl.runtime.arrays import NUMPY, Library, View
from tiledsl.runtime.calls import Planner, Prepared, Specializations
from tiledsl.runtime.processors import Processor

if TYPE_CHECKING:
    from tiledsl.runtime.kernel import Kernel

_APART = 1 << 48
"""The distance between the addresses that arrays are given for want of real ones."""


@frozen()
class Geometry:
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    misalignment: int


@frozen()
class Site:
    """The layers of a model make equal sites, which are compiled and planned once."""

    source: str
    arrays: tuple[tuple[str, Geometry], ...]
    integers: tuple[tuple[str, int], ...]

    @staticmethod
    def of(call: Call, value: Callable[[Expr], int], misaligned: Mapping[Node, int]) -> Site:
        arrays = []
        for name, argument in call.arrays.items():
            dtype = argument.owner.dtype
            start = misaligned.get(argument.owner, 0) + value(argument.offset) * dtype.itemsize
            shape, strides = (
                tuple(map(value, each)) for each in (argument.shape, argument.strides)
            )
            arrays.append((name, Geometry(dtype, shape, strides, start % ALIGNMENT)))
        integers = tuple((name, value(expr)) for name, expr in call.integers.items())
        return Site(call.source, tuple(arrays), integers)

    @property
    def kernel(self) -> Kernel:
        return _loaded(self.source)[0]

    def arguments(self) -> dict[str, object]:
        """The elements of these arrays must never be touched."""
        arguments: dict[str, object] = dict(self.integers)
        for number, (name, array) in enumerate(self.arrays, 1):
            itemsize, address = array.dtype.itemsize, number * _APART + array.misalignment
            strides = tuple(stride * itemsize for stride in array.strides)
            view = View(None, NUMPY, address, array.dtype, array.shape, strides, itemsize)
            arguments[name] = view.as_numpy()
        return arguments

    def compile(self, target: Target) -> None:
        """Leaves its proofs and its code in the cache."""
        self.kernel.compile(target, **self.arguments())

    def prepare(self, processor: Processor, library: Library) -> Prepared:
        kernel, planner = _loaded(self.source)
        call = bind(kernel.definition.signature, self.arguments())
        return planner.prepare(replace(call, library=library), processor)


@functools.lru_cache(maxsize=1024)
def _loaded(source: str) -> tuple[Kernel, Planner]:
    kernel: Kernel = from_source(source)._kernel()
    return kernel, Planner(Specializations(kernel.definition), {})
