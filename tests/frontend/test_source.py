import importlib.util
import linecache

import numpy as np
import pytest
from programs.probes import assert_refused, define, translated

import tiledsl as tile
from tiledsl.ir.printer import to_text

TEXT = """\
import tiledsl as tile
N = tile.dims("N")

@tile.kernel
def double(x: tile.In[tile.f32, N], y: tile.Out[tile.f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] * 2
"""


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_from_source_gives_a_module_that_stands_for_its_only_kernel():
    module = tile.from_source(TEXT)
    assert (
        module.double.on("numpy")(np.float32([1]))[0] == module.on("numpy")(np.float32([1]))[0] == 2
    )
    with pytest.raises(tile.TileError, match="0 kernels"):
        tile.from_source("x = 1")()


def test_text_that_is_not_python_is_refused_at_its_position():
    with pytest.raises(tile.KernelError, match=r"(?s)error\[syntax\].*:2:.*def f\(:"):
        tile.from_source("x = 1\ndef f(:\n")


def test_how_a_file_is_saved_does_not_matter(tmp_path):
    saved = ("# größe\n" + TEXT).replace("    ", "\t").replace("\n", "\r\n")
    (tmp_path / "saved.py").write_bytes(saved.encode("utf-8-sig"))
    kernels = (
        imported(tmp_path / "saved.py"),
        tile.from_source("\ufeff" + saved),
        tile.from_source(TEXT),
    )
    assert len({to_text(translated(module.double)) for module in kernels}) == 1


def test_a_kernel_keeps_the_source_that_it_was_defined_by(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(TEXT)
    old = imported(path).double
    path.write_text("\n\n" + TEXT.replace("* 2", "* 30"))
    new = imported(path).double
    assert "constant 2.0" in to_text(translated(old))
    assert "constant 30.0" in to_text(translated(new))


def test_a_notebook_cell_is_found_where_the_notebook_registers_it(monkeypatch):
    name, namespace = "/tmp/ipykernel_1/2937.py", {}
    monkeypatch.setitem(linecache.cache, name, (len(TEXT), None, TEXT.splitlines(True), name))
    exec(compile(TEXT, name, "exec"), namespace)
    assert translated(namespace["double"]).at.file == name


def test_a_kernel_without_source_says_why():
    exec(TEXT, namespace := {})
    assert_refused(namespace["double"], "syntax", "tile.from_source")


def test_a_lambda_is_told_from_others_on_its_line_and_may_have_no_source():
    functions = lambda t: t + 11, lambda t: (lambda u: u + 22)(t), eval("lambda t: t + 33")
    kernel = define("x: InOut[f32, N], f", "for i in tile.grid(N):\n    x[i] = f(x[i])")
    for function, number in zip(functions, (11, 22, 33), strict=True):
        assert f"constant {number}.0" in to_text(translated(kernel, f=function))
