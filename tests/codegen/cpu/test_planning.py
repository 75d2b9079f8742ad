import ctypes
import dataclasses
import math

import numpy as np
import pytest
from programs import accepted
from translating import translate_defaults

from tiledsl import check, f32, kernels
from tiledsl.capability import load_target
from tiledsl.codegen.backend import Placement, Problem
from tiledsl.codegen.cpu.backend import CpuBackend
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.errors import KernelError
from tiledsl.ir.expr import Sym
from tiledsl.runtime.cpu.executor import GridLaunch
from tiledsl.runtime.cpu.pool import Entry

TARGET = dataclasses.replace(load_target("sapphirerapids"), cores=16)


def planner(kernel):
    ir = translate_defaults(kernel, TARGET, T=f32)
    ir = check.prove(ir).apply(ir)

    def plan(pins=(), **dims):
        sizes, arrays = {Sym(name): size for name, size in dims.items()}, {}
        for array in ir.arrays:
            shape = tuple(extent.evaluate(sizes) for extent in array.shape)
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            arrays[array.name] = Placement(shape, strides, 16)
        return CpuBackend().plan(ir, TARGET, Problem(sizes, arrays), dict(pins))

    return plan


@pytest.fixture(scope="module")
def linear():
    return planner(accepted.linear)


@pytest.fixture(scope="module")
def softmax():
    return planner(accepted.softmax)


def test_all_lengths_share_a_handful_of_compilations(linear, softmax):
    lengths = [*range(1, 20), *range(20, 501, 37)]
    assert len({softmax(M=n, N=n).key for n in lengths}) == 1
    assert len({linear(M=n, N=n, K=n).key for n in lengths}) == 3


@pytest.mark.parametrize("size", [512, 1000, 4096])
def test_every_thread_gets_a_program_whose_panels_fit_its_cache(linear, size):
    sizes = linear(M=size, N=size, K=size).choices.sizes
    assert math.ceil(size / sizes["m"]) * math.ceil(size / sizes["n"]) >= TARGET.cores
    assert 4 * sizes["n"] * sizes["k"] <= TARGET.caches[1] / 2


@pytest.mark.parametrize("size", [1 << 14, 1 << 20, 1 << 30])
def test_tiles_stay_within_two_caches_however_large_the_work(linear, size):
    sizes = linear(M=size, N=size, K=size).choices.sizes
    assert 4 * sizes["m"] * sizes["n"] <= 2 * TARGET.caches[1]


def workspace(monkeypatch, kernel, *arrays):
    """The bytes that each thread would ask for. No program runs, and no array is touched."""
    needs = (ctypes.c_int64 * 3)()

    def measure(launch, words, stream):
        address = launch._entry[Entry.MEASURE]
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2)(address)(np.array(words).ctypes, needs)

    monkeypatch.setattr(GridLaunch, "__call__", measure)
    kernel(*arrays)
    return needs[1]


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (kernels.matmul, [(4412, 4412)] * 2),
        (kernels.softmax, [(40960, 4096)]),
        (kernels.attention, [(1, 12, 12953, 64)] * 3),
    ],
    ids=["matmul", "softmax", "attention"],
)
def test_a_thread_s_memory_is_a_few_caches_at_ten_times_the_benchmarks_work(
    monkeypatch, kernel, shapes
):
    needed = workspace(monkeypatch, kernel, *(np.empty(shape, np.float32) for shape in shapes))
    # Each product may keep eight caches of panels.
    assert 0 < needed <= 20 * Chip(load_target("cpu")).own_cache


def test_pins_hold(linear):
    assert linear({"m": 7, "n": 96, "k": 5}, M=99, N=99, K=99).choices.sizes == {
        "m": 7,
        "n": 96,
        "k": 5,
    }


def test_huge_tiles_are_refused_with_advice(linear, softmax):
    for attempt in (
        lambda: linear({"m": 2**20, "n": 2**20}, M=2**20, N=2**20, K=64),
        lambda: softmax(M=1, N=2**30),
    ):
        with pytest.raises(KernelError, match="loop over the long axis") as refusal:
            attempt()
        assert [found.code for found in refusal.value.diagnostics] == ["resource"]


def test_a_large_pin_on_a_small_array_takes_little_memory():
    x = np.ones((9, 7), np.float32)
    y = accepted.linear.schedule(m=2**20, n=2**20)(x, x)
    np.testing.assert_allclose(y, 7, rtol=1e-6)


def test_close_lengths_share_a_plan_and_all_give_right_values(linear):
    assert len({linear(M=n, N=64, K=64) for n in range(513, 1025)}) == 16
    w = np.arange(35, dtype=np.float32).reshape(5, 7)
    for rows in (33, 34, 65, 68):
        x = np.arange(rows * 7, dtype=np.float32).reshape(rows, 7)
        np.testing.assert_array_equal(accepted.linear(x, w), x @ w.T)
