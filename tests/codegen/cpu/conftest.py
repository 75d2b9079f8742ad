import pytest
from cpus import foreign


@pytest.fixture(params=["x86-64", "x86-64-v3", "x86-64-v4", "aarch64", "wasm32"])
def instruction_set(request, monkeypatch):
    """The name of a target, on which kernels can then be called."""
    return foreign.runnable(request.param, monkeypatch).name
