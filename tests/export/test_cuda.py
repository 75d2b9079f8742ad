"""What can be told of exported CUDA code without a GPU."""

import dataclasses
import shutil

import numpy as np
import pytest
from exporting import WithMockDriver
from programs import exported as kernels

from tiledsl.codegen.gpu.facts import Facts, Storage
from tiledsl.runtime.calls import Planner

needs_nm = pytest.mark.skipif(not shutil.which("nm"), reason="binutils is not installed")


def test_each_fact_that_a_plan_relies_on_has_been_given_its_conditions():
    """A new one needs a test in `Facts.conditions`, and its weakest value in `_weakest`."""
    assert [field.name for each in (Facts, Storage) for field in dataclasses.fields(each)] == [
        *("arrays", "sizes", "extents", "positive", "small", "few_programs"),
        *("unit_axis", "alignment", "forward", "compact"),
    ]


def test_one_general_plan_serves_other_sizes_in_the_simulator(monkeypatch):
    plans = []

    def first_plan(self, special, problem):
        plans.append(
            plans[0] if plans else special.plan(dataclasses.replace(problem, general=True), {})
        )
        return plans[0]

    monkeypatch.setattr(Planner, "plan", first_plan)
    matmul = kernels.matmul.on("sm_90", simulate=True)
    for m, n, k in (64, 64, 64), (1, 3, 5), (70, 9, 131):
        a, b = (np.arange(1 + i * j)[1:].reshape(i, j) % 5 for i, j in ((m, k), (k, n)))
        np.testing.assert_array_equal(matmul(a.astype(np.float16), b.astype(np.float16)), a @ b)
    assert len(plans) == 3


@needs_nm
def test_only_a_call_that_fits_the_typical_plan_gets_its_code(tmp_path):
    matmul = WithMockDriver(tmp_path, kernels.__file__, "matmul")
    typical = {"a": 1 << 40, "b": 2 << 40, "c": 3 << 40, "M": 4096, "N": 4096, "K": 4096}

    def copies_in_bulk(**change):
        assert matmul(**typical | change) is None
        ((ptx, _),) = matmul.launches()
        return "cp.async.bulk" in ptx

    assert copies_in_bulk() and copies_in_bulk(M=77, K=8)
    for change in {"K": 4100}, {"N": 1}, {"a": 2 + (1 << 40)}, {"K": 0}, {"M": 2**20}:
        assert not copies_in_bulk(**change), change
    assert matmul(**typical | {"M": 0}) is None
    assert matmul.launches() == []
    matmul.results["cuPointerGetAttribute"] = 1
    assert "`a` must be in the memory of the current context's GPU" in matmul(**typical)


@needs_nm
def test_memory_is_freed_when_the_driver_fails(tmp_path):
    smooth = WithMockDriver(tmp_path, kernels.__file__, "smooth")
    smooth.failing = {"cuLaunchKernel", "cuGetErrorString"}
    error = smooth(x=4096, N=50, turns=2, rate=0.5, flip=False, cap=9)
    assert error == "tile_smooth: cuLaunchKernel failed"
    names = [name for name, *_ in smooth.calls]
    assert names.count("cuMemAllocAsync") == names.count("cuMemFreeAsync") == 2
