"""`torch.compile(model, backend="tiledsl")`, and the report on what it makes of a model."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import torch

from tiledsl import graph as g
from tiledsl.capability import load_target
from tiledsl.errors import ArgumentError
from tiledsl.frozen import frozen
from tiledsl.graph import report as reports
from tiledsl.runtime.kernel import TargetName
from tiledsl.torch._lowerings import decompositions
from tiledsl.torch._segments import runner
from tiledsl.torch._splitting import Split, split

_MODES: dict[str, dict[str, Any]] = {"default": {}, "reduce-overhead": {"cuda_graphs": True}}
_recorded: contextvars.ContextVar[list[Split]] = contextvars.ContextVar("recorded")


class FallbackError(g.GraphError):
    """Under the option `strict`, an operation would have run in torch."""


@frozen()
class _Options:
    strict: bool = False
    cuda_graphs: bool = False
    simulate: TargetName | None = None


def backend(
    module: Any,
    examples: list[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Any:
    names = [each.name for each in fields(_Options)]
    if mode not in _MODES:
        raise ArgumentError(f"there is no mode {mode!r}, only {' and '.join(map(repr, _MODES))}")
    if unknown := sorted((options or {}).keys() - names):
        raise ArgumentError(f"there is no option {unknown[0]!r}, only {', '.join(names)}")
    chosen = _Options(**{**_MODES[mode], **(options or {})})
    return _through_autograd(module, examples, functools.partial(_compiled, chosen))


def _through_autograd(
    module: Any, examples: list[Any], compiler: Callable[[Any, bool], Any]
) -> Any:
    """Dynamo guards the strides of a forward graph's arguments, but not of a backward one's."""
    # These take a second to import, which a user of the layers alone need not wait for.
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return aot_autograd(
        fw_compiler=lambda graph, _: make_boxed_func(compiler(graph, True)),
        bw_compiler=lambda graph, _: make_boxed_func(compiler(graph, False)),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, examples)


def _compiled(options: _Options, module: Any, is_guarded: bool) -> Any:
    def run(graph: g.Graph, device: Any, doubtful: list[int]) -> Any:
        return runner(g.Program(graph, options.simulate), device, doubtful, options.cuda_graphs)

    parts = split(module, run, is_guarded)
    if options.strict and parts.fallbacks:
        lines = dict.fromkeys(f"  {each.operation}: {each.reason}" for each in parts.fallbacks)
        raise FallbackError("\n".join(["these operations would run in torch:", *lines]))
    return parts.module.forward


def report(
    fn: Callable[..., object], /, *args: Any, target: TargetName = "cpu", **kwargs: Any
) -> reports.Report:
    """The kernels and fallbacks of the call `fn(*args, **kwargs)`, compiled for `target`.

    The target need not be present. The call itself is made, by torch, where the tensors are.
    """
    loaded, splits = load_target(target), list[Split]()
    token = _recorded.set(splits)
    try:
        torch.compile(fn, backend=_recording_backend, dynamic=False)(*args, **kwargs)
    finally:
        _recorded.reset(token)
    parts = (reports.report(graph, loaded) for each in splits for graph in each.graphs)
    return reports.combined(loaded, parts, (f for each in splits for f in each.fallbacks))


def _recording_backend(module: Any, examples: list[Any]) -> Any:
    def compiler(graph: Any, is_guarded: bool) -> Any:
        parts = split(graph, lambda *_: list, is_guarded)

        def run(*args: object) -> Any:
            _recorded.get([]).append(parts)
            return graph(*args)

        return run

    return _through_autograd(module, examples, compiler)
