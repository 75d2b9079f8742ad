"""A model's first call, tracing and proofs included, beside Inductor's.

Each is made once, in a new process whose caches are empty, the driver's too. The model has been
built by then. The four models of one compiler go side by side, and share the cores.
"""

import functools
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks import gpu, models
from benchmarks.harness import OURS, Case, Row
from benchmarks.model_cases import BACKENDS, INDUCTOR, forks, relative_error
from benchmarks.rows import m1, m2

_CACHES = ("TILEDSL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def _first_call(contender, folder, name):
    os.environ.update({variable: f"{folder}/{name}/{variable}" for variable in _CACHES})
    work = m2.forward(name, torch.float32) if gpu.unavailable() else m1.forward(name)
    expected, start = work.eager().float(), time.perf_counter()
    error = relative_error(work.compiled(BACKENDS[contender])(), expected)
    return time.perf_counter() - start, error


@functools.cache
def _first_calls(contender):
    context, count = forks(), len(models.NAMES)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(count, context) as processes:
        outcomes = processes.map(functools.partial(_first_call, contender, folder), models.NAMES)
        return dict(zip(models.NAMES, outcomes, strict=True))


def _check(outcome):
    if not outcome[1] < 5e-2:
        raise AssertionError(f"the relative error is {outcome[1]:.3g}")


def cases():
    for name in models.NAMES:
        ours, theirs = (lambda c=c, name=name: _first_calls(c)[name] for c in (OURS, INDUCTOR))
        yield Case(name, ours, {INDUCTOR: theirs}, _check)


ROW = Row(
    "a model's first call", 1, 3, cases, lambda call: call()[0], unavailable=models.unavailable
)
