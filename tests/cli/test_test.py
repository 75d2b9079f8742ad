import pytest
from typer.testing import CliRunner

from tiledsl.cli import app

KERNELS = """
import tiledsl as tile
from tiledsl import In, Out, f32

M, N = tile.dims("M N")

@tile.kernel
def double(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = 2 * x[n]

@tile.kernel
def by_block_size(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] + n.number

@tile.kernel(requires=[tile.TMA])
def on_hopper(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n]
"""


@pytest.fixture
def run(tmp_path):
    (file := tmp_path / "kernels_under_test.py").write_text(KERNELS)
    return lambda *options: CliRunner().invoke(app, ["test", str(file), "--examples=3", *options])


def test_kernels_pass_or_are_skipped_for_what_the_target_lacks(run):
    result = run("-k", "double", "-k", "on_hopper")
    assert result.exit_code == 0
    assert "double: passed\non_hopper: skipped, since cpu lacks TMA" in result.output
    assert result.output.endswith("1 passed, 0 failed, 1 skipped\n")


def test_a_gpu_can_be_simulated(run):
    assert run("-k", "on_hopper", "--target", "sm_90", "--simulate").exit_code == 0


def test_a_result_that_depends_on_the_block_size_fails_with_its_call(run):
    result = run("-k", "by_block_size", "--given", "N=100000")
    assert result.exit_code == 1
    assert "by_block_size: failed" in result.output
    assert "but the reference gave" in result.output
    assert "N=100000" in result.output


def test_testing_nothing_is_a_failure(run):
    assert run("-k", "on_hopper").exit_code == 1


@pytest.mark.parametrize(
    "options",
    [("-k", "triple"), ("--given", "Q=1"), ("--given", "N"), ("--simulate",), ("-t", "z80")],
)
def test_a_wrong_call_exits_with_2(run, options):
    assert run(*options).exit_code == 2
