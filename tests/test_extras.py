import importlib
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

import tiledsl as tile
from tiledsl import extras

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("extra", sorted(PROJECT["optional-dependencies"].keys() - {"dev"}))
def test_the_command_for_an_extra_installs_its_packages_into_this_python(extra):
    packages = PROJECT["optional-dependencies"][extra]
    assert shlex.split(extras.advice(extra)) == [sys.executable, "-m", "pip", "install", *packages]


@pytest.mark.parametrize(
    ("extra", "package"), [("torch", "torch"), ("testing", "hypothesis"), ("onnx", "onnx")]
)
def test_a_missing_extra_names_that_command(extra, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"tiledsl.{extra}", raising=False)
    with pytest.raises(ModuleNotFoundError) as raised:
        importlib.import_module(f"tiledsl.{extra}")
    assert str(raised.value).endswith(extras.advice(extra))
    monkeypatch.delitem(vars(tile), extra, raising=False)
    with pytest.raises(ModuleNotFoundError, match=f"tiledsl.{extra} needs {package}"):
        getattr(tile, extra)


def test_the_package_tells_its_version():
    assert tile.__version__ == PROJECT["version"]
