"""Installs the project as a user would, into fresh environments. It needs a package index."""

import functools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.sweep

ROOT = Path(__file__).parents[1]


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives a folder outside the checkout, with an environment `venv` that has tiledsl."""
    copy = tmp_path_factory.mktemp("project")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)

    def requirement(kind):
        if kind == "git":
            author = "-c", "user.name=test", "-c", "user.email=test@example.com"
            for command in ("init",), ("add", "."), (*author, "commit", "-m", "All"):
                run("git", *command, cwd=copy)
            return f"git+{copy.as_uri()}"
        made = tmp_path_factory.mktemp(kind)
        run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "-o", made, cwd=copy)
        return next(made.iterdir())

    @functools.cache
    def install(kind):
        folder = tmp_path_factory.mktemp("user")
        run(sys.executable, "-m", "venv", "venv", cwd=folder)
        run("venv/bin/pip", "install", "--no-compile", requirement(kind), cwd=folder)
        return folder

    return install


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_first_example_and_the_checker_work(installed, kind):
    folder = installed(kind)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (folder / "first.py").write_text(example)
    run("venv/bin/python", "first.py", cwd=folder)
    assert "matmul" in run("venv/bin/tiledsl", "check", "first.py", cwd=folder)
    run("venv/bin/tiledsl", "export", "tiledsl.kernels", "matmul", "-t", "sm_90", cwd=folder)


def test_with_the_wheel_a_users_file_passes_pyright_mypy_and_ruff(installed):
    folder = installed("wheel")
    shutil.copy(ROOT / "tests" / "programs" / "typed.py", folder)
    for tool in (
        ("pyright", "--pythonpath", "venv/bin/python"),
        ("mypy", "--strict", "--python-executable", "venv/bin/python"),
        ("ruff", "check", "--isolated", "--ignore", "I001"),
    ):
        run(sys.executable, "-m", *tool, "typed.py", cwd=folder)
    run("venv/bin/python", "-c", "import typed; typed.main()", cwd=folder)


def test_with_the_wheel_the_command_for_a_missing_extra_installs_it(installed):
    folder, use = installed("wheel"), ("venv/bin/python", "-c", "import tiledsl.testing")
    command = run(*use, cwd=folder, status=1).rpartition("needs hypothesis: ")[2]
    run(*shlex.split(command), cwd=folder)
    run(*use, cwd=folder)
