"""What Dynamo traces in a kernel's place. It puts the whole call into the graph as one node.

AOTAutograd then makes that call on fake tensors, which takes it to an operator. It does not keep
such a graph on disk, as it would one with the bare operator, so an edited rule is never stale.
"""

from __future__ import annotations

from enum import Enum
from types import FunctionType
from typing import Any

import torch

from tiledsl.formats.quantized import Quantized
from tiledsl.formats.sparse import Sparse24, around
from tiledsl.ir.dtypes import DType
from tiledsl.language.helpers import HELPERS, Helper
from tiledsl.runtime.pytorch.names import KERNELS

_PLAIN = torch.Tensor, bool, int, float, str, torch.SymInt, torch.SymFloat, torch.SymBool
_PACKED = DType, Enum, FunctionType, Helper, Quantized, Sparse24
_KEPT = "tiledsl constant"
_MARK = "_tiledsl_name"

_kept: dict[str, Any] = {}
"""What graphs refer to by name."""


class TracedKernel:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if not _fits_a_graph([*args, *kwargs.values()]):
            return _call_outside_graph(self.name, args, kwargs)
        keywords = {name: _packed(argument) for name, argument in kwargs.items()}
        return _call_in_graph(self.name, [_packed(argument) for argument in args], keywords)

    def on(self, target: object, simulate: bool = False) -> TracedKernel:
        return TracedKernel(_derived(self.name, "on", (target, simulate), {}))

    def schedule(self, /, **pins: int) -> TracedKernel:
        return TracedKernel(_derived(self.name, "schedule", (), pins))


def _fits_a_graph(argument: Any) -> bool:
    """Of another object, Dynamo may hold only an empty shell, and guard on none of its fields."""
    if type(argument) in (tuple, list):
        return all(_fits_a_graph(part) for part in argument)
    return argument is None or isinstance(argument, (*_PLAIN, *_PACKED))


def _packed(argument: Any) -> object:
    """In a form that a graph can hold."""
    if argument is None or isinstance(argument, _PLAIN):
        return argument
    if type(argument) in (tuple, list):
        return type(argument)([_packed(part) for part in argument])
    if isinstance(argument, Sparse24):
        return {"sparse": [argument._elements, *argument._parts]}
    if isinstance(argument, Quantized):
        parts = [argument.codes, argument.scales, argument.zeros]
        form = [_packed(argument.dtype), list(argument.group), argument.shape[-1]]
        return {"quantized": parts, "form": form}
    if isinstance(argument, Helper):
        return {_KEPT: _keep_helper(id(argument))}
    name = _keep(argument)
    # Dynamo guards on a function's code alone, which closures share, but on any attribute it reads.
    return {_KEPT: getattr(argument, _MARK, name) if isinstance(argument, FunctionType) else name}


def _unpacked(argument: Any) -> object:
    match argument:
        case {"sparse": arrays}:
            return around(*arrays)
        case {"quantized": parts, "form": [dtype, group, length]}:
            return Quantized(*parts, group=tuple(group), dtype=_kept[dtype[_KEPT]], length=length)
        case dict():
            return _kept[argument[_KEPT]]
        case tuple():
            return tuple(map(_unpacked, argument))
        case list():
            return list(map(_unpacked, argument))
    return argument


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: object) -> str:
    _kept[name := f"{id(value):x}"] = value
    if isinstance(value, FunctionType):
        setattr(value, _MARK, name)
    return name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep_helper(identity: int) -> str:
    """torch 2.11 passes no instance of our classes to a function such as this."""
    return str(_keep(HELPERS[identity]))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _derived(name: str, method: str, args: tuple[object, ...], kwargs: dict[str, int]) -> str:
    kernel = getattr(KERNELS[name], method)(*args, **kwargs)
    _kept[kernel._name] = kernel
    return str(kernel._name)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_in_graph(name: str, args: list[object], kwargs: dict[str, object]) -> object:
    keywords = {keyword: _unpacked(argument) for keyword, argument in kwargs.items()}
    return KERNELS[name](*map(_unpacked, args), **keywords)


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="a kernel joins a graph only if each argument is a tensor, a Python number, a string, "
    "an enum, a dtype, a function, or a tuple or list of those"
)
def _call_outside_graph(name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    return KERNELS[name](*args, **kwargs)
