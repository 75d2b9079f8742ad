import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs.probes import assert_refused, define, program, translated

import tiledsl as tile
from tiledsl import In, InOut, Out, Sorted, i32, i64

B, N = tile.dims("B N")


def test_spans_are_consecutive_and_the_last_is_shorter(backend):
    @tile.kernel
    def spans(y: InOut[i64, 2, 4, 3], low: int, high: int):
        for _ in tile.grid(1):
            turn = 0
            for n in tile.blocks(low, high, size=3):
                y[0, turn] = tile.stack((n.start, n.stop, n.number))
                turn = (turn + 1) % 4
            turn = 0
            for n in reversed(tile.blocks(low, high, size=3)):
                y[1, turn] = tile.stack((n.start, tile.sum(n.index), n.number))
                turn = (turn + 1) % 4

    y = np.zeros((2, 4, 3), np.int64)
    backend(spans)(y, 5, 2)
    assert not y.any()
    backend(spans)(y, -2, 5)
    assert_array_equal(y[0, :3], [[-2, 1, 0], [1, 4, 1], [4, 5, 2]])
    assert_array_equal(y[1], [[4, 4, 2], [1, 6, 1], [-2, -3, 0], [0, 0, 0]])


def test_spans_are_shifted_and_scaled(backend):
    @tile.kernel
    def pairs(x: In[i32, 2 * N + 1], y: Out[i32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = tile.sum(x[1 + 2 * n].reshape(n, 2), axis=1, dtype=i32) - x[(n + N) - N]

    x = np.arange(75, dtype=np.int32) ** 2
    assert_array_equal(backend(pairs)(x), x[1::2] + x[2::2] - x[:37])


def test_a_nested_grid_may_have_loaded_bounds(backend):
    @tile.kernel
    def label(offsets: In[Sorted[i32], B + 1], y: InOut[i64, N]):
        for b in tile.grid(B):
            start, stop = offsets[b], offsets[b + 1]
            if stop - start == 1:
                continue
            for n in tile.grid(tile.blocks(start, stop)):
                y[n] = b * 100 + n.index - start

    y = np.full(25, -1)
    backend(label)(np.int32([0, 2, 2, 3, 24]), y)
    assert_array_equal(y, [0, 1, -1, *range(300, 321), -1])


def test_scalars_branches_and_loops_stand_between_grids(backend):
    @tile.kernel
    def steps(x: InOut[i64, N], count: int):
        amount = 1
        for step in range(count):
            amount *= 10
            if step != 1:
                for n in tile.grid(tile.blocks(N)):
                    x[n] += amount + step

    x = np.arange(3)
    backend(steps)(x, 3)
    assert_array_equal(x, [1012, 1013, 1014])


def test_each_loop_has_a_block_size_named_for_its_variable():
    body = "for m, _ in tile.grid(tile.blocks(N), 2):" + "\n    for k in tile.blocks(N): pass" * 2
    blocks = translated(define("x: In[f32, N]", body)).blocks
    assert [block.name for block in blocks] == ["m", "k", "k"]
    assert len({block.size for block in blocks}) == 3


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("for n in tile.blocks(N, size=0): pass", "shape", "must be positive"),
        ("for n in tile.blocks(N, size=N): pass", "syntax", "compile time"),
        ("for n in tile.blocks(N / 2): pass", "dtype", "divide with //"),
        ("for i, n in enumerate(tile.blocks(N)): pass", "syntax", "n.number"),
        ("for i in tile.grid(): pass", "syntax", "tile.grid(1)"),
        ("t = m.length", "syntax", "start, stop, number, index"),
    ],
)
def test_bad_loops_are_refused(text, code, words):
    assert_refused(program(text), code, words)


@pytest.mark.parametrize(
    "text",
    [
        "y[m, 0] = 0\nfor i in tile.grid(N): y[m, i] = 1",
        "for i in tile.grid(N): y[m, i] = 1\nfor i in tile.grid(N): y[m, i] = 2",
        "for _ in range(2):\n    for i in tile.grid(N): y[m, i] = 1",
    ],
)
def test_an_outer_grid_holds_only_its_inner_one(text):
    assert_refused(program(text), "syntax", "only that one")


def test_blocks_are_looped_over_only_in_a_grid():
    assert_refused(
        define("x: In[f32, N]", "for n in tile.blocks(N): pass"), "syntax", "inside a grid"
    )


def test_a_span_has_a_length(backend):
    kernel = define(
        "y: Out[i64, N]", "for n in tile.grid(tile.blocks(N, size=4)):\n    y[n] = len(n)"
    )
    assert backend(kernel)(np.zeros(6, np.int64)).tolist() == [4, 4, 4, 4, 2, 2]


def test_spans_are_equal_if_their_ends_are(backend):
    body = """
    for m, n in tile.grid(tile.blocks(N, size=2), tile.blocks(N, size=2)):
        y[m, n] = 1 if m == n else 2 * (m + 2 != n)
    """
    y = backend(define("y: Out[i32, N, N]", body))(np.empty((5, 5), np.int32))
    assert y[::2, ::2].tolist() == [[1, 0, 2], [2, 1, 2], [2, 2, 1]]
