"""A new chip is one file, a new family one class, and no pass knows either by name."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_plans import assert_close, normal, wide

from tiledsl import TargetError, kernels
from tiledsl.capability import load_target, shipped_targets

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
USER = """
import numpy as np
import pytest
import tiledsl_abacus

import tiledsl as tile
from tiledsl import In, Out, f32, kernels

M, N = tile.dims("M N")


@tile.kernel
def axpy(x: In[f32, M, N], y: In[f32, M, N], z: Out[f32, M, N], a: float):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        z[m, n] = a * x[m, n] + y[m, n] - 1


x = np.arange(400, dtype="f").reshape(20, 20)
assert (axpy.on(tiledsl_abacus.TABLE)(x, x.T, a=3.0) == 3 * x + x.T - 1).all()
assert "kernel axpy" in axpy.compile(tiledsl_abacus.TABLE, x, x, a=3.0).asm
with pytest.raises(tile.KernelError, match="abacus does only elementwise arithmetic"):
    kernels.matmul.on(tiledsl_abacus.TABLE)(x, x)
with pytest.raises(tile.TargetError, match="only a GPU can be simulated"):
    axpy.on(tiledsl_abacus.TABLE, simulate=True)(x, x, a=3.0)
"""


def test_a_new_chip_is_one_file():
    table, a, b = EXAMPLES / "new_chip/gfx1101.yaml", normal(20, 40), normal(40, 24)
    assert_close(kernels.matmul.on(table, simulate=True)(a, b), wide(a) @ wide(b))
    asm = kernels.matmul.compile(table, a, b).asm
    assert "amdhsa--gfx1101" in asm and "v_wmma_f32_16x16x16_bf16" in asm


def test_a_new_family_is_found_once_its_package_is_installed(tmp_path):
    with pytest.raises(TargetError, match="'abacus' is not a backend"):
        load_target(EXAMPLES / "new_family/tiledsl_abacus/abacus.yaml")
    source, site = shutil.copytree(EXAMPLES / "new_family", tmp_path / "source"), tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, source]
    subprocess.run([*install, "--no-index", "--no-deps", "--no-build-isolation"], check=True)
    (tmp_path / "user.py").write_text(USER)
    environment = {**os.environ, "PYTHONPATH": str(site), "TILEDSL_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, tmp_path / "user.py"], check=True, env=environment)


def knowledge_of_targets(source):
    """The lines that spell a GPU's name, or compare any target's name with anything."""
    # A CPU's table is named as an architecture or a feature of LLVM's, which code may well ask for.
    gpus = (target for target in shipped_targets() if target.backend != "cpu")
    names = [name for target in gpus for name in (target.name, *target.aliases)]
    spelt = re.compile(rf"sm_\d*|gfx\w*|{'|'.join(map(re.escape, names))}")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and spelt.fullmatch(str(node.value)):
            yield node.lineno
        if isinstance(node, ast.Compare | ast.Match):
            tested = node if isinstance(node, ast.Compare) else node.subject
            if re.search(r"target\.(name|aliases|llvm\.cpu)\b", ast.unparse(tested)):
                yield node.lineno


@pytest.mark.parametrize("line", ['fast = chip == "gfx942"', "fast = self._target.name in FAST"])
def test_the_search_finds_a_named_target(line):
    assert list(knowledge_of_targets(line)) == [1]


def test_no_pass_names_a_target():
    folders = "ir", "numerics", "schedule", "codegen", "simulator"
    paths = [path for folder in folders for path in (ROOT / "tiledsl" / folder).rglob("*.py")]
    found = [f"{path}:{line}" for path in paths for line in knowledge_of_targets(path.read_text())]
    assert paths and not found
