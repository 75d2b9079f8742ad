import pytest

CELLS = [
    """
import numpy as np
import tiledsl as tile
from tiledsl import In, Out, f32

N = tile.dims("N")

@tile.func
def change(t):
    return t + 1

@tile.kernel
def apply(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = change(x[n])

x = np.ones(2, np.float32)
apply(x).tolist()
""",
    "@tile.func\ndef change(t):\n    return t * 5\n\napply(x).tolist()",
    """
@tile.kernel
def racy(x: In[f32, N], y: Out[f32, 1]):
    for n in tile.grid(tile.blocks(N)):
        y[0] = tile.sum(x[n])  # <script>

racy.check()
""",
    "apply.explain('sm_90', x)",
]


def test_a_notebook_runs_kernels_sees_edits_and_shows_reports_as_html(tmp_path, monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    nbclient.NotebookClient(notebook, timeout=120).execute()
    first, edited, report, explanation = (cell.outputs[-1].data for cell in notebook.cells)
    assert (first["text/plain"], edited["text/plain"]) == ("[2.0, 2.0]", "[5.0, 5.0]")
    assert "<b>racy is refused on cpu</b>" in report["text/html"]
    assert "y[0] = tile.sum(x[n])  # &lt;script&gt;" in report["text/html"]
    assert explanation["text/html"].startswith("<iframe")
    assert "&lt;svg" in explanation["text/html"]
