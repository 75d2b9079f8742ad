"""The HIP runtime, against a mock whose memory is the host's and whose kernels are simulated."""

import ctypes
import enum
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import ArgumentError, DeviceError, In, InOut, Out, TargetError, f32
from tiledsl.codegen.amd import backend
from tiledsl.runtime import processors
from tiledsl.runtime.hip import driver
from tiledsl.runtime.hip.executor import HipExecutor
from tiledsl.runtime.memo import Memo
from tiledsl.simulator.executor import SimulatedExecutor

Status = enum.IntEnum(
    "Status", {"hipSuccess": 0, "hipErrorOutOfMemory": 2, "hipErrorNoDevice": 100}
)
OK = Status.hipSuccess
(N,) = tile.dims("N")
X = np.arange(3000, dtype="f")


@tile.kernel
def double(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = 2 * x[n]


@tile.kernel
def bump(x: InOut[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        x[n] += 1


class MockHip:
    """Its functions take and give what those of hip-python do."""

    hipMemcpyKind = SimpleNamespace(hipMemcpyDefault=4)

    def __init__(self):
        self.memory, self.launches, self.current, self.fails = {}, [], 0, False
        self.simulate = None

    def hipGetDevice(self):
        return OK, self.current

    def hipSetDevice(self, ordinal):
        self.current = ordinal
        return (OK,)

    def hipGetDeviceProperties(self, ordinal):
        name = "gfx942:sramecc+:xnack-"
        return OK, SimpleNamespace(gcnArchName=name, multiProcessorCount=228, warpSize=64)

    def hipMallocAsync(self, size, stream):
        block = np.full(size + 256, 0xFF, np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.memory[address] = block
        return OK, address

    def hipFreeAsync(self, address, stream):
        del self.memory[address]
        return (OK,)

    def hipMemsetAsync(self, address, byte, size, stream):
        ctypes.memset(address, byte, size)
        return (OK,)

    def hipMemcpyAsync(self, destination, source, size, kind, stream):
        ctypes.memmove(destination, source, size)
        return (OK,)

    def hipStreamSynchronize(self, stream):
        return (OK,)

    def hipModuleLoadData(self, image):
        return OK, image

    def hipModuleGetFunction(self, module, name):
        assert name in module
        return OK, name

    def hipModuleLaunchKernel(self, function, *rest):
        *sizes, shared, stream, pointers, extra = rest
        assert (shared, pointers) == (0, None)
        assert all(isinstance(word, ctypes.c_int64) for word in extra)
        *words, blocks = (word.value for word in extra)
        assert sizes[:3] == [blocks, 1, 1]
        if self.fails:
            return (Status.hipErrorOutOfMemory,)
        self.launches.append((self.current, stream))
        self.simulate(words, stream)
        return (OK,)


@pytest.fixture
def hip(monkeypatch):
    mock, plans = MockHip(), []
    real_load, prepare = processors.AmdGpu._load, HipExecutor.prepare

    def load(processor, special, plan):
        plans.append(SimulatedExecutor(plan, special.target, special.backend))
        return real_load(processor, special, plan)

    def prepared(executor, *arguments):
        mock.simulate = plans[-1].prepare(*arguments)
        return prepare(executor, *arguments)

    monkeypatch.setattr(processors.AmdGpu, "_load", load)
    monkeypatch.setattr(HipExecutor, "prepare", prepared)
    monkeypatch.setattr(backend, "link", lambda object_file: object_file)
    monkeypatch.setattr(driver, "bindings", lambda: mock)
    monkeypatch.setattr(processors, "_executors", Memo(None))
    driver.device.cache_clear()
    yield mock
    driver.device.cache_clear()


def fresh(kernel, target="gfx942"):
    """With no plans left from another test's mock."""
    return tile.kernel(kernel.definition.fn).on(target)


def test_numpy_arrays_go_to_the_current_gpu_and_back(hip):
    hip.current = 1
    np.testing.assert_array_equal(fresh(double)(X[::-2]), 2 * X[::-2])
    assert hip.launches == [(1, 0)]
    assert not hip.memory


def test_a_failed_launch_names_its_cause_and_writes_nothing(hip):
    x, hip.fails = X.copy(), True
    with pytest.raises(DeviceError, match="hipModuleLaunchKernel failed with hipErrorOutOfMemory"):
        fresh(bump)(x)
    np.testing.assert_array_equal(x, X)


def test_code_for_another_chip_is_refused(hip):
    with pytest.raises(DeviceError, match="GPU 0 is a gfx942, so it cannot run code for gfx1100"):
        fresh(double, "gfx1100")(X)


def test_tuning_is_refused(hip):
    with pytest.raises(TargetError, match="cannot be tuned on gfx942"):
        fresh(double).tune(X)


@pytest.fixture
def rocm_tensor(monkeypatch):
    """A tensor that passes for one on the second GPU, in ROCm's build of torch."""
    torch = pytest.importorskip("torch")
    from tiledsl.runtime.arrays import tensors

    monkeypatch.setattr(torch.version, "hip", "7.0")
    library = tensors.Torch(torch.device("cuda:1"))
    monkeypatch.setattr(library, "stream", lambda: 77)
    monkeypatch.setattr(tensors, "_library", lambda place: library)
    return torch.tensor(X)


def test_a_rocm_tensor_is_used_in_place_on_its_own_gpu_and_stream(hip, rocm_tensor):
    tile.kernel(bump.definition.fn)(rocm_tensor)
    np.testing.assert_array_equal(rocm_tensor, X + 1)
    assert (hip.launches, hip.current) == ([(1, 77)], 0)


def test_a_rocm_tensor_cannot_go_to_an_nvidia_target(hip, rocm_tensor):
    with pytest.raises(ArgumentError, match="`x` is on an AMD GPU, which cannot run sm_90"):
        fresh(bump, "sm_90")(rocm_tensor)


def no_library():
    raise RuntimeError("failed to dlopen libamdhip64.so")


@pytest.mark.parametrize(
    ("count", "advice"),
    [
        (None, r"pip install 'hip-python>="),
        (no_library, "install ROCm"),
        (lambda: (Status.hipErrorNoDevice, 0), "no AMD GPU to use .*rocminfo"),
    ],
)
def test_what_is_missing_is_named_with_its_remedy(count, advice, monkeypatch):
    package = count and SimpleNamespace(hip=SimpleNamespace(hipGetDeviceCount=count))
    monkeypatch.setitem(sys.modules, "hip", package)
    monkeypatch.setattr(driver, "bindings", driver.bindings.__wrapped__)
    with pytest.raises(DeviceError, match=advice):
        fresh(double)(X)
