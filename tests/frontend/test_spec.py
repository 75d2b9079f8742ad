"""The examples of the language's specification."""

import re
from pathlib import Path

import numpy as np
import pytest
from programs.probes import agree

import tiledsl as tile

SPEC = Path(__file__).parents[2] / "spec"
ROW = re.compile(r"^\| `(.+)` \| `(\w+)` \| `(.+)` \|$", re.MULTILINE)
TILES = {
    "language-types.md": {"i": np.int8([100, -7]), "h": np.float16([1, 2])},
    "language-operations.md": {
        "a": np.int32([[3, 1, 2], [6, 5, 6]]),
        "v": np.float32([2, np.nan, -9]),
        "x": np.int32([10, 20, 30, 40]),
    },
}


@pytest.mark.parametrize("page", ["language.md", "language-types.md"])
def test_the_programs_run_or_are_refused_as_marked(page):
    text = "\n".join(re.findall(r"```python\n(.*?)```", (SPEC / page).read_text(), re.DOTALL))
    lines = enumerate(text.splitlines(), 1)
    marked = {(n, mark[1]) for n, line in lines if (mark := re.search(r"# error\[(\w+)\]", line))}
    kernels = [k for k in vars(tile.from_source(text)).values() if isinstance(k, tile.Kernel)]
    found = [d for kernel in kernels for d in kernel.check().diagnostics if d.severity == "error"]
    assert marked and {(d.position.line, d.code) for d in found} == marked


@pytest.mark.parametrize("page", TILES)
def test_the_expressions_have_the_values_in_the_tables(backend, page):
    expected = {
        re.sub(r"\bx\b", "x_", text): np.array(eval(value, vars(np)), getattr(tile, dtype).numpy)
        for text, dtype, value in ROW.findall((SPEC / page).read_text())
    }
    assert len(expected) > 5
    agree(backend, expected, **TILES[page])


def test_every_operation_is_specified():
    text = "".join(page.read_text() for page in SPEC.glob("language*.md"))
    homes = {n: getattr(getattr(tile, n), "__module__", "") for n in tile.__all__ if n.islower()}
    functions = (n for n, home in homes.items() if home.startswith("tiledsl.language"))
    assert [name for name in functions if not re.search(rf"\b{name}\b", text)] == []
