import numpy as np
import pytest

import tiledsl as tile
from tiledsl import WGMMA, In, Out, f32, kernels
from tiledsl.errors import DeviceError
from tiledsl.machine import inventory

N = tile.dims("N")


def double(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = 2 * x[n]


def anywhere(kernel):
    """With nothing remembered from another test."""
    return tile.kernel(kernel.definition.fn).on("auto")


def test_what_costs_less_than_its_journey_stays_on_the_cpu(cuda):
    x = np.arange(1 << 20, dtype="f")
    np.testing.assert_array_equal(tile.kernel(double).on("auto")(x), 2 * x)
    a = np.eye(32, dtype="f2")
    np.testing.assert_array_equal(anywhere(kernels.matmul)(a, a), a)
    assert not cuda.launches


def test_a_large_product_goes_to_a_gpu_unless_the_link_is_slow(cuda):
    a = np.empty((4096, 4096), "f2")
    anywhere(kernels.matmul)(a, a)
    assert [launch.device for launch in cuda.launches] == [0]
    slow = "name: slow\nextends: sm_90\nlink_bandwidth: 1 MB/s"
    inventory.table_path(tile.devices()[1]).write_text(slow)
    anywhere(kernels.matmul)(a, a)
    assert [launch.device for launch in cuda.launches] == [0, 1]


def test_only_a_device_that_has_what_is_required_and_room_is_picked(cuda):
    cuda._capabilities = (8, 0), (9, 0)
    kernel = tile.kernel(requires=[WGMMA])(double).on("auto")
    kernel(np.ones(8, "f"))
    assert [launch.device for launch in cuda.launches] == [1]
    cuda.memory = 100
    with pytest.raises(DeviceError, match="the arrays take 800 bytes, and cuda:1 has 100"):
        kernel(np.ones(100, "f"))


def test_with_no_such_device_the_error_names_those_that_would_do(cuda):
    cuda._capabilities = ((8, 0),)
    with pytest.raises(tile.KernelError, match="the targets that have it are sm_90"):
        tile.kernel(requires=[WGMMA])(double).on("auto")(np.ones(8, "f"))


def test_a_tensor_stays_where_it_is(cuda):
    torch = pytest.importorskip("torch")
    assert tile.kernel(double).on("auto")(torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(tile.KernelError, match="cpu lacks WGMMA"):
        tile.kernel(requires=[WGMMA])(double).on("auto")(torch.ones(3))


@pytest.mark.gpu
def test_a_sparse_product_that_needs_a_gpu_gets_one():
    x = np.random.default_rng(0).integers(-2, 3, (256, 256)).astype("f2")
    w, kernel = tile.prune24(x), tile.kernel(requires=[WGMMA])(kernels.sparse_linear.definition.fn)
    np.testing.assert_array_equal(kernel.on("auto")(x, w), x @ w.dense().T)
