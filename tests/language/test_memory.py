import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs.probes import agree, assert_refused, define, on_numpy, program, sample, translated

import tiledsl as tile
from tiledsl import In, InOut, Out, Unique, f16, f32, i32
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk

M, N, P = tile.dims("M N P")


def test_loads_agree_with_numpy(backend):
    given = {"a": sample(i32, 3, 5, 13), "i": np.int32([2, 0, 1, 2]), "j": np.uint8([[4], [0]])}
    indices = [
        "1",
        "1, :, 2:11:2",
        "..., ::-1",
        ":, None, 4",
        "i",
        ":, j, i",
        "i, j",
        ":, i[0], 1:",
    ]
    expected = on_numpy([f"a[{index}]" for index in indices], **given)
    # NumPy would move these axes to the front, since it counts the scalar among the arrays.
    expected["a[0, :, i]"] = given["a"][0][:, given["i"]]
    agree(backend, {text.replace("a", "a_", 1): value for text, value in expected.items()}, **given)


def test_loads_outside_the_array_are_filled(backend):
    expected = {
        "a_[i]": np.float32([0, 7, 0, 9]),
        "u_[i]": np.int32([0, 1, 0, 3]),
        "tile.load(a_, (tile.arange(-1, 4),), fill=-tile.inf)": np.float32(
            [-np.inf, 7, 8, 9, -np.inf]
        ),
        "tile.load(a_, slice(0, 3), fill=a * 2, where=a != 8)": np.float32([7, 16, 9]),
    }
    agree(
        backend, expected, a=np.float32([7, 8, 9]), u=np.int32([1, 2, 3]), i=np.int64([-1, 0, 3, 2])
    )


def test_a_unique_array_reads_as_padding_outside(backend):
    @tile.kernel
    def follow(first: In[i32, M], second: In[Unique[i32], N], found: Out[i32, M]):
        for m in tile.grid(tile.blocks(M)):
            found[m] = second[first[m]]

    assert_array_equal(backend(follow)(np.int32([1, 2, -1]), np.int32([5, 6])), [6, -1, -1])


def test_a_load_copies_and_augmented_assignment_rebinds(backend):
    @tile.kernel
    def swap(x: InOut[f32, N], y: InOut[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            old = kept = x[n]
            x[n] = y[n]
            old += 1
            y[n] = kept
            y[n] += old

    x, y = np.float32([1, 2]), np.float32([10, 20])
    backend(swap)(x, y)
    assert_array_equal([x, y], [[10, 20], [3, 5]])


def test_stores_broadcast_round_mask_and_scatter(backend):
    @tile.kernel(where=[N >= 2])
    def fill(places: In[i32, 3], y: InOut[f16, 5, N]):
        for _ in tile.grid(1):
            y[0] = 1
            y[1, :] = tile.full((N,), 1 + 2.0**-12, f32)
            tile.store(y, (2, slice(None)), 7, where=tile.arange(N) % 2 == 1)
            y[3, places[:]] = tile.arange(3) + 1
            y[4, N - 1] = y[0, 0] + y[2, 1]

    y = np.zeros((5, 4), np.float16)
    backend(fill)(np.int32([2, 4, 0]), y)
    assert_array_equal(y, [[1] * 4, [1] * 4, [0, 7, 0, 7], [3, 0, 1, 0], [0, 0, 0, 8]])


def test_a_slice_may_start_at_a_loaded_place(backend):
    @tile.kernel
    def pages(table: In[i32, M], x: In[f32, N], y: Out[f32, M, 4]):
        for i in tile.grid(M):
            page = table[i]
            y[i, :] = x[page * 4 : (page + 1) * 4]

    y = backend(pages)(np.int32([1, 0, 2]), np.arange(10, dtype=np.float32))
    assert_array_equal(y, [[4, 5, 6, 7], [0, 1, 2, 3], [8, 9, 0, 0]])


def test_scratch_is_zeros_and_later_grids_see_earlier_ones(backend):
    @tile.kernel
    def reverse(x: In[i32, N], y: Out[i32, N]):
        held = tile.scratch((N + 1,), i32)
        for n in tile.grid(tile.blocks(N)):
            held[n + 1] += x[n]
        for n in tile.grid(tile.blocks(N)):
            y[n] = held[N - 1 - n.index]

    assert_array_equal(backend(reverse)(np.arange(1, 41, dtype=np.int32)), np.arange(39, -1, -1))


def test_unchecked_marks_the_accesses_of_its_block():
    kernel = program('with tile.unchecked("one writer"):\n    y[0, 0] = 1\ny[m, 0] = 2')
    stores = [op for op in walk(translated(kernel).body) if isinstance(op, ops.Store)]
    assert [store.access.unchecked for store in stores] == ["one writer", None]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("x[m, :] = 0", "effect", "declared In"),
        ("tile.atomic_add(x, (m, 0), 1)", "effect", "declared In"),
        ("k[m] = m.index", "dtype", "astype(i32)"),
        ("k[m] = 0.5", "dtype", "astype(i32)"),
        ("k[m] = k[m].astype(u32)", "dtype", "narrowed"),
        ("k[m] = 2**31", "dtype", "outside the range"),
        ("k[m] = x[m, :].astype(i32)", "shape", "does not fit"),
        ("t = x[m, :, 0]", "shape", "rank 2"),
        ("t = x[m, :-1]", "bounds", "write N - 1"),
        ("t = x[m.index, None, m.index]", "shape", "adjacent"),
        ("t = x[m, 0 : k[0]]", "shape", "tile.blocks(start, stop)"),
        ("t = x.T", "syntax", "load a tile first"),
        ("tile.store(k, m, 1, where=k[m])", "dtype", "must be bool"),
        ("tile.store(k[m], 0, 1)", "dtype", "an array is needed"),
        ("s = tile.scratch((4,), f32)", "syntax", "before the loop"),
        ("with tile.unchecked(''): pass", "syntax", "needs a reason"),
    ],
)
def test_bad_accesses_are_refused(text, code, words):
    assert_refused(program(text, "x: In[f32, M, N], k: InOut[i32, M]"), code, words)


@pytest.mark.parametrize("text", ["t = x[0]", "t = tile.zeros((4,))", "x[0] = 1"])
def test_arrays_and_tiles_stay_inside_grids(text):
    assert_refused(define("x: InOut[f32, N]", text), "syntax", "tile.grid(1)")
