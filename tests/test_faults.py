from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import tiledsl as tile
from tiledsl import In, Out, cli, f32

(N,) = tile.dims("N")


def shifted(x: In[f32, N], y: Out[f32, N], *, shift=1):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] + shift


def call(kernel):
    return kernel(np.zeros(37, np.float32), shift=4321)


def simulate(kernel):
    return call(kernel.on("sm_90", simulate=True))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fail(*args):
    raise KeyError("the cause")


@pytest.mark.parametrize(
    ("stage", "use", "doing", "quoted"),
    [
        ("frontend.translate", call, "checking", "'shift': 4321"),
        ("frontend.translate", tile.Kernel.check, "checking", "Pins"),
        ("check.prove", call, "checking", "'shift': 4321"),
        ("codegen.cpu.backend.CpuBackend.plan", call, "scheduling", "N: 37"),
        ("codegen.cpu.backend.CpuBackend.compile", call, "compiling", "## Schedule"),
        ("codegen.nvidia.backend.NvidiaBackend.lower", simulate, "compiling", "for sm_90"),
    ],
)
def test_a_fault_of_a_stage_is_owned_and_saved(stage, use, doing, quoted, folder, monkeypatch):
    monkeypatch.setattr(f"tiledsl.{stage}", fail)
    with pytest.raises(tile.CompilerError, match=f"{doing} shifted.*not in your kernel") as caught:
        use(tile.kernel(shifted))
    (report,) = folder.glob("*.fault")
    assert str(report) in str(caught.value)
    for words in (quoted, "y[n] = x[n] + shift", "KeyError: 'the cause'", "llvmlite 0."):
        assert words in report.read_text()


def test_a_report_that_cannot_be_saved_hides_nothing(folder, monkeypatch):
    folder.write_text("a file stands in its place")
    monkeypatch.setattr("tiledsl.frontend.translate", fail)
    with pytest.raises(tile.CompilerError, match=r"the cause.*\n.*could not be saved"):
        call(tile.kernel(shifted))


def test_a_fault_of_the_kernel_is_not_claimed(folder):
    with pytest.raises(tile.KernelError):
        tile.kernel(shifted)(np.zeros(3, np.float32), shift="one")
    assert not list(folder.glob("*.fault"))


@pytest.mark.parametrize(
    ("stage", "command"),
    [
        ("frontend.translate", ["check"]),
        ("frontend.translate", ["compile", "--stage", "traced"]),
        ("check.prove", ["compile", "--stage", "ir"]),
        ("cli.explain.explain", ["explain"]),
    ],
)
def test_a_command_owns_a_fault_without_a_traceback(stage, command, folder, monkeypatch):
    monkeypatch.setattr(f"tiledsl.{stage}", fail)
    source = str(Path(__file__).parents[1] / "examples" / "quickstart.py")
    result = CliRunner().invoke(cli.app, [*command, source], catch_exceptions=False)
    (report,) = folder.glob("*.fault")
    assert result.exit_code == 1
    assert "not in your kernel" in result.output and str(report) in result.output
