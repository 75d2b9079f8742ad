import functools
import os

import pytest
from cpus import foreign
from mock_cuda import MockCuda

from tiledsl.errors import DeviceError
from tiledsl.runtime import processors
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.memo import Memo

BACKENDS = {
    "numpy": lambda kernel: kernel.on("numpy"),
    "cpu": lambda kernel: kernel.on("cpu"),
    "simulated": lambda kernel: kernel.on("sm_90", simulate=True),
    "gpu": lambda kernel: kernel.on("sm_90"),
}
COMPILED = ["cpu", "simulated", pytest.param("gpu", marks=pytest.mark.gpu)]


def pytest_addoption(parser):
    parser.addoption("--cpu", default="cpu", help="the target of the `cpu` backend, as `aarch64`")


def pytest_configure(config):
    if (name := config.getoption("cpu")) != "cpu":
        try:
            target = foreign.runnable(name, pytest.MonkeyPatch())
        except pytest.skip.Exception as reason:
            raise pytest.UsageError(str(reason)) from None
        BACKENDS["cpu"] = lambda kernel: kernel.on(target)


@functools.cache
def why_no_gpu():
    try:
        capability = driver.current_device().capability
    except DeviceError as error:
        return str(error)
    return None if capability == (9, 0) else "this GPU is not a Hopper"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("TILEDSL_CACHE_DIR"):
            patch.setenv("TILEDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", params=["numpy", *COMPILED])
def backend(request):
    """`backend(kernel)` takes NumPy arrays, and runs in each of the ways that a kernel can."""
    return BACKENDS[request.param]


@pytest.fixture(scope="session", params=COMPILED)
def compiled(request):
    """As `backend`, without the reference mode."""
    return BACKENDS[request.param]


@pytest.fixture
def cuda(monkeypatch):
    """A mock driver with two Hopper GPUs, and no current context."""
    mock = MockCuda(pytest.importorskip("cuda.bindings.driver"))
    monkeypatch.setattr(driver, "bindings", lambda: mock)
    monkeypatch.setattr(processors, "_executors", Memo(None))
    driver.device.cache_clear()
    yield mock
    driver.device.cache_clear()
