"""Gives each model a process of its own, so that all compile at once and are timed in turn."""

from __future__ import annotations

import gc
import itertools
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks.harness import OURS, Case, Contender, Timer
from benchmarks.models import Work

INDUCTOR = "Inductor"
BACKENDS = {OURS: "tiledsl", INDUCTOR: "inductor"}

_contenders: dict[str, Contender] = {}


@dataclass(frozen=True)
class Setup:
    work: Callable[[torch.dtype], Work]
    dtype: torch.dtype
    mode: str
    peers: tuple[str, ...]
    timer: Timer


def forks() -> multiprocessing.context.BaseContext:
    """Makes processes that need not import the libraries, which takes longer than a first call."""
    # Otherwise a library that asks for a GPU as it is imported would leave the forks without one.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    context = multiprocessing.get_context("forkserver")
    models = [f"transformers.models.{n}.modeling_{n}" for n in ("bert", "gpt2", "llama", "vit")]
    context.set_forkserver_preload([__name__, *models, "torch._inductor.compile_fx"])
    return context


def relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    return float((result.to(expected.dtype) - expected).norm() / expected.norm())


def _peak_bytes(contender: Contender, work: Work) -> int:
    """Of the tensors that live during a call, the model's own among them."""
    if work.inputs[0].is_cuda:
        torch.cuda.reset_peak_memory_stats()
        contender()
        return torch.cuda.max_memory_allocated()
    with torch.profiler.profile(profile_memory=True) as profile:
        contender()
    events = (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return work.weight_bytes + max(itertools.accumulate(changes))


def _prepare(setup: Setup) -> tuple[float, float, dict[str, float]]:
    """Gives our error and eager's against a wider dtype, and each compiler's peak memory."""
    wider = torch.float32 if setup.dtype.itemsize < 4 else torch.float64
    expected, work = setup.work(wider).eager().cpu(), setup.work(setup.dtype)
    # The wider model must not count toward anyone's peak.
    gc.collect()
    _contenders["eager"], peaks = work.eager, {}
    allowed = relative_error(work.eager().cpu(), expected)
    for name, backend in BACKENDS.items():
        _contenders[name] = contender = work.compiled(backend, setup.mode)
        contender()
        # Inductor records its CUDA graph, and so allocates all that it needs, at the second call.
        peaks[f"{name}'s peak MB"] = _peak_bytes(contender, work) / 1e6
    return relative_error(_contenders[OURS]().cpu(), expected), allowed, peaks


def _seconds(name: str, timer: Timer) -> float:
    return timer(_contenders[name])


def _ask(process: ProcessPoolExecutor, name: str, timer: Timer) -> float:
    return process.submit(_seconds, name, timer).result()


def _check(error: float, allowed: float, _: object) -> None:
    if not error <= max(2 * allowed, 1e-5):
        raise AssertionError(f"the relative error is {error:.3g}, and eager's is {allowed:.3g}")


def cases(setups: Mapping[str, Setup]) -> Iterator[Case]:
    """Each contender gives the seconds that a call took."""
    context = forks()
    with ExitStack() as stack:
        processes = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in setups]
        started = [p.submit(_prepare, s) for p, s in zip(processes, setups.values(), strict=True)]
        outcomes = [each.result() for each in started]
        for (name, setup), process, outcome in zip(
            setups.items(), processes, outcomes, strict=True
        ):
            ours, *peers = (partial(_ask, process, n, setup.timer) for n in (OURS, *setup.peers))
            check = partial(_check, *outcome[:2])
            yield Case(
                name, ours, dict(zip(setup.peers, peers, strict=True)), check, notes=outcome[2]
            )
