import dataclasses
import importlib
import inspect
import pkgutil
import subprocess
import sys

import tiledsl


def test_every_dataclass_has_a_signature_as_early_releases_of_python_demand():
    names = [module.name for module in pkgutil.walk_packages(tiledsl.__path__, "tiledsl.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    classes = {
        kind
        for module in modules
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if dataclasses.is_dataclass(kind)
    }
    assert len(classes) > 100
    for kind in classes:
        inspect.signature(kind)


def test_importing_loads_nothing_that_only_compiling_needs():
    script = "import sys, tiledsl; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tiledsl.runtime.kernel" in loaded
    assert not {"tiledsl.codegen.llvm.builder", "llvmlite.binding", "z3", "lark"} & {*loaded}
