import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import In, InOut, Out, Sorted, bf16, f32, i32
from tiledsl.errors import ArgumentError, ExecutionError
from tiledsl.runtime.findings import LOG_WORDS

G, M, N = tile.dims("G M N")


def integers(*values):
    return np.array(values, np.int32)


@pytest.fixture
def checked(monkeypatch):
    monkeypatch.setenv("TILEDSL_CHECKED", "1")


@tile.kernel
def root(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        assert x[n] < 1000
        assert x[n] > 0, "only positive numbers"
        y[n] = tile.sqrt(x[n])


@tile.kernel
def take(x: In[f32, N], places: In[i32, M], y: Out[f32, M]):
    for m in tile.grid(tile.blocks(M)):
        y[m] = x[places[m]]


def test_an_assert_sees_only_the_elements_that_exist(backend):
    x = np.full(37, 4, np.float32)
    for _ in range(2):
        assert backend(root)(x).tolist() == [2] * 37
    x[-1] = -1
    with pytest.raises(ExecutionError, match="only positive numbers"):
        backend(root)(x)


def test_a_failed_assert_shows_its_line_even_after_the_kernel_has_moved():
    source = (
        "import tiledsl as tile\n{}"
        "@tile.kernel\n"
        "def moved(x: tile.In[tile.f32, 4]):\n"
        "    for i in tile.grid(4):\n"
        "        assert x[i] > 0\n"
    )
    for padding in (0, 3):
        kernel = tile.from_source(source.format("\n" * padding))
        with pytest.raises(ExecutionError, match=rf"{5 + padding} \| +assert x\[i\] > 0"):
            kernel(np.zeros(4, np.float32))


def test_print_shows_scalars_and_tiles(backend, capsys):
    @tile.kernel
    def show(x: In[f32, M, 3], codes: In[i32, 2]):
        for m in tile.grid(tile.blocks(M, size=8)):
            print("{rows} %d", m.stop, x[m, :], codes[:] < 0, x[0, 1].astype(bf16), codes[0])

    x = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
    backend(show)(x, integers(-7, 1))
    assert capsys.readouterr().out == f"{{rows}} %d 2 {x} [ True False] 0.25 -7\n"


def test_every_program_prints(compiled, capsys):
    @tile.kernel
    def count(x: In[i32, N]):
        for i in tile.grid(N):
            print(i, x[i])

    compiled(count)(integers(5, 6, 7))
    assert sorted(capsys.readouterr().out.splitlines()) == ["0 5", "1 6", "2 7"]


def test_too_much_printing_is_cut_short_and_says_so(capsys):
    @tile.kernel
    def flood(x: In[f32, N]):
        for n in tile.grid(tile.blocks(N, size=4096)):
            print(x[n])

    flood(np.ones(2 * LOG_WORDS, np.float32))
    *lines, last = capsys.readouterr().out.splitlines()
    assert set(lines) == {"[1. 1. 1. ... 1. 1. 1.]"}
    assert last.startswith("(more was printed")


def test_what_stands_before_an_inner_grid_reports_too(backend, capsys):
    @tile.kernel
    def segments(ends: In[Sorted[i32], G + 1], x: InOut[f32, N]):
        for g in tile.grid(G):
            print("segment", g)
            assert ends[g + 1] - ends[g] < 4, "too long"
            for n in tile.grid(tile.blocks(ends[g], ends[g + 1])):
                x[n] += 1

    backend(segments)(integers(0, 2, 2, 5), x := np.zeros(6, np.float32))
    assert x.tolist() == [1, 1, 1, 1, 1, 0]
    assert sorted(capsys.readouterr().out.splitlines()) == [f"segment {g}" for g in range(3)]
    with pytest.raises(ExecutionError, match="too long"):
        backend(segments)(integers(0, 1, 6), x)


@pytest.mark.parametrize("stray", [-1, 3])
def test_checked_reports_an_index_that_a_guard_would_hide(backend, monkeypatch, stray):
    x, places = np.ones(3, np.float32), integers(2, stray)
    for _ in range(2):
        assert backend(take)(x, places).tolist() == [1, 0]
    monkeypatch.setenv("TILEDSL_CHECKED", "1")
    assert backend(take)(x, integers(2, 0)).tolist() == [1, 1]
    with pytest.raises(ExecutionError, match=rf"index {stray} .*axis 0 of `x`"):
        backend(take)(x, places)


def test_checked_is_on_or_off_as_it_reads_and_never_guessed(monkeypatch):
    def call(setting):
        monkeypatch.setenv("TILEDSL_CHECKED", setting)
        return take(np.ones(3, np.float32), integers(2, 3)).tolist()

    for setting in ("", "0", "false", "False"):
        assert call(setting) == [1, 0]
    with pytest.raises(ExecutionError):
        call("True")
    with pytest.raises(tile.TileError, match="must be 1, 0, true or false, but is 'off'"):
        call("off")


def test_checked_passes_what_leaves_an_array_on_purpose(backend, checked):
    assert backend(accepted.blur)(np.full(3, 3, np.float32)).tolist() == [2, 3, 2]


def test_checked_passes_the_padding_of_unique_but_not_a_slot_too_high(backend, checked):
    keys, cache = np.ones((3, 2), np.float32), np.zeros((2, 2), np.float32)
    backend(accepted.write_cache)(integers(-1, 1, -1), keys, cache)
    assert cache.tolist() == [[0, 0], [1, 1]]
    with pytest.raises(ExecutionError, match="index 2 "):
        backend(accepted.write_cache)(integers(-1, 2, -1), keys, cache)


def test_sorted_is_a_promise_about_each_row(checked):
    @tile.kernel
    def last(x: In[Sorted[i32], M, 2], y: Out[i32, M]):
        for m in tile.grid(M):
            y[m] = x[m, 1]

    assert last(integers([5, 6], [1, 2])).tolist() == [6, 2]
    with pytest.raises(ArgumentError, match=r"falls from 2 to 1 at \[1, 1\]"):
        last(integers([5, 6], [2, 1]))


def test_checked_tests_the_callers_promises_first(backend, checked):
    keys, cache = np.ones((3, 2), np.float32), np.zeros((2, 2), np.float32)
    with pytest.raises(ArgumentError, match="`slots` must be Unique, but holds 1 more than once"):
        backend(accepted.write_cache)(integers(1, 0, 1), keys, cache)
    assert not cache.any()
    with pytest.raises(ArgumentError, match=r"must be Sorted, but falls from 2 to 1 at \[2\]"):
        backend(accepted.segment_cumsum)(integers(0, 2, 1), np.ones(2, np.float32))
