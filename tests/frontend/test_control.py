"""Control flow on run-time values gives what Python's own gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs.probes import assert_refused, define, program, translated

import tiledsl as tile
from tiledsl import In, InOut, Out, f16, f32, i64
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk

M, N = tile.dims("M N")


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def skips_and_stops(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        if total > 20:
            break
        total += i
    return total


def first_factor(n):
    for i in range(2, n):
        for j in reversed(range(2, n)):
            if i * j == n:
                return i * 100 + j
            if i * j < n:
                break
    return -1


def endless(n):
    while True:
        n += 3
        if n % 7 == 0:
            return n


def nested_exits(n):
    total = 0
    for i in range(6):
        if n > i:
            if (n + i) % 2:
                continue
            bonus = 10
        elif n == i:
            break
        else:
            bonus = 1
        total += bonus
    return total


def unrolled(n):
    for weight, limit in ((1, 3), (10, 8), (100, 11)):
        if n == limit:
            continue
        n += weight
        if n > 20:
            break
    return n


def connectives(n):
    inside = 2 <= n < 9 and not n % 4
    return (n or 50) + (n and 7) + inside * 1000 + (n in (1, 12)) + max(n, 5, 2 * n - 9) - min(n, 4)


def tuples(n):
    state = 0, (1, 0.5)
    for _ in range(n):
        a, (b, c) = state
        state = b, (a + b, c * 2)
    first, *rest = state
    return first + int(rest[0][1])


def closures(n):
    def twice(f, *, start=n):
        return f(f(start))

    parts = [twice(lambda v, k=k: v * k + n) for k in range(1, 4) if k != 2]
    if (half := n >> 1) > 2:
        return sum(parts) + half
    return abs(divmod(n - 9, 4)[0]) + (n & 3) + (n ^ 5)


FUNCTIONS = (
    collatz,
    skips_and_stops,
    first_factor,
    endless,
    nested_exits,
    unrolled,
    connectives,
    tuples,
    closures,
)


@pytest.mark.parametrize("loaded", [True, False])
def test_control_flow_agrees_with_python(backend, loaded):
    @tile.kernel
    def apply(x: In[i64, N], y: Out[i64, len(FUNCTIONS), N]):
        for i in tile.grid(N):
            for row, function in enumerate(FUNCTIONS):
                y[row, i] = function(x[i] if loaded else i)

    translated(apply)
    expected = [[function(n) for n in range(16)] for function in FUNCTIONS]
    assert_array_equal(backend(apply)(np.arange(16)), expected)


def test_a_literal_adopts_the_type_of_what_a_loop_or_a_branch_gives_it(backend):
    @tile.kernel
    def rows(x: In[f16, M, N], y: Out[f32, M]):
        for m in tile.grid(tile.blocks(M)):
            peak, total = -tile.inf, 0
            for n in tile.blocks(N):
                peak = tile.maximum(peak, tile.max(x[m, n], axis=1))
                total += tile.sum(x[m, n], axis=1)
            extra = x[m, 0] if N > 3 else 0
            y[m] = total + peak + extra

    x = np.arange(120, dtype=np.float16).reshape(3, 40)
    assert_array_equal(backend(rows)(x), x.sum(1, np.float32) + x.max(1) + x[:, 0])
    (loop,) = (op for op in walk(translated(rows).body) if isinstance(op, ops.Loop))
    assert [value.dtype for value in loop.results] == [f16, f32]


def test_continue_ends_a_program_and_return_ends_a_kernel(backend):
    @tile.kernel
    def some(x: InOut[i64, N], stop: int):
        for i in tile.grid(N):
            if x[i] < 0:
                continue
            x[i] += 1
        if stop:
            return
        for i in tile.grid(N):
            x[i] *= 10

    x = np.int64([-1, 1])
    backend(some)(x, 1)
    backend(some)(x, 0)
    assert_array_equal(x, [-10, 30])


def test_a_load_happens_only_if_its_condition_holds(backend):
    @tile.kernel
    def rises(x: In[i64, N], y: Out[i64, N]):
        for i in tile.grid(N):
            y[i] = 1 if i + 1 < N and x[i + 1] > x[i] else 0

    assert_array_equal(backend(rises)(np.int64([1, 2, 0, -5])), [1, 0, 0, 0])


def test_shapes_are_compared_and_scalars_rounded(backend):
    @tile.kernel(where=[M > 0, N > 0])
    def facts(x: In[f32, M, N], y: Out[i64, 3]):
        for _ in tile.grid(1):
            assert x[:, :].shape == x.shape
            y[:] = tile.stack((len(x), round(x[0, 0]), x.shape != (2, 2)))

    assert backend(facts)(np.full((2, 3), 2.5, np.float32)).tolist() == [2, 2, 1]


def test_conditions_on_sizes_stay_symbolic():
    kernel = translated(
        program("if not (M > 2 and (0 < N < 9 or N == m.start)):\n    continue\ny[m, :] = 0")
    )
    (holds,) = (op for op in walk(kernel.body) if isinstance(op, ops.Holds))
    assert str(holds.condition.negated()) == "2 < M and ((0 < N and N < 9) or N == m.start)"


@pytest.mark.parametrize(
    "text",
    [
        "t = x[m, :]\nfor n in tile.blocks(N):\n    t = x[m, n]\n    y[m, n] = t",
        "if N > 2:\n    t = x[m, 0]\nelse:\n    t = m\ny[m, :] = 0",
        "a = 1\nfor _ in range(N):\n    if False:\n        a = 0\n    t = tile.sum(x[m, :], a)",
        "t = x[m, :]\nfor _ in (1, 2):\n    t = t[:, ::2]",
    ],
)
def test_what_changes_its_type_is_no_error_unless_it_is_carried(text):
    assert translated(program(text)).body.ops


def test_an_assignment_that_never_runs_carries_nothing_between_programs():
    body = "for i in tile.grid(N):\n    if flag:\n        s += 1.0\n    y[i] = s"
    kernel = define("y: Out[f32, N], s: float, flag=False", body)
    assert translated(kernel).scalars
    with pytest.raises(tile.KernelError, match="carried from one program"):
        translated(kernel, flag=True)


@pytest.mark.parametrize(
    ("text", "code", "words", "line"),
    [
        ("t = x[m, :]\nfor _ in range(N):\n    t = t.astype(f16)", "dtype", "before the loop", 6),
        (
            "t = x[m, 0]\nfor n in tile.blocks(N):\n    t = t[:, None] + x[m, n]",
            "shape",
            "keeps its extents",
            6,
        ),
        ("t = 0.0\nfor n in tile.blocks(N):\n    t += x[m, n]", "shape", "keeps its extents", 6),
        ("t = 0.5\nfor i in range(N):\n    t = m.index\ny[m, 0] = t", "dtype", "one dtype", 6),
        ("if N > 1:\n    t = 1\ny[m, :] = t", "syntax", "only one path", 6),
        ("t = 'a' if N > 1 else 'b'", "syntax", "can vary at run time", 4),
        ("t = ()\nfor i in range(N):\n    t = (*t, i)", "syntax", "can vary at run time", 6),
        ("if x[m, :] > 0: pass", "shape", "tile.where", 4),
        ("t = min(x[m, :], 0)", "shape", "tile.minimum", 4),
        ("t = (1, 2)[N]", "syntax", "must be a constant", 4),
        ("break", "syntax", "`continue` ends one program", 4),
        ("for i in range(N):\n    return", "syntax", "cannot leave a grid", 5),
        ("for i in tuple(range(5000)): pass", "resource", "1024", 4),
    ],
)
def test_bad_control_flow_is_refused_at_its_line(text, code, words, line):
    assert assert_refused(program(text), code, words).position.line == line


def test_a_variable_does_not_leave_its_grid():
    body = "for i in tile.grid(N):\n    t = x[i]\nfor i in tile.grid(N):\n    x[i] = t"
    assert_refused(define("x: InOut[f32, N]", body), "syntax", "tile.scratch")
