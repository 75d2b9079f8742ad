"""A loaded model: it tests a call's arrays, and finds or builds the program for them."""

from __future__ import annotations

import collections
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError
from tiledsl.graph.report import Report
from tiledsl.ir.expr import Sym
from tiledsl.onnx._errors import UnsupportedError
from tiledsl.onnx._reading import Contents, Declared, read_model
from tiledsl.onnx._tracing import lacking
from tiledsl.onnx._variants import Feed, Variant, build_variant
from tiledsl.runtime.kernel import TargetName
from tiledsl.runtime.scalars import describe

if TYPE_CHECKING:
    import onnx

_MOST_VARIANTS = 32


def load(source: str | os.PathLike[str] | onnx.ModelProto) -> Model:
    """Reads a model, with the external data beside its file. Nothing is compiled until a call.

    Raises `ModelError` if it cannot be read, and `UnsupportedError` for operators that we lack.
    """
    contents = read_model(source)
    if names := lacking(contents):
        raise UnsupportedError(f"the model uses operators that tiledsl lacks: {', '.join(names)}")
    return Model(contents)


class Model:
    """Made by `load`. Threads may share it."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._variants: collections.deque[Variant] = collections.deque(maxlen=_MOST_VARIANTS)
        self.inputs: tuple[str, ...] = tuple(contents.inputs)
        self.outputs: tuple[str, ...] = contents.body.outputs

    def __call__(self, /, *args: NDArray[Any], **kwargs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Takes the `inputs` in order or by name, and gives a new array for each of `outputs`."""
        feed = self._feed(args, kwargs)
        variant, sizes = self._variant(feed)
        return dict(zip(self.outputs, variant.run(feed, sizes), strict=True))

    def report(self, target: TargetName, /, *args: NDArray[Any], **kwargs: NDArray[Any]) -> Report:
        """The kernels that it would be fused into for such arrays. The target need not be here."""
        return build_variant(self._contents, self._feed(args, kwargs)).program.report(target)

    def __repr__(self) -> str:
        return f"<ONNX model ({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def _variant(self, feed: Feed) -> tuple[Variant, Mapping[Sym, int]]:
        for variant in tuple(self._variants):
            if (sizes := variant.sizes(feed)) is not None:
                return variant, sizes
        self._variants.appendleft(variant := build_variant(self._contents, feed))
        return variant, variant.program.graph.hints

    def _feed(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Feed:
        given = dict(zip(self.inputs, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs) or given.keys() != set(self.inputs):
            got = [f"{len(args)} by position"] * bool(args) + list(kwargs)
            raise ArgumentError(
                f"the model takes each of {', '.join(self.inputs) or 'no inputs'} once, "
                f"but got {', '.join(got) or 'none'}"
            )
        return {
            name: _array(name, given[name], each) for name, each in self._contents.inputs.items()
        }


def _array(name: str, given: object, declared: Declared) -> NDArray[Any]:
    if not isinstance(given, np.ndarray | np.generic):
        raise ArgumentError(f"`{name}` must be a NumPy array, but is {describe(given)}")
    if given.dtype != declared.dtype.numpy:
        raise ArgumentError(f"`{name}` must be {declared.dtype.numpy}, but is {given.dtype}")
    shape = given.shape if declared.shape is None else declared.shape
    pairs = zip(shape, given.shape, strict=False)
    if len(shape) != given.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
        wanted = ", ".join("?" if size is None else str(size) for size in shape)
        raise ArgumentError(f"`{name}` must have the shape ({wanted}), but has {given.shape}")
    return np.require(given, requirements=["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
