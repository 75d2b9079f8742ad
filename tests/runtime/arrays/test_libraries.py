"""The arrays of PyCUDA, CuPy and JAX, with the libraries themselves."""

import ctypes
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from programs import accepted, exported

import tiledsl as tile
from tiledsl import ArgumentError, In, Out, f32
from tiledsl.runtime.cuda import driver

N = tile.dims("N")


@tile.kernel
def doubled(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = 2 * x[n]


def factors():
    numbers = np.random.default_rng(0).integers(-3, 4, (2, 256, 256))
    return *numbers.astype(np.float16), numbers[0] @ numbers[1]


@contextmanager
def held_up(stream):
    """Nothing on the stream runs until the block ends."""
    gate = threading.Event()
    wait = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: gate.wait(10))
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
    assert launch(ctypes.c_void_p(stream), wait, None) == 0
    yield
    gate.set()
    driver.synchronize(stream)


@pytest.fixture
def pycuda():
    module = pytest.importorskip("pycuda")
    pytest.importorskip("pycuda.gpuarray")
    module.driver.init()
    context = module.driver.Device(0).make_context()
    yield module
    assert module.driver.Context.get_current() == context
    assert int(driver.call("cuCtxGetCurrent")) == context.handle
    context.pop()


@pytest.mark.gpu
@pytest.mark.parametrize("context", ["first", "second"])
def test_pycuda_arrays_work_in_each_of_its_contexts(pycuda, context):
    a, b, product = factors()
    for value in range(3):
        x = pycuda.gpuarray.to_gpu(np.arange(100, dtype=np.float32) + value)
        assert doubled(x[1::3]).get().tolist() == (2 * x.get()[1::3]).tolist()
        c = exported.matmul(*map(pycuda.gpuarray.to_gpu, (a, b)))
        np.testing.assert_array_equal(c.get(), product)
    assert accepted.total(x).get() == x.get().sum()


@pytest.mark.gpu
def test_pycuda_work_goes_on_the_chosen_stream(pycuda):
    stream = pycuda.driver.Stream(flags=1)  # It does not wait for the default stream.
    for _ in range(4):
        x, y, z = (pycuda.gpuarray.to_gpu(np.full(9, n, np.float32)) for n in (3, 0, 0))
        doubled(x, z)
        with held_up(stream.handle), tile.pycuda_stream(stream):
            doubled(x, y)
            assert (y.get()[0], z.get()[0]) == (0, 6)
        assert y.get().tolist() == [6] * 9


@pytest.mark.gpu
def test_the_example_for_pycuda_runs():
    pytest.importorskip("pycuda")
    example = Path(__file__).parents[3] / "examples" / "with_pycuda.py"
    assert subprocess.check_output([sys.executable, example]) == b"[ 1. 13. 25. 37. 49.]\n"


def test_only_a_stream_of_pycudas_can_be_chosen():
    with pytest.raises(ArgumentError, match="not int"), tile.pycuda_stream(7):
        pass


@pytest.mark.gpu
def test_cupy_arrays_use_cupys_allocator_and_stream():
    cupy = pytest.importorskip("cupy")
    a, b, product = factors()
    c = exported.matmul(cupy.asarray(a), cupy.asarray(b))
    assert type(c) is cupy.ndarray
    np.testing.assert_array_equal(c.get(), product)
    stream = cupy.cuda.Stream(non_blocking=True)
    for _ in range(4):
        x, y = cupy.arange(2000, dtype=np.float32)[::-2], cupy.zeros(1000, np.float32)
        doubled(x)
        with held_up(stream.ptr):
            with stream:
                doubled(x, y)
            assert not y.get().any()
        np.testing.assert_array_equal(y.get(), 2 * x.get())


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def platform(request):
    pytest.importorskip("jax")
    return request.param


def test_jax_arrays_are_read_and_made_but_never_changed(platform):
    """In a process of its own, since JAX's threads make every later `fork` unsafe."""
    script = f"""
import sys, jax, jax.numpy as jnp, numpy as np, pytest, tiledsl as tile
sys.path.append({str(Path(__file__).parents[2])!r})
from programs.exported import matmul
device = jax.devices("{platform}")[0]
numbers = np.random.default_rng(0).integers(-3, 4, (3, 256, 256))
made = []
for a in numbers:
    x = jax.device_put(a.astype(np.float16), device)
    made.append(matmul(x + 1, x.T))
for a, c in zip(numbers, made):
    assert isinstance(c, jax.Array) and c.device == device
    np.testing.assert_array_equal(c + 1, (a + 1) @ a.T + 1)
assert not jnp.zeros((256, 256), jnp.float32, device=device).any()
y = tile.kernels.softmax(jnp.zeros((3, 4), jnp.bfloat16, device=device))
assert y.dtype == jnp.bfloat16 and (y == 0.25).all()
with pytest.raises(tile.ArgumentError, match="`c` must be writable"):
    matmul(x, x, c)
with pytest.raises(tile.ArgumentError, match="outside `jax.jit`"):
    jax.jit(lambda x: matmul(x, x))(x)
"""
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
