import numpy as np
import pytest
from programs.probes import program

import tiledsl as tile


def found(diagnostics):
    return sorted((d.code, d.position.line) for d in diagnostics if d.severity == "error")


def test_an_error_of_types_hides_no_race_bound_or_capability():
    body = "t = x[m, :] & 1\ny[0, :] = tile.sum(x[m, :], axis=0)\nu = x[m + 1, :]"
    kernel = program(body, options="requires=[FP8], where=[M >= 1]")
    expected = [("bounds", 6), ("capability", 1), ("dtype", 4), ("race", 5)]
    assert found(kernel.check("cpu").diagnostics) == expected
    with pytest.raises(tile.KernelError) as raised:
        kernel(*np.ones((2, 3, 3), np.float32))
    assert found(raised.value.diagnostics) == expected


@pytest.mark.parametrize(
    "body",
    [
        "y[m, :] = x[m, :] & 1\nt = y[m, :]",
        "if m.stop & 1.5:\n    continue\ny[m, :] = x[m + 1, :]",
        "i = m + 1\nif N > 0:\n    i = m & 1.5\ny[m, :] = x[i, :]",
        "a = b = 0\nfor i in range(N):\n    a, b = a + 1, b\n    b &= 1.5\ny[m, :] = x[m + a, :]",
    ],
    ids=["a store", "a guard", "an index", "a loop"],
)
def test_nothing_follows_from_the_statement_that_is_missing(body):
    kernel = program(body, "x: In[f32, M, N], y: Out[f32, M, N]")
    assert len(found(kernel.check("cpu").diagnostics)) == 1
