"""Loops of constants, whose bodies need what they vary at compile time."""

import numpy as np
import pytest
from programs.probes import assert_refused, define, program, translated

from tiledsl.ir import ops
from tiledsl.ir.traversal import walk

X = np.arange(24, dtype=np.float32).reshape(3, 8)
BOTH = "x: In[f32, M, 8], y: Out[f32, M, 8]"
HALVES = "tile.flip(t.reshape(m, -1, 2, h), 2).reshape(m, 8)"
BODIES = {
    "an index of a tuple": ("for i in range(3):\n    t *= (2, 3, 5)[i]", X * 30),
    "backwards": ("for i in reversed(range(2)):\n    t = t * 2 + (1, 3)[i]", X * 4 + 7),
    "an axis": ("for i in range(1, 2):\n    t = tile.flip(t, i)", X[:, ::-1]),
    "an extent": (f"for s in range(3):\n    h = 1 << s\n    t = {HALVES}", X[:, ::-1]),
    "a while": (f"h = 1\nwhile h < 8:\n    t = {HALVES}\n    h *= 2", X[:, ::-1]),
    "a growing tuple": ("p = ()\nfor i in range(3):\n    p = (*p, t + i)\nt = p[2]", X + 2),
    "nested": (
        "for i in range(2):\n    for j in range(2):\n        t += ((1, 2), (3, 4))[i][j]",
        X + 10,
    ),
    "a run-time break": (
        "for i in range(3):\n    if i == M - 1:\n        break\n    t += (1, 2, 4)[i]",
        X + 3,
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_of_constants_is_unrolled_where_its_body_needs_that(backend, name):
    body, expected = BODIES[name]
    kernel = program(f"t = x[m, :]\n{body}\ny[m, :] = t", BOTH)
    translated(kernel)
    np.testing.assert_array_equal(backend(kernel)(X), expected)


def test_two_arrays_may_take_turns(backend):
    body = """
    a, b = x, tile.scratch((N,), f32)
    for _ in range(2):
        for n in tile.grid(tile.blocks(N)):
            b[n] = tile.load(a, (n - 1,))
        a, b = b, a
    """
    x = np.float32([1, 2, 3, 4])
    backend(define("x: InOut[f32, N]", body))(x)
    assert x.tolist() == [0, 0, 1, 2]


def test_any_other_loop_stays_a_loop():
    ir = translated(program("for i in range(3):\n    y[m, :] += i"))
    assert sum(isinstance(op, ops.Loop) for op in walk(ir.body)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "for i in range(N):\n    t = (1, 2)[i]",
        "for i in range(5000):\n    t = (1, 2)[i % 2]",
        "i = 0\nwhile i < N:\n    t = (1, 2)[i]\n    i += 1",
        "i = 0\nwhile i >= 0:\n    t = (1, 2)[i % 2]\n    i += 1",
        "for i in range(999):\n    for j in range(999):\n        t = (1, 2)[N]",
    ],
)
def test_a_loop_that_unrolling_cannot_help_keeps_its_error(text):
    assert_refused(program(text), "syntax", "the index of a tuple must be a constant")


def test_an_unrolled_loop_reports_only_what_is_still_wrong():
    assert_refused(program("for i in range(2):\n    x[m, :] = (1, 2)[i]"), "effect", "declared In")
