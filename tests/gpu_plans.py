"""Looks at what the NVIDIA backend makes of a call, and runs it on Hopper or in the simulator."""

import ml_dtypes
import numpy as np
import pytest

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia.backend import NvidiaBackend

BF16 = ml_dtypes.bfloat16
on_hopper = pytest.mark.parametrize(
    "simulate",
    [pytest.param(True, id="simulated"), pytest.param(False, id="gpu", marks=pytest.mark.gpu)],
)


def planned(kernel, *args, target="sm_90", **kwargs):
    """The plan and the target of a call, which goes no further."""
    special, _, plan = kernel._planned(target, args, kwargs)
    return plan, special.target


def schedule_of(kernel, *args, **kwargs):
    return planned(kernel, *args, **kwargs)[0].choices.schedule


def functions_of(kernel, *args, **kwargs):
    return NvidiaBackend().lower(*planned(kernel, *args, **kwargs))


def flattened(body):
    for instruction in body:
        yield instruction
        if isinstance(instruction, lanes.If):
            yield from flattened(instruction.then + instruction.otherwise)
        if isinstance(instruction, lanes.While):
            yield from flattened(instruction.body)


def of_kind(body, kind):
    return [instruction for instruction in flattened(body) if isinstance(instruction, kind)]


def innermost_loops(body, holding):
    """The bodies of the innermost loops with an instruction of this kind."""
    loops = [loop.body for loop in of_kind(body, lanes.While) if of_kind(loop.body, holding)]
    return [
        loop
        for loop in loops
        if not any(of_kind(w.body, holding) for w in of_kind(loop, lanes.While))
    ]


def blank(*shape, dtype=BF16):
    return np.empty(shape, dtype)


def normal(*shape, dtype=BF16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def assert_close(ours, exact, tolerance=6e-3):
    assert np.abs(wide(ours) - exact).max() <= tolerance * np.abs(exact).max()
