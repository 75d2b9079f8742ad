from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from programs import accepted

from tiledsl.errors import ArgumentError


class Foreign:
    """Shows nothing of an array but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Standard(Foreign):
    device = "here"

    def __array_namespace__(self):
        return standard


standard = ModuleType("standard")
standard.float32 = np.float32
standard.zeros = lambda shape, dtype, device: {"here": Standard}[device](np.zeros(shape, dtype))


@pytest.mark.parametrize("wrap", [Foreign, Old])
def test_memory_is_shared_with_its_strides(wrap):
    x, z = np.arange(12, dtype=np.float32).reshape(3, 4)[::-1, 1:], np.zeros((3, 3), np.float32)
    assert accepted.add(wrap(x), wrap(x.T), given := wrap(z)) is given
    np.testing.assert_array_equal(z, x + x.T)


def test_outputs_come_from_the_arrays_namespace_or_else_from_numpy():
    x = np.ones(3, np.float32)
    assert accepted.add(Standard(x), x).array.tolist() == [2] * 3
    assert type(accepted.add(Foreign(x), x)) is np.ndarray
    with pytest.raises(ArgumentError, match="standard has no dtype for f16"):
        accepted.add(Standard(x.astype(np.float16)), x.astype(np.float16))


def test_dtypes_that_numpy_lacks_are_read():
    torch = pytest.importorskip("torch")
    x = Foreign(torch.full((3,), 1.5, dtype=torch.bfloat16))
    assert accepted.add(x, x).tolist() == [3] * 3


def test_a_read_only_array_is_not_written():
    x = np.broadcast_to(np.float32(1), (1,))
    with pytest.raises(ArgumentError, match="`z` must be writable"):
        accepted.add(np.ones(1, np.float32), np.ones(1, np.float32), Foreign(x))


def test_another_kind_of_device_is_refused():
    x = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (8, 0))
    with pytest.raises(ArgumentError, match="its DLPack device type is 8"):
        accepted.add(x, x)
