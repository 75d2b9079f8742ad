import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
from mock_cuda import Launched

from tiledsl.capability import load_target
from tiledsl.codegen.backend import Placement
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.launch import Launch, TensorMap
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.codegen.nvidia.emit import to_llvm
from tiledsl.codegen.nvidia.tensor_maps import Geometry
from tiledsl.errors import CompilerError, DeviceError
from tiledsl.ir.dtypes import bf16
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.cuda.executor import Launcher, MappedArray, load

MAP = TensorMap("x", (2, 1, 0), (64, 128, 1), 128)
LAUNCH = Launch("copy", 3, 384, 200_000, (128,), tensor_maps=(MAP,))


@pytest.fixture(scope="module")
def ptx():
    target = load_target("sm_90")
    text = to_llvm([lanes.Function(LAUNCH, ())], target)
    return compile_module(text, target.llvm, quick=True).asm


@pytest.fixture
def prepare(cuda, ptx):
    def launcher(shape=(2, 300, 64), strides=(19200, 64, 1), blocks=5):
        geometry = Geometry.of(MAP, bf16, Placement(shape, strides, 16))
        return Launcher(function, LAUNCH, blocks, [MappedArray(geometry, 1)])

    with driver.device(1).entered():
        (function,) = load(ptx, [LAUNCH])
        yield launcher


def test_a_launch_passes_its_tensor_maps_and_then_its_words(cuda, prepare):
    prepare()((-1, 4096, 2**62), 77)
    encoded = ("UINT16", 4096, (64, 300, 2), (128, 38400), (64, 128, 1), "128B")
    words = (-1, 4096, 2**62)
    assert cuda.launches == [Launched("tiledsl_copy", 1, 5, 384, 200_000, 77, (encoded,), words)]
    assert cuda.synchronized == []


def test_a_tensor_map_is_encoded_once_for_each_address(cuda, prepare):
    launcher = prepare()
    for address in (4096, 8192, 4096, 8192):
        launcher((0, address, 0), 0)
    assert [launch.maps[0][1] for launch in cuda.launches] == [4096, 8192, 4096, 8192]
    assert len(cuda.encoded) == 2


@pytest.mark.parametrize(
    ("shape", "strides", "address"),
    [((1, 300, 64), (-7, 64, 1), 4096), ((2, 1, 1), (8, 3, 5), 4096), ((2, 0, 64), (0, 0, 0), 0)],
)
def test_an_axis_of_one_element_or_none_may_have_any_stride(cuda, prepare, shape, strides, address):
    prepare(shape, strides)((0, address, 0), 0)
    assert len(cuda.launches) == 1


def test_an_array_that_cannot_be_mapped_is_refused_before_the_launch(cuda, prepare):
    with pytest.raises(CompilerError, match="not a multiple of 16"):
        prepare()((0, 4098, 0), 0)
    assert cuda.launches == []


def test_no_blocks_make_no_launch(cuda, prepare):
    prepare(blocks=0)((0, 0, 0), 0)
    assert (cuda.launches, cuda.encoded) == ([], [])


def test_threads_do_not_see_each_others_arguments(cuda, prepare):
    launcher = prepare()

    def work(number):
        with driver.device(1).entered():
            launcher((number, 4096 + 16 * number, -number), number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))
    seen = {(each.stream, each.maps[0][1], each.words) for each in cuda.launches}
    assert seen == {(n, 4096 + 16 * n, (n, 4096 + 16 * n, -n)) for n in range(200)}


def test_a_refused_launch_is_a_device_error(cuda, ptx):
    with driver.device(0).entered():
        (function,) = load(ptx, [LAUNCH])
        launcher = Launcher(function, dataclasses.replace(LAUNCH, shared_bytes=300_000), 1, [])
        with pytest.raises(
            DeviceError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"
        ):
            launcher((0, 0, 0), 0)
