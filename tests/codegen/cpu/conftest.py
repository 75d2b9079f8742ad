import pytest
from cpus import foreign

from tiledsl.capability import load_target


@pytest.fixture(params=["x86-64", "aarch64", "wasm32"])
def instruction_set(request, monkeypatch):
    """The name of a target, on which kernels can then be called."""
    architecture = load_target(request.param).llvm.architecture
    if architecture != load_target("cpu").llvm.architecture:
        if architecture not in foreign.GUESTS or not foreign.GUESTS[architecture].is_installed():
            pytest.skip(f"nothing is installed that runs {request.param}")
        foreign.install(monkeypatch)
    return request.param
