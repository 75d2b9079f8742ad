import importlib
import sys

import pytest


@pytest.mark.parametrize(("extra", "package"), [("torch", "torch"), ("testing", "hypothesis")])
def test_a_missing_extra_names_the_command_that_installs_it(extra, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"tiledsl.{extra}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'tiledsl\[{extra}\]'"):
        importlib.import_module(f"tiledsl.{extra}")
