"""A first call, proofs included, beside Triton's.

Each is made in a new process whose caches are empty, the driver's too. The libraries have been
imported and the tensors made by then.
"""

import multiprocessing
import operator
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks import gpu
from benchmarks.harness import OURS, Case, Row
from benchmarks.rows.c6 import add
from tiledsl import kernels

_CACHES = ("TILEDSL_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


class _Outcome(NamedTuple):
    seconds: float
    error: float


def _attention(q, k, v):
    return gpu.torch.nn.functional.scaled_dot_product_attention(q, k, v)


_WORK = {
    "add": (add, operator.add, [(1 << 20,)] * 2, "float32"),
    "matmul": (kernels.matmul, operator.matmul, [(4096, 4096)] * 2, "bfloat16"),
    "attention": (kernels.attention, _attention, [(2, 8, 2048, 128)] * 3, "bfloat16"),
}


def _first_call(name: str, contender: str) -> _Outcome:
    from benchmarks import triton_kernels

    ours, reference, shapes, dtype = _WORK[name]
    kernel = ours if contender == OURS else getattr(triton_kernels, name)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({variable: f"{folder}/{variable}" for variable in _CACHES})
        tensors = [gpu.normal(*shape, dtype=dtype) for shape in shapes]
        gpu.torch.cuda.synchronize()
        start = time.perf_counter()
        result = kernel(*tensors)
        gpu.torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    expected = reference(*(tensor.float() for tensor in tensors))
    return _Outcome(seconds, float((result - expected).norm() / expected.norm()))


def _check(outcome: _Outcome) -> None:
    if not outcome.error < 1e-2:
        raise AssertionError(f"the relative error is {outcome.error:.3g}")


def _in_new_process(name: str, contender: str) -> _Outcome:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "benchmarks.triton_kernels"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_first_call, name, contender).result()


def cases() -> Iterator[Case]:
    for name in _WORK:
        ours, triton = (partial(_in_new_process, name, each) for each in (OURS, "Triton"))
        yield Case(name, ours, {"Triton": triton}, _check)


ROW = Row("first call", 0.6, 1.2, cases, lambda call: call().seconds, unavailable=gpu.unavailable)
