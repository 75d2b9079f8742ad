"""Exported code, called through its header on sizes that it was not scheduled for."""

import ctypes.util
import functools
import shutil

import numpy as np
import pytest
from exporting import InWasmtime, OnCpu, OnGpu
from programs import exported as kernels

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


@pytest.fixture(
    scope="module", params=[OnCpu, InWasmtime, pytest.param(OnGpu, marks=pytest.mark.gpu)]
)
def exported(request, tmp_path_factory):
    @functools.cache
    def build(name, *options):
        return request.param(tmp_path_factory.mktemp(name), kernels.__file__, name, *options)

    return build


def integers(*shape, dtype=np.float32, offset=0):
    flat = np.random.default_rng(0).integers(-3, 4, np.prod(shape) + offset).astype(dtype)
    return flat[offset:].reshape(shape)


@pytest.mark.parametrize("typical", [(), ("--set", "M=1", "--set", "N=8", "--set", "K=8")], ids=len)
def test_a_matmul_serves_every_size_and_alignment(exported, typical):
    matmul = exported("matmul", *typical)
    assert "It serves all sizes from 0 to below 2**48. " in matmul.header
    sizes = (
        (1, 8, 8),
        (1, 1, 1),
        (128, 256, 64),
        (333, 70, 129),
        (40, 24, 1096),
        (5, 3, 0),
        (0, 8, 8),
    )
    for m, n, k in sizes:
        for offset in (0, 1):
            a, b = (integers(*s, dtype=np.float16, offset=offset) for s in ((m, k), (k, n)))
            c = np.full((m, n), np.nan, np.float32)
            assert matmul(a=a, b=b, c=c, M=m, N=n, K=k) is None
            np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


def test_a_dim_that_a_tile_holds_is_served_up_to_its_limit_and_refused_past_it(exported):
    softmax = exported("softmax", "--set", "N=100")
    assert "where 0 <= N <= 100." in softmax.header
    for n, scale in (1, 1.0), (3, 2.0), (64, -1.5), (99, 0.0), (100, 0.5), (100, -0.5):
        x, y = integers(70, n), np.zeros((70, n), np.float32)
        assert softmax(x=x, y=y, scale=scale, M=70, N=n) is None
        e = np.exp(x * scale)
        np.testing.assert_allclose(y, e / e.sum(1, keepdims=True), rtol=1e-5)
    x, y = integers(2, 101), np.zeros((2, 101), np.float32)
    assert softmax(x=x, y=y, scale=1.0, M=2, N=101) == "tile_softmax: N must be from 0 to 100"
    assert not y.any()


@pytest.mark.parametrize(("turns", "flip", "cap"), [(0, False, 9), (4, True, 9), (9, False, 2)])
def test_what_stands_outside_the_grids_runs_as_in_python(exported, turns, flip, cap):
    x, expected, scalars = integers(50), integers(50), {"turns": turns, "flip": flip, "cap": cap}
    kernels.smooth.on("numpy")(expected, rate=0.5, **scalars)
    assert exported("smooth")(x=x, N=50, rate=0.5001, **scalars) is None
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"turns": 50}, "it needs 0 <= turns and turns < N"),
        ({"rate": float("nan")}, "it needs rate > 0"),
        ({"cap": 13}, "unlucky */ ??/"),
        ({"N": -1}, "N must be from 0 to"),
        ({"N": 2**48}, "N must be from 0 to"),
        ({"x": None}, "`x` has elements, but is null"),
        ({"x": 1026}, "`x` must start at a multiple of 4 bytes"),
    ],
)
def test_a_wrong_call_is_refused_and_writes_nothing(exported, change, error):
    x = integers(50)
    arguments = {"x": x, "N": 50, "turns": 2, "rate": 0.5, "flip": False, "cap": 9, **change}
    assert error in exported("smooth")(**arguments)
    np.testing.assert_array_equal(x, integers(50))


def test_an_assert_inside_a_grid_is_reported(exported):
    x = np.full(50, 700, np.float32)
    assert "too hot" in exported("smooth")(x=x, N=50, turns=2, rate=0.5, flip=False, cap=9)


def test_no_check_is_passed_by_wrapping_or_overlapping(exported):
    window, x, y = exported("window"), integers(9), integers(4)
    assert window(x=x, y=y, shift=5, M=4, N=9) is None
    np.testing.assert_array_equal(y, x[5:])
    assert "is too large" in window(x=x, y=y, shift=2**63 - 2, M=4, N=9)
    assert "`x` and `y` overlap" in window(x=1024, y=1056, shift=0, M=4, N=9)
    assert "`a` would be too large" in exported("matmul")(a=8, b=8, c=8, M=2**32, K=2**32, N=0)


def test_a_fused_multiply_add_of_doubles_is_rounded_once(exported):
    rng, count = np.random.default_rng(0), 20_000
    drawn = rng.integers(0, 2**64, (3, count), np.uint64).view(np.float64)
    short = rng.integers(-(2**28), 2**28, (3, count)) * 2.0 ** rng.integers(-60, 60, (3, count))
    tiny = short * [[2.0**-560], [2.0**-560], [2.0**-1074]]
    cancelling = rng.standard_normal((3, count))
    cancelling[2] = -cancelling[0] * cancelling[1]
    special = [0.0, -0.0, 1.0, -1.5, 5e-324, 1.7e308, -1.7e308, np.inf, -np.inf, np.nan]
    corners = np.reshape(np.meshgrid(special, special, special), (3, -1))
    x = np.concatenate([drawn, short, tiny, cancelling, corners], axis=1)
    y, fma = np.zeros(x.shape[1]), ctypes.CDLL(ctypes.util.find_library("m")).fma
    fma.restype, fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3
    expected = np.array([fma(*column) for column in x.T.tolist()])
    assert exported("fused")(x=x, y=y, N=len(y)) is None
    np.testing.assert_array_equal(y, expected)
    assert (np.signbit(y) == np.signbit(expected))[expected == 0].all()
