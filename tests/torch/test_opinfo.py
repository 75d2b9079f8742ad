import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

QUICK = "argmax|cat|div.floor_rounding|index_put|var|nn.functional.avg_pool2d"
PARTS = 16


def assert_passes(*arguments):
    script = Path(__file__).with_name("opinfo.py")
    command = [sys.executable, script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_sample_of_some_operations_matches_eager_with_its_gradients():
    assert assert_passes(QUICK, "--samples=1", "--gradients").endswith("total {'passed': 6}\n")


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_every_sample_matches_eager_or_falls_back(dtype, part):
    assert_passes("--dtype", dtype, "--gradients", "--part", part, PARTS)
