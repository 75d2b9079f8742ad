"""Calls on arrays of a GPU, against the mock driver: what is launched where, and with what."""

import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import In, InOut, f16, f32
from tiledsl.errors import ArgumentError, DeviceError
from tiledsl.runtime import warm
from tiledsl.runtime.arguments import bind
from tiledsl.runtime.arrays import contents, view_of
from tiledsl.runtime.arrays.cuda_arrays import Driver
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.kernel import kernel_of
from tiledsl.runtime.processors import choose_processor

M, N = tile.dims("M N")


@pytest.fixture
def add(cuda):
    warm.load_native()
    return kernel_of(accepted.add.definition)


def on_gpu(device, *shape, dtype=f32, stream=0):
    return Driver(device, stream).allocate(shape, dtype, zeroed=True)[0]


def test_a_call_runs_on_the_gpu_of_its_arrays_and_leaves_the_current_one(cuda, add):
    cuda.contexts.append((0, "the caller's"))
    for device in (1, 1, 1, 0, 0):
        x = on_gpu(device, 64)
        z = add(x, x)
        assert cuda.launches[-1].device == driver.device_of(z.address).ordinal == device
        assert {x.address, z.address} <= set(cuda.launches[-1].words)
        assert cuda.contexts == [(0, "the caller's")]
    assert not cuda.synchronized


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.ones(4, np.float32), "`y` must be on GPU 1, as `x` is, but is on the CPU"),
        (lambda: on_gpu(0, 4), "`y` must be on GPU 1, as `x` is, but is on GPU 0"),
    ],
)
def test_arrays_must_be_on_one_device(cuda, add, make, message):
    with pytest.raises(ArgumentError, match=message):
        add(on_gpu(1, 4), make())
    assert not cuda.launches


@pytest.mark.parametrize("place", [("cpu",), ("numpy",), ("sm_90", True)], ids=str)
def test_arrays_are_not_fetched_from_a_gpu(add, place):
    with pytest.raises(ArgumentError, match=r"`x` must be on the CPU .* but is on GPU 0"):
        add.on(*place)(x := on_gpu(0, 4), x)


def test_the_target_has_the_devices_own_cores_and_bandwidth(cuda, add):
    cuda._cores = 114
    call = bind(add.definition.signature, {"x": (x := on_gpu(0, 4)), "y": x})
    target = choose_processor(call, None, simulate=False).target
    assert (target.name, target.cores) == ("sm_90", 114)
    assert target.bandwidth == pytest.approx(4.8e12, rel=0.01)


def test_code_for_a_later_chip_is_refused(cuda, add):
    cuda._capabilities = ((8, 0),)
    with pytest.raises(DeviceError, match="GPU 0 is an sm_80, so it cannot run code for sm_90"):
        add.on("sm_90")(x := on_gpu(0, 4), x)


def test_work_goes_on_the_first_arrays_stream_and_other_streams_are_kept_in_order(cuda, add):
    x, y = on_gpu(0, 4, stream=77), on_gpu(0, 4, stream=88)
    for _ in range(3):
        assert add(x, y).__cuda_array_interface__["stream"] == 77
    assert [launch.stream for launch in cuda.launches] == [77] * 3
    assert cuda.synchronized == [88, 77] * 3


def test_a_replay_launches_just_what_a_first_call_does(cuda):
    warm.load_native()
    first, replayed = (kernel_of(accepted.linear.definition) for _ in range(2))
    warm_up, arrays = ([on_gpu(1, 256, 256, dtype=f16) for _ in range(3)] for _ in range(2))
    replayed(*warm_up)
    replayed._planner = None
    replayed(*arrays)
    first(*arrays)
    assert cuda.launches[-1] == cuda.launches[-2] != cuda.launches[-3]
    assert {entry[1] for entry in cuda.launches[-1].maps} >= {arrays[0].address, arrays[1].address}
    assert not cuda.contexts


def test_a_launch_that_fails_in_a_replay_is_an_error(cuda, add):
    add(x := on_gpu(0, 4), x, z := on_gpu(0, 4))
    cuda.cuLaunchKernel = lambda *_: (cuda.CUresult.CUDA_ERROR_LAUNCH_FAILED,)
    with pytest.raises(DeviceError, match="CUDA_ERROR_LAUNCH_FAILED"):
        add(x, x, z)
    assert not cuda.contexts


def test_scratch_and_outputs_are_freed(cuda):
    total, x = kernel_of(accepted.total.definition), on_gpu(0, 10000)
    for _ in range(3):
        total(x)
    gc.collect()
    assert list(cuda.allocations) == [x.address]


def test_pycuda_arrays_get_outputs_from_their_own_allocator(cuda, add, monkeypatch):
    class GPUArray:
        def __init__(self, shape, dtype, allocator):
            self.allocator, self.size = allocator, int(np.prod(shape))
            self.nbytes = self.size * np.dtype(dtype).itemsize
            self.gpudata = allocator(self.nbytes)
            self.__cuda_array_interface__ = {
                "shape": shape, "typestr": np.dtype(dtype).str, "data": (self.gpudata, False)
            }  # fmt: skip

    monkeypatch.setitem(sys.modules, "pycuda.gpuarray", SimpleNamespace(GPUArray=GPUArray))
    cuda.contexts.append((1, "PyCUDA's"))
    sizes = []
    x = GPUArray((5,), np.float32, lambda size: (sizes.append(size), driver.allocate(size, 0))[1])
    assert [type(add(x, x)) for _ in range(2)] == [GPUArray] * 2
    assert sizes == [20] * 3


def test_a_pointer_that_is_not_a_gpus_is_refused(add):
    x = SimpleNamespace(__cuda_array_interface__=np.ones(4, np.float32).__array_interface__)
    with pytest.raises(DeviceError, match=r"`x` cannot be used: .* not in the memory of a GPU"):
        add(x, x)


@tile.kernel
def accumulate(x: In[f32, M, N], y: InOut[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] += x[m, n]


@pytest.mark.parametrize("width", [9, 200_000], ids=["kept", "compacted"])
def test_numpy_arrays_go_to_the_gpu_and_only_their_own_elements_come_back(cuda, width):
    seen, launch = [], cuda.cuLaunchKernel

    def scribble(*arguments):
        """Writes all over both copies, gaps included."""
        for _, memory in cuda.allocations.values():
            seen.append(np.frombuffer(memory, np.uint8).copy())
            np.frombuffer(memory, np.uint8)[:] = 0
        return launch(*arguments)

    cuda.cuLaunchKernel = scribble
    x, whole = np.full((3, 4), 3, np.float32), np.full((3, width), 7, np.float32)
    kernel_of(accumulate.definition).on("sm_90")(x, whole[::-1, 1:5])
    assert x.tobytes() in seen[0].tobytes()
    assert (-width in cuda.launches[0].words) == (width == 9)
    assert (x == 3).all()
    assert not whole[:, 1:5].any()
    assert (np.delete(whole, np.s_[1:5], axis=1) == 7).all()
    assert not cuda.allocations


def test_an_allocated_array_can_be_read_back(cuda):
    with driver.device(0).entered():
        assert contents(view_of("x", on_gpu(0, 2, 3)), 0).tolist() == [[0] * 3] * 2
