"""The programs that pin the simulator's reading of each instruction give the same on a GPU."""

import pytest
from lane_programs.samples import SAMPLES
from lane_programs.writing import DTYPE_OF

from tiledsl.capability import load_target
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.codegen.nvidia.emit import to_llvm
from tiledsl.codegen.nvidia.tensor_maps import Geometry
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.cuda.executor import Launcher, MappedArray, load

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def loaded():
    target = load_target("sm_90")
    codes = {name: make() for name, make in SAMPLES.items()}
    functions = [code.function(name) for name, code in codes.items()]
    ptx = compile_module(to_llvm(functions, target), target.llvm, quick=True).asm
    launches = [function.launch for function in functions]
    with driver.current_device().entered():
        parts = zip(codes.values(), launches, load(ptx, launches), strict=True)
        yield dict(zip(codes, parts, strict=True))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_program_gives_its_result_on_the_gpu(loaded, name):
    code, launch, function = loaded[name]
    names, arrays = list(code.arrays), list(code.arrays.values())
    addresses = [driver.allocate(array.nbytes, 0) for array in arrays]
    for array, address in zip(arrays, addresses, strict=True):
        driver.copy(address, array.ctypes.data, array.nbytes, 0)
    maps = []
    for each in launch.tensor_maps:
        dtype, placement = DTYPE_OF[code.arrays[each.array].dtype], code.placement(each.array)
        maps.append(MappedArray(Geometry.of(each, dtype, placement), names.index(each.array)))
    Launcher(function, launch, code.blocks, maps)(addresses, 0)
    for array, address in zip(arrays, addresses, strict=True):
        driver.copy(array.ctypes.data, address, array.nbytes, 0)
        driver.free(address, 0)
    driver.synchronize(0)
    code.assert_expected()
