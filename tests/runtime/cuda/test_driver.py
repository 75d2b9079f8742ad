import sys

import numpy as np
import pytest

from tiledsl.errors import DeviceError
from tiledsl.runtime.cuda import driver

uncached_bindings = driver.bindings.__wrapped__


def test_a_missing_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(DeviceError, match=r"pip install 'cuda-bindings>="):
        uncached_bindings()


def test_a_missing_driver_says_what_to_install(monkeypatch):
    def fail(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    monkeypatch.setattr(pytest.importorskip("cuda.bindings.driver"), "cuInit", fail)
    with pytest.raises(DeviceError, match="install NVIDIA's GPU driver"):
        uncached_bindings()


def test_a_missing_device_says_where_to_look(monkeypatch):
    real = pytest.importorskip("cuda.bindings.driver")
    monkeypatch.setattr(real, "cuInit", lambda flags: (real.CUresult.CUDA_ERROR_NO_DEVICE,))
    with pytest.raises(DeviceError, match=r"NO_DEVICE.*nvidia-smi"):
        uncached_bindings()


def test_a_device_knows_its_capability_and_cores(cuda):
    assert driver.device(1) == driver.Device(1, (9, 0), 132)
    with pytest.raises(DeviceError, match="no GPU 2: the driver sees 2"):
        driver.device(2)


def test_entering_another_device_restores_the_callers_context_even_after_an_error(cuda):
    cuda.contexts.append((0, "the caller's"))
    with pytest.raises(KeyError), driver.device(1).entered():
        assert driver.current_device().ordinal == 1
        raise KeyError
    assert cuda.contexts == [(0, "the caller's")]


def test_entering_the_current_device_keeps_the_callers_context(cuda):
    cuda.contexts.append((1, "the caller's"))
    with driver.device(1).entered():
        assert cuda.contexts == [(1, "the caller's")]


def test_a_thread_with_no_context_borrows_the_primary_one(cuda):
    with driver.current_device().entered():
        assert cuda.contexts == [(0, "primary")]
    assert cuda.contexts == []


def test_memory_is_allocated_zeroed_copied_and_freed_without_waiting(cuda):
    host = np.arange(8, dtype=np.uint8)
    with driver.device(1).entered():
        address = driver.allocate(8, 7)
        assert driver.device_of(address + 3).ordinal == 1
        driver.copy(address, host.ctypes.data, 8, 7)
        driver.zero(address + 2, 4, 7)
        driver.copy(host.ctypes.data, address, 8, 7)
        driver.free(address, 7)
    assert host.tolist() == [0, 1, 0, 0, 0, 0, 6, 7]
    assert (cuda.allocations, cuda.synchronized) == ({}, [])


def test_a_host_address_has_no_device(cuda):
    with pytest.raises(DeviceError, match="0x40 is not in the memory of a GPU"):
        driver.device_of(64)


def test_a_failure_names_the_call_and_the_cause(cuda):
    with pytest.raises(DeviceError, match=r"cuMemAllocAsync failed with .*: out of memory"):
        driver.allocate(2**50, 0)
